"""An index's URL may hold a password or a token. The installer gets it, and a cure's line only says where it is."""

import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
# A user and password, a query, conda's token, and a long part of the path that is not just words.
_SECRET = re.compile(r"(?<=//)[^/]*(?=@)|(?<=\?).+|(?<=/t/)[^/]+|(?<=[^/]/)(?=[^/?]*[A-Z\d])[\w=%~-]{16,}")
_URL = re.compile(r"""https?://[^\s"',\]]+""")
_CREDENTIALS = re.compile(r"(?<=//)[^/]*@|/t/[^/]+")


class Unshown(str):
    """A word of a command, with shell code that gives it."""

    in_shell: str


def has_secret(text: str) -> bool:
    return any(map(_SECRET.search, _URL.findall(text)))


def without_credentials(url: str) -> str:
    return _CREDENTIALS.sub("", url).rstrip("/")


def as_written(url: str, files: Iterable[Path], variables: Mapping[str, str]) -> str:
    """With the credentials that one of the files gives it."""
    for file in files:
        with suppress(OSError):
            for number, line in enumerate(file.read_text(errors="replace").split("\n"), 1):
                for written in _URL.findall(re.split(r"(?:^|\s)#", line)[0]):
                    if _CREDENTIALS.search(written) and without_credentials(written) == url:
                        return word_for(written, file, number, variables)
    return url


def word_for(written: str, file: Path, line: int, variables: Mapping[str, str]) -> str:
    """For what is written on that line of a file. pip and uv expand ${NAME} there, but not in an argument."""
    word = Unshown(_VARIABLE.sub(lambda found: variables.get(found[1]) or found[0], written))
    if word != written:
        parts = _VARIABLE.split(written)
        word.in_shell = "".join(
            f'"${{{part}}}"' if at % 2 else shlex.quote(part) for at, part in enumerate(parts) if part
        )
    elif has_secret(written):
        *parts, end = (re.sub(r"[][*\\$]", r"\\\g<0>", part) for part in _SECRET.split(written))
        pattern = "[^/]*".join(parts) + (f"[^/]*{end}" if end else "[[:alnum:]%=&._~+-]*")
        as_ascii = r" | tr -d '\0'" if b"\0" in file.read_bytes() else ""  # UTF-16
        word.in_shell = f'"$(sed -n {line}p {shlex.quote(str(file))}{as_ascii} | grep -ao {shlex.quote(pattern)})"'
    else:
        return written
    return word


def in_shell(word: str) -> str:
    return word.in_shell if isinstance(word, Unshown) else shlex.quote(word)
