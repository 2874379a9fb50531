"""`--debuginfod`: debug files and sources by build id, which elfutils' client fetches."""

import errno
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from segdbg.errors import SegdbgError
from segdbg.model.printable import printable
from segdbg.native.elf.elf_file import ElfFile

_PROGRAM = [sys.executable, "-I", "-S", str(Path(__file__).with_name("libdebuginfod.py"))]
_PATIENCE = 60.0  # seconds, for all the files of a report
_GRACE = 3.0  # seconds for the program to cancel a download and remove what it has of it
_BUILD_ID = re.compile(r"(?:[0-9a-f]{2}){2,63}")
_ENFORCING, _IGNORING = "ima:enforcing", "ima:ignore"
_CAUSES = {
    errno.ETIMEDOUT: "the time limit was reached",
    errno.ETIME: "$DEBUGINFOD_TIMEOUT or $DEBUGINFOD_MAXTIME was reached",
    errno.EFBIG: "it is larger than $DEBUGINFOD_MAXSIZE",
    errno.ENOSPC: "the cache's disk would be nearly full",
    errno.ENODATA: f"it is not signed, and {_ENFORCING} is set",
    errno.EBADMSG: "its signature is wrong",
    errno.ECHILD: "elfutils' client crashed",
}


class Servers(NamedTuple):
    urls: str
    """What the client is given as $DEBUGINFOD_URLS."""
    left_out: str | None = None
    """Why some of the user's are not among them."""


def servers() -> Servers:
    words = os.environ.get("DEBUGINFOD_URLS", "").split()
    if all(word.startswith("ima:") for word in words):
        raise SegdbgError(
            "--debuginfod has no server to ask: $DEBUGINFOD_URLS names none",
            "Set it to your own server or your distribution's, which may be named in /etc/debuginfod.",
        )
    if _checks_signatures():
        return Servers(" ".join(words))
    # A client that cannot check signatures passes over the tag, and would put an unsigned file into gdb's cache.
    unchecked, policy, left_out = [], _IGNORING, None
    for word in words:
        if word in (_ENFORCING, _IGNORING):
            policy = word
        elif policy == _ENFORCING:
            left_out = f"the servers after {_ENFORCING} are not asked, since this libdebuginfod cannot check signatures"
        elif not word.startswith("ima:"):
            unchecked.append(word)
    return Servers(" ".join(unchecked), left_out)


def _checks_signatures() -> bool:
    """Whether the client refuses an unsigned file from a local folder. That depends on how it was built."""
    with tempfile.TemporaryDirectory() as folder:
        unsigned = Path(folder, "buildid", "abcd", "debuginfo")
        unsigned.parent.mkdir(parents=True)
        unsigned.write_text("unsigned")
        settings = {"DEBUGINFOD_URLS": f"{_ENFORCING} {Path(folder).as_uri()}", "DEBUGINFOD_CACHE_PATH": f"{folder}/c"}
        error, _ = _fetch(_PATIENCE, ["", "abcd"], settings, stderr=subprocess.DEVNULL)
    if error == errno.ENOEXEC:
        raise SegdbgError(
            "--debuginfod needs elfutils' client, libdebuginfod.so.1, which cannot be loaded",
            "Install libdebuginfod1 with apt or zypper, or elfutils-debuginfod-client with dnf.",
        )
    return error == errno.ENODATA


def _fetch(
    seconds: float, arguments: list[str], settings: dict[str, str], stderr: int | None = None
) -> tuple[int, str]:
    """An errno, or 0 and the file's path."""
    try:
        done = subprocess.run(
            [*_PROGRAM, str(seconds), *arguments],
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            timeout=seconds + _GRACE,
        )
    except subprocess.TimeoutExpired:
        return errno.ETIMEDOUT, ""
    except OSError as error:
        return error.errno or errno.ECHILD, ""
    number, _, path = os.fsdecode(done.stdout).partition(" ")
    return int(number) if number.isdecimal() else errno.ECHILD, path


class Debuginfod:
    """One report's downloads, which share a time limit."""

    def __init__(self, seconds: float | None = None) -> None:
        self._urls, left_out = servers()
        asked = os.environ.get("DEBUGINFOD_MAXTIME", "")
        limit = float(asked) if asked.isdecimal() and int(asked) else _PATIENCE
        self._left = min(limit, seconds or limit)
        self.problems = {left_out: left_out} if left_out else {}
        """For each cause, a sentence about the first file that it cost."""

    def debug_file(self, build_id: str, library: str) -> str | None:
        path = self._file(f"debug info for {library}", build_id)
        if path is None:
            return None
        with suppress(OSError), closing(ElfFile(path)) as file:
            if file.build_id == build_id:
                return path
        self._note(f"debug info for {library}", "a server sent a file of another build")
        with suppress(OSError):
            os.unlink(path)  # or it would be the cache's answer from now on
        return None

    def source(self, build_id: str, path: str) -> str | None:
        return self._file(os.path.basename(path), build_id, path)

    def _file(self, title: str, build_id: str, *source: str) -> str | None:
        if not (self._urls and _BUILD_ID.fullmatch(build_id)):  # the id may be from a stranger's bundle
            return None
        start = time.monotonic()
        arguments, settings = [printable(title), build_id, *source], {"DEBUGINFOD_URLS": self._urls}
        error, path = _fetch(self._left, arguments, settings) if self._left > 0 else (errno.ETIMEDOUT, "")
        self._left -= time.monotonic() - start
        if error not in (0, errno.ENOENT):
            self._note(title, _CAUSES.get(error) or os.strerror(error))
        return path or None

    def _note(self, title: str, cause: str) -> None:
        self.problems.setdefault(cause, f"fetching {title} failed: {cause}")
