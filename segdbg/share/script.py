"""Find and read the script that crashed, for `bundle --with-script`."""

import os
import posixpath
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from segdbg.errors import SegdbgError
from segdbg.frames import origins
from segdbg.model.facts import Frame
from segdbg.model.report import Report
from segdbg.share.python_source import imports
from segdbg.storage.folders import MANIFEST_FILE, REPORT_FILE

MAX_SCRIPT_BYTES = 1 << 20

_WITHOUT = "Bundle it without --with-script, and attach the script yourself."


class Script(NamedTuple):
    path: Path
    source: str
    imports: set[str]
    """The top-level modules that it imports."""
    changed: bool
    """Whether a line that the report quotes is no longer there."""


def read_script(report: Report, file: Path) -> Script:
    """`file` is where the report was loaded from."""
    if not _is_own(report, file):
        raise SegdbgError(
            f"--with-script needs a report that you captured yourself, and {file} is not one",
            "The files that a bundle or a log names are never read. Name your own report's folder.",
        )
    path = next(_candidates(report), None)
    if path is None:
        raise SegdbgError("the report names no script file of yours", _WITHOUT)
    try:
        if not path.is_file():
            raise SegdbgError(f"the script {path} is no longer there", f"Put it back. Or: {_WITHOUT}")
        if path.stat().st_size > MAX_SCRIPT_BYTES:
            raise SegdbgError(f"{path} is larger than the limit of {MAX_SCRIPT_BYTES >> 20} MB for a script", _WITHOUT)
        with tokenize.open(path) as stream:
            source = stream.read()
    except OSError as error:
        raise SegdbgError(f"cannot read the script {path}: {error.strerror}", _WITHOUT) from None
    except (SyntaxError, ValueError):
        raise SegdbgError(f"{path} is not Python source", _WITHOUT) from None
    return Script(path, source, imports(source), _has_changed(report, path, source))


def _is_own(report: Report, file: Path) -> bool:
    """Only a report captured here has `private`. A stranger could add it, so a bundle's manifest also rules it out."""
    if report.private is None or report.kind == "log" or file.name != REPORT_FILE:
        return False
    if os.path.lexists(file.with_name(MANIFEST_FILE)):
        return False
    with open(file, "rb") as stream:
        return stream.read(1) == b"{" and hasattr(os, "geteuid") and os.geteuid() in (0, file.stat().st_uid)


def _user_frames(report: Report) -> list[Frame]:
    """Outermost first, the main thread's before the others'."""
    threads = sorted(report.threads, key=lambda thread: (thread.tid != report.process.pid, not thread.crashed))
    frames = (frame for thread in threads for frame in reversed(thread.frames) if frame.kind == "python")
    return [frame for frame in frames if origins.python_origin(frame.file) is origins.Origin.USER]


def _candidates(report: Report) -> Iterator[Path]:
    """Frames are trusted over argv: the job may have changed its folder, and a worker has no script in argv."""
    cwd = Path(report.process.cwd or "")
    files = [frame.file for frame in _user_frames(report) if frame.file and not frame.file.startswith("<")]
    argument = _script_argument(report.process.argv)
    if argument:
        yield from (cwd / file for file in files if posixpath.basename(file) == posixpath.basename(argument))
        if argument.endswith(".py") and origins.python_origin(argument) is origins.Origin.USER:
            yield cwd / argument
    yield from (cwd / file for file in files if file.endswith(".py"))


def _script_argument(argv: list[str]) -> str | None:
    arguments = iter(argv[1:])
    for argument in arguments:
        if argument in ("-X", "-W", "--check-hash-based-pycs"):
            next(arguments, None)
        elif not argument.startswith("-"):
            return argument
        elif argument.lstrip("-bBdEiIOPqRsSuvx")[:1] in ("c", "m"):
            break
    return None


def _has_changed(report: Report, path: Path, source: str) -> bool:
    lines = dict(enumerate(source.split("\n"), 1))
    quoted = (frame for frame in _user_frames(report) if Path(report.process.cwd or "", frame.file or "") == path)
    return any((frame.source or "").strip()[:40] not in lines.get(frame.line or 0, "") for frame in quoted)
