"""A few named sections of a 64-bit ELF file. pyelftools takes milliseconds a file, and a job loads hundreds."""

import struct
from typing import NamedTuple

from segdbg.linux.job_files import JobFiles

_MAGIC = b"\x7fELF\x02\x01"
_FILE_HEADER = struct.Struct("<40xQ12xHH")  # e_shoff, e_shnum, e_shstrndx
_SECTION_HEADER = struct.Struct("<I20xQQ24x")  # sh_name, sh_offset, sh_size
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_DT_NULL, _DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 0, 1, 15, 29
_MAX_TABLE = 1 << 16
_MAX_STRING = 4096


class Linkage(NamedTuple):
    needed: list[str]
    run_paths: list[str]


class Sections:
    """Empty for a missing, damaged or foreign file."""

    def __init__(self, files: JobFiles, path: str) -> None:
        self._files = files
        self._path = path
        self._places = self._read_table()

    def __contains__(self, name: bytes) -> bool:
        return name in self._places

    def read(self, name: bytes, limit: int, start: int = 0) -> bytes:
        offset, size = self._places.get(name, (0, 0))
        return self._files.read(self._path, min(limit, size - start), offset + start) if start < size else b""

    def linkage(self) -> Linkage:
        found = Linkage([], [])
        for tag, value in _unpack_all(_DYNAMIC_ENTRY, self.read(b".dynamic", _MAX_TABLE)):
            if tag == _DT_NULL:
                break
            if tag == _DT_NEEDED:
                found.needed.append(self._string(value))
            elif tag in (_DT_RPATH, _DT_RUNPATH):
                found.run_paths.extend(self._string(value).split(":"))
        return found

    def _string(self, index: int) -> str:
        return self.read(b".dynstr", _MAX_STRING, index).partition(b"\0")[0].decode("utf-8", "replace")

    def _read_table(self) -> dict[bytes, tuple[int, int]]:
        header = self._files.read(self._path, _FILE_HEADER.size)
        if len(header) < _FILE_HEADER.size or not header.startswith(_MAGIC):
            return {}
        table_offset, count, names_index = _FILE_HEADER.unpack(header)
        rows = _unpack_all(_SECTION_HEADER, self._files.read(self._path, count * _SECTION_HEADER.size, table_offset))
        if names_index >= len(rows):
            return {}
        _, names_offset, names_size = rows[names_index]
        names = self._files.read(self._path, min(names_size, _MAX_TABLE), names_offset)
        return {names[name : names.find(b"\0", name)]: (offset, size) for name, offset, size in rows}


def _unpack_all(layout: struct.Struct, data: bytes) -> list[tuple[int, ...]]:
    return list(layout.iter_unpack(data[: len(data) - len(data) % layout.size]))
