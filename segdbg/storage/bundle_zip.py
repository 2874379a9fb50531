"""The zip file of a bundle. One that is opened may be a stranger's: only its report.json is read, and into memory."""

import io
import stat
import time
import zipfile
import zlib
from pathlib import Path

from segdbg.errors import SegdbgError
from segdbg.storage.folders import REPORT_FILE

MAX_ZIP_BYTES = 32 << 20
MAX_REPORT_BYTES = 64 << 20
MAX_ENTRIES = 1000
MAX_FOLDER_DEPTH = 8

_ENTRY_SIGNATURE = b"PK\x01\x02"
_ENCRYPTED = 0x1  # a bit of an entry's flags
_ASK_AGAIN = "Ask for the zip that `segdbg bundle` wrote, as it is."
# All that zipfile raises for a damaged archive.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, OverflowError, NotImplementedError)


def pack(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name, max(time.gmtime()[:6], (1980, 1, 1, 0, 0, 0)))  # zip has no earlier date
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def report_in(data: bytes, path: Path) -> bytes:
    """The bytes of the report.json in the zip `data`. A zip that is too large may be cut one byte past the limit."""
    if len(data) > MAX_ZIP_BYTES:
        raise SegdbgError(f"{path} is larger than the limit of {MAX_ZIP_BYTES >> 20} MB for a bundle", _ASK_AGAIN)
    if data.count(_ENTRY_SIGNATURE) > MAX_ENTRIES:  # counted here, because zipfile would list them all first
        raise SegdbgError(f"{path} holds more than the limit of {MAX_ENTRIES:,} files for a bundle", _ASK_AGAIN)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entry = _report_entry(archive, path)
            _check_entry(entry, path)
            with archive.open(entry) as member:
                return member.read(entry.file_size + 1)  # bounded, whatever it really unpacks to
    except _DAMAGE:
        raise SegdbgError(f"{path} is a damaged or cut-off zip", f"Download it again. {_ASK_AGAIN}") from None


def _parts(entry: zipfile.ZipInfo) -> list[str]:
    return entry.filename.replace("\\", "/").split("/")


def _report_entry(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    entries = [entry for entry in archive.infolist() if "__MACOSX" not in _parts(entry)]
    reports = [entry for entry in entries if _parts(entry)[-1] == REPORT_FILE]
    if len(reports) == 1:
        return reports[0]
    if reports:
        raise SegdbgError(f"{path} holds {len(reports)} reports", "Unpack it, and run `segdbg list` on the folder.")
    if any(entry.filename.lower().endswith(".zip") for entry in entries):
        raise SegdbgError(f"{path} is not a bundle, but holds another zip", "Unpack it once, and open the zip inside.")
    raise SegdbgError(f"{path} is not a segdbg bundle: it holds no {REPORT_FILE}", _ASK_AGAIN)


def _check_entry(entry: zipfile.ZipInfo, path: Path) -> None:
    if len(_parts(entry)) - 1 > MAX_FOLDER_DEPTH:
        problem = f"is nested deeper than the limit of {MAX_FOLDER_DEPTH} folders"
    elif entry.file_size > MAX_REPORT_BYTES:
        problem = f"unpacks to more than the limit of {MAX_REPORT_BYTES >> 20} MB"
    elif entry.flag_bits & _ENCRYPTED:
        problem = "is encrypted"
    elif stat.S_ISLNK(entry.external_attr >> 16):
        problem = "is a link to another file"
    elif entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        problem = "is not compressed with deflate"  # zipfile cannot bound what the other methods unpack
    else:
        return
    raise SegdbgError(f"the report in {path} {problem}", _ASK_AGAIN)
