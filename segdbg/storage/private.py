"""Note at capture what redaction must hide, so that it later needs only the report."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from segdbg.model.facts import Facts, Private
from segdbg.storage.secrets import is_secret_name
from segdbg.storage.strings import strings_in

F = TypeVar("F", bound=Facts)


def note_private(facts: F, environ: Mapping[str, str], uid: int | None) -> F:
    """`environ` and `uid` are the job's. A secret is noted only if it is already in the report."""
    text = "\n".join(set(strings_in(facts)))
    values = {value for name, value in environ.items() if len(value) > 3 and is_secret_name(name, bare_key=True)}
    user, home = _account(uid)
    private = Private(
        home=environ.get("HOME") or home,
        user=user or environ.get("USER") or environ.get("LOGNAME"),
        secrets=sorted(value for value in values if value in text),
    )
    return replace(facts, private=private)


def _account(uid: int | None) -> tuple[str | None, str | None]:
    if uid is None:
        return None, None
    import pwd  # not on Windows

    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        return None, None
    return entry.pw_name, entry.pw_dir
