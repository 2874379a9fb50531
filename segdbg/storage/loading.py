"""Find saved reports and read them."""

import os
import re
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from segdbg import debug_log
from segdbg.errors import SegdbgError
from segdbg.model.report import Report
from segdbg.storage.decoding import as_utf8, decode_report
from segdbg.storage.folders import REPORT_FILE, TEXT_FILE, default_folders, private_folders

MAX_REPORT_BYTES = 256 << 20
MAX_FOLDER_DEPTH = 4

_TIME_FIELD = re.compile(rb'"time":\s*"([^"]*)"')
_ZIP_MAGIC = b"PK"


def load(path: Path | None) -> tuple[Report, Path]:
    """The report in a folder, a report.json or a bundle (None is the newest), and the file that it is in."""
    file = locate(path)
    return decode_report(read_json(file), file), file


def locate(path: Path | None) -> Path:
    if path is None:
        return _newest(default_folders())
    if os.path.isdir(path):
        return _newest([path])
    if path.name == TEXT_FILE and os.path.isfile(path.with_name(REPORT_FILE)):
        return path.with_name(REPORT_FILE)
    if not os.path.lexists(path):
        by_name = (folder / path / REPORT_FILE for folder in default_folders())
        return next((file for file in by_name if os.path.isfile(file)), path)
    return path


def read_json(file: Path) -> bytes:
    """The JSON of a report.json or of a bundle, which are told apart by their content."""
    try:
        with open(file, "rb") as stream:
            if stream.peek(2).startswith(_ZIP_MAGIC):
                from segdbg.storage import bundle_zip

                return as_utf8(bundle_zip.report_in(stream.read(bundle_zip.MAX_ZIP_BYTES + 1), file))
            size = os.fstat(stream.fileno()).st_size  # 0 for a pipe
            data = b"" if size > MAX_REPORT_BYTES else stream.read(size or MAX_REPORT_BYTES + 1)
    except OSError as error:
        denied = isinstance(error, PermissionError)
        raise SegdbgError(
            f"cannot read {file}: {error.strerror}",
            "Reports are private to the user who made them. Ask that user to run `segdbg bundle`."
            if denied
            else "Name a report folder, a report.json or a bundle. `segdbg list` shows the saved ones.",
        ) from None
    if max(size, len(data)) > MAX_REPORT_BYTES:
        raise SegdbgError(
            f"{file} is larger than the limit of {MAX_REPORT_BYTES >> 20} MB for a report",
            "Name a report folder, a report.json or a bundle. For a core file, use `segdbg core FILE`.",
        )
    return as_utf8(data)


def saved_in(folder: Path, depth: int = MAX_FOLDER_DEPTH) -> Iterator[Path]:
    """The reports and bundles in and below `folder`. A bundle beside its report is the same crash, and is left out."""
    own = folder / REPORT_FILE
    if os.path.isfile(own):
        yield own
        if os.path.exists(folder / TEXT_FILE):
            return
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
    except PermissionError:
        yield own  # reading it then fails, with an error that names the cause
        return
    except OSError:
        debug_log.note_failure(f"listing {folder}")
        return
    for entry in entries:
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if os.path.isdir(entry):
            if depth:
                yield from saved_in(folder / entry.name, 0 if entry.is_symlink() else depth - 1)
        elif entry.name.lower().endswith(".zip") and os.path.isfile(entry):
            yield folder / entry.name


def nothing_saved(folders: list[Path]) -> SegdbgError:
    remedy = "Make one with `segdbg run -- python script.py`, or name the folder that --out pointed at."
    elsewhere = [folder for folder in private_folders() if folder not in folders]
    if elsewhere:
        remedy += f"\nA run in a read-only folder saved its reports in {max(elsewhere, key=os.path.getmtime)}"
    return SegdbgError(f"there are no reports in {folders[0]}", remedy)


def _newest(folders: list[Path]) -> Path:
    files = [file for folder in folders for file in saved_in(folder)]
    if not files:
        raise nothing_saved(folders)
    return max(files, key=lambda file: (file.name == REPORT_FILE, _time_of(file)))


def _time_of(file: Path) -> str:
    """The report's own time, which survives copying. It is near the start, so a large folder is quick to search."""
    try:
        with open(file, "rb") as stream:
            found = _TIME_FIELD.search(stream.read(4096))
        changed = datetime.fromtimestamp(file.stat().st_mtime, timezone.utc)
    except OSError:
        return ""
    return found[1].decode("ascii", "replace") if found else changed.isoformat()
