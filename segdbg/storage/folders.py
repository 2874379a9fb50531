"""Report folders: their files' names, where a run puts them, and where to look for them later."""

import os
import stat
from pathlib import Path

from segdbg.storage.destination import DEFAULT, VARIABLE, looks_writable, private_name, private_prefix, usable_out

REPORT_FILE = "report.json"
TEXT_FILE = "report.txt"
MANIFEST_FILE = "manifest.json"


def choose_out(out: Path | None) -> Path:
    return Path(usable_out(out))


def private_folder() -> Path:
    return Path(private_name())


def private_folders() -> list[Path]:
    """The temporary report folders that this user's earlier runs made."""
    if not hasattr(os, "geteuid"):
        return []
    prefix = Path(private_prefix())
    return sorted(path for path in prefix.parent.glob(f"{prefix.name}*") if _is_private(path))


def default_folders() -> list[Path]:
    """Where a run that started here, with no --out, has put its reports."""
    if asked := os.environ.get(VARIABLE):
        return [Path(asked)]
    return [Path(DEFAULT), *([] if looks_writable(DEFAULT) else private_folders())]


def _is_private(path: Path) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077
