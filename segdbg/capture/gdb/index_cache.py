"""gdb's own index of libc's and libpython's debug info is kept, since making it is a third of gdb's work on a crash.

gdb finds an index by its library's build id. The job's own libraries are left out: they may be huge, and change often.
With a damaged index gdb would silently leave out lines and inlined calls, so each has its checksum beside it.
"""

import binascii
import os
from contextlib import suppress

from segdbg.capture.gdb.locate import cache_path, may_cache_at

_FOLDER, _INDEX, _CHECKSUM = "gdb-index", ".gdb-index", ".crc32"
_MOST_KEPT = 8


def using_index_cache(commands: list[str]) -> list[str]:
    """gdb 11 and older refuse these settings, and go on without a cache."""
    with suppress(OSError):
        if commands and (folder := _own_folder()):
            _remove_all_but_intact(folder)
            turn_on = [f"set index-cache directory {folder}", "set index-cache enabled on"]
            return [*turn_on, *commands, "set index-cache enabled off"]
    return commands


def seal_new_indexes() -> None:
    """Call it once gdb has ended. gdb gives an index its name only when all of it is written."""
    with suppress(OSError):
        folder = _own_folder()
        for path in _files_in(folder) if folder else []:
            if path.endswith(_INDEX) and not os.path.exists(path + _CHECKSUM):
                with open(path + _CHECKSUM, "wb") as file:
                    file.write(_checksum(path))


def _own_folder() -> str | None:
    """gdb trusts what it finds there, so nobody else may write to it."""
    folder = cache_path(_FOLDER)
    if not (may_cache_at(folder) and folder.isprintable()):
        return None
    os.makedirs(folder, 0o700, exist_ok=True)
    found = os.stat(folder)
    return folder if found.st_uid == os.geteuid() and not found.st_mode & 0o022 else None


def _remove_all_but_intact(folder: str) -> None:
    paths = _files_in(folder)
    newest = sorted((path for path in paths if path.endswith(_INDEX)), key=os.path.getmtime)[-_MOST_KEPT:]
    kept = set(filter(_is_intact, newest))
    for path in paths:
        if path.removesuffix(_CHECKSUM) not in kept:
            os.unlink(path)


def _files_in(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in os.listdir(folder) if _INDEX in name]


def _is_intact(path: str) -> bool:
    with suppress(OSError), open(path + _CHECKSUM, "rb") as file:
        return file.read() == _checksum(path)
    return False


def _checksum(path: str) -> bytes:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 16):
            checksum = binascii.crc32(block, checksum)
    return b"%08x" % checksum
