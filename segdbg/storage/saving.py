"""Write report folders. Only their owner can read them, and no file is ever seen half written."""

import contextlib
import itertools
import os
import re
from datetime import datetime, timezone
from pathlib import Path

import msgspec

from segdbg.model.printable import storable
from segdbg.model.report import Report
from segdbg.model.strings import map_strings
from segdbg.storage.folders import REPORT_FILE, TEXT_FILE

_NOT_FOR_A_NAME = re.compile(r"[^A-Za-z0-9_-]+")


def save(report: Report, text: str, out: Path) -> Path:
    """Save the report in a new folder in `out`, and return that folder."""
    out.mkdir(0o700, parents=True, exist_ok=True)
    name = _folder_name(report)
    # mkdir succeeds for one caller only, on a network file system too, so two hosts never share a folder.
    for number in itertools.count(1):
        folder = out / (name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir(0o700)
            break
    try:
        rewrite(folder, report, text)
    except BaseException:
        with contextlib.suppress(OSError):
            for file in (TEXT_FILE, REPORT_FILE):
                (folder / file).unlink(missing_ok=True)
            folder.rmdir()
        raise
    return folder


def rewrite(folder: Path, report: Report, text: str) -> None:
    # The JSON comes last: a folder counts as a report once it has one.
    write_private(folder / TEXT_FILE, storable(text).encode())
    write_private(folder / REPORT_FILE, encode(report))


def encode(report: Report) -> bytes:
    try:
        compact = msgspec.json.encode(report)
    except UnicodeEncodeError:  # an undecodable byte in a path must not cost the report
        compact = msgspec.json.encode(map_strings(report, storable))
    return msgspec.json.format(compact, indent=1) + b"\n"


def write_private(path: Path, data: bytes) -> None:
    """Make or replace the file in one step."""
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def short_name(report: Report) -> str:
    """The time in UTC and the process id, as in `20261225-101502-4121`."""
    stamp = re.sub(r"[^0-9]", "", report.time or datetime.now(timezone.utc).isoformat())
    parts = (stamp[:8], stamp[8:14], report.process.pid)
    return "-".join(str(part) for part in parts if part)


def _folder_name(report: Report) -> str:
    process = report.process
    name = short_name(report)
    if process.host and (process.rank is not None or process.job):
        name += "-" + _NOT_FOR_A_NAME.sub("_", process.host.partition(".")[0])[:40]
    return name if process.rank is None else f"{name}-rank{process.rank}"
