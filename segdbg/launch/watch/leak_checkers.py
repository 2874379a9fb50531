"""Which programs have LeakSanitizer. Every program of every job is asked, so this does without `native.elf`."""

import os
import struct

from segdbg.linux import proc

_RUNTIMES = (b"libasan", b"liblsan", b"libhwasan", b"libclang_rt.asan", b"libclang_rt.hwasan")
# A runtime that is linked in leaves symbols of its own.
_MARKS = (*_RUNTIMES, b"__lsan_", b"__asan_")
_HELPER_FLAGS = 0x100 | 0x800000  # CLONE_VM and CLONE_UNTRACED
_ELF_64 = b"\x7fELF\x02\x01"
_PT_LOAD, _PT_DYNAMIC, _DT_STRTAB, _DT_STRSZ = 1, 2, 5, 10
_FILE_HEADER = struct.Struct("<6s26xQ16xH")  # the magic, and the place and number of the segments
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # the kind, offset, address and size in the file
_LARGEST_TABLE = 1 << 26

_is_linked: dict[tuple[int, int, int], bool] = {}


def checks_leaks(tid: int) -> bool:
    try:
        environ, program = b"\0" + proc.read(tid, "environ"), f"/proc/{tid}/exe"
        if environ.rpartition(b"detect_leaks=")[2].startswith((b"0", b"false", b"no")):
            return False
        preloaded = environ.partition(b"\0LD_PRELOAD=")[2].partition(b"\0")[0]
        found = os.stat(program)
        if (key := (found.st_dev, found.st_ino, found.st_mtime_ns)) not in _is_linked:
            names = _dynamic_strings(program)
            _is_linked[key] = any(mark in names for mark in _MARKS)
        return _is_linked[key] or any(name in preloaded for name in _RUNTIMES)
    except (OSError, OverflowError, struct.error):
        return False


def starts_helper(clone_flags: int) -> bool:
    """Whether such a program's clone is that of the helper which will trace it for a leak check."""
    return clone_flags & _HELPER_FLAGS == _HELPER_FLAGS


def _dynamic_strings(path: str) -> bytes:
    """The names of its libraries and symbols."""
    with open(path, "rb", buffering=0) as file:

        def read(offset: int, size: int) -> bytes:
            return os.pread(file.fileno(), min(size, _LARGEST_TABLE), offset)

        magic, table, count = _FILE_HEADER.unpack(read(0, _FILE_HEADER.size))
        segments = list(_SEGMENT.iter_unpack(read(table, count * _SEGMENT.size))) if magic == _ELF_64 else []
        dynamic = b"".join(read(offset, size) for kind, offset, _, size in segments if kind == _PT_DYNAMIC)
        tags = dict(struct.iter_unpack("<qQ", dynamic))
        for kind, offset, address, size in segments:
            if kind == _PT_LOAD and address <= tags.get(_DT_STRTAB, -1) < address + size:
                return read(offset + tags[_DT_STRTAB] - address, tags.get(_DT_STRSZ, 0))
    return b""
