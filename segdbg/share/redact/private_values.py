"""Note at capture what redaction must hide, so that it later needs only the report."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace

from segdbg.model.facts import Facts, Private
from segdbg.model.printable import storable
from segdbg.model.strings import strings_in
from segdbg.share.redact.colours import uncoloured
from segdbg.share.redact.identity import EVERYDAY_WORDS
from segdbg.share.redact.secret_names import is_secret_name
from segdbg.share.redact.secret_shapes import find_shapes
from segdbg.share.redact.secret_values import UNMISTAKABLE, secret_arguments, spellings

F = TypeVar("F", bound=Facts)
Invocation = tuple[list[str], dict[str, str]]
"""A process's arguments and variables."""

_CUT_SHORT = re.compile(r"""['"]?(?:\.\.\.|…)""")


def note_private(facts: F, environ: Mapping[str, str], uid: int | None, relatives: Iterable[Invocation] = ()) -> F:
    """`environ` and `uid` are the process's. Its `relatives` share its output, and may have secrets that it lacks.

    Call it last: a secret is noted only if it is already in the report.
    """
    account, account_home = _account(uid)
    home = environ.get("HOME") or account_home
    names = (environ.get("USER"), environ.get("LOGNAME"), account, environ.get("SUDO_USER"))
    users = list(dict.fromkeys(storable(name) for name in names if name))
    text = "\n".join(strings_in(replace(facts, private=None)))
    text += "\n" + uncoloured(text)
    # Under sudo or in a container one person has several names.
    other_names = [name for name in users[1:] if name in text and name.lower() not in EVERYDAY_WORDS]
    secrets = set(secrets_in(text, environ))
    for argv, variables in relatives:
        arguments = [argv[index][start:] for index, start in secret_arguments(argv).items()]
        secrets.update(secrets_in(text, variables, arguments))
    private = Private(home=home and storable(home), user=next(iter(users), None), secrets=sorted(secrets) + other_names)
    return replace(facts, private=private)


def secrets_in(text: str, environ: Mapping[str, str], others: Iterable[str] = ()) -> list[str]:
    """The secrets in `environ` and `others` that occur in `text`, as they are spelled there."""
    found: set[str] = set()
    for value in (*secrets_of(environ), *others):
        found.update(spelling for spelling in spellings(value) if spelling in text)
        found.update(_starts_cut_short(value, text))
    return sorted(map(storable, found))


def secrets_of(environ: Mapping[str, str]) -> Iterator[str]:
    for name, value in environ.items():
        if is_secret_name(name, bare_key=True):
            yield value
        # Such as the password in DATABASE_URL. An exported shell function is code, and holds only names.
        if not name.startswith("BASH_FUNC_") and name != "LS_COLORS":
            yield from (value[found.start : found.end] for found in find_shapes(value) if found.sure)


def _starts_cut_short(value: str, text: str) -> Iterator[str]:
    """Long locals and long lines are stored cut short, which would leave the start of a secret to be read."""
    start = text.find(value[:UNMISTAKABLE]) if len(value) > UNMISTAKABLE else -1
    while start >= 0:
        shared = os.path.commonprefix([value, text[start : start + len(value)]])  # noqa: RUF071
        if _CUT_SHORT.match(text, start + len(shared)) or (len(shared) >= 24 and "/" not in shared):
            yield shared
        start = text.find(value[:UNMISTAKABLE], start + len(shared))


def _account(uid: int | None) -> tuple[str | None, str | None]:
    if uid is None:
        return None, None
    import pwd  # not on Windows

    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        return None, None
    return entry.pw_name, entry.pw_dir
