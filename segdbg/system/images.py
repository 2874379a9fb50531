"""The ELF files that a process has loaded, as its own memory describes them."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from segdbg.model.memory import PAGE, Memory, read_available, read_words
from segdbg.system.proc import Region

DELETED = " (deleted)"
VDSO = "[vdso]"
_ELF_64 = b"\x7fELF\x02\x01"
_LOAD, _DYNAMIC, _NOTE = 1, 2, 4
_EXECUTABLE, _WRITABLE = 1, 2
_BUILD_ID = 3
_STRING_TABLE = 5
_PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    size: int
    alignment: int

    @property
    def permissions(self) -> str:
        return "r" + ("w" if self.flags & _WRITABLE else "-") + ("x" if self.flags & _EXECUTABLE else "-") + "p"


class Image(NamedTuple):
    path: str
    start: int
    end: int
    bias: int
    """What was added to the file's addresses."""
    build_id: str | None
    segments: tuple[Segment, ...]
    first_region: Region

    @property
    def was_deleted(self) -> bool:
        return self.first_region.path.endswith(DELETED)

    @property
    def loads(self) -> list[Segment]:
        return loads_of(self.segments)


def loads_of(segments: Sequence[Segment]) -> list[Segment]:
    return sorted((segment for segment in segments if segment.kind == _LOAD), key=lambda load: load.address)


def find_images(regions: Sequence[Region], memory: Memory) -> list[Image]:
    # A library that is only mapped as data has no executable part. A core may not say.
    code: dict[str, list[int]] = {}
    for region in regions:
        if "x" in region.permissions or (region.permissions[2] == "?" and region.offset):
            code.setdefault(region.path, []).append(region.start)
    images: list[Image] = []
    for region in regions:
        is_file = region.path == VDSO or (region.path.startswith("/") and not region.path.startswith("/dev/nvidia"))
        is_new = not images or region.start >= images[-1].end
        image = is_file and is_new and region.offset == 0 and region.path in code and _read_image(region, memory)
        if image and any(image.start <= start < image.end for start in code[region.path]):
            images.append(image)
    return images


def _read_image(region: Region, memory: Memory) -> Image | None:
    segments = read_segments(read_available(memory, region.start, PAGE)) or _moved_segments(region, memory)
    loads = loads_of(segments)
    if not loads:
        return None
    bias = region.start - loads[0].address // PAGE * PAGE
    end = bias + max(segment.address + segment.size for segment in loads)
    notes = (read_available(memory, bias + s.address, min(s.size, PAGE)) for s in segments if s.kind == _NOTE)
    build_id = next((found for data in notes for found in _build_ids(data)), None)
    return Image(region.path.removesuffix(DELETED), region.start, end, bias, build_id, segments, region)


def read_segments(start_of_file: bytes) -> tuple[Segment, ...]:
    if not start_of_file.startswith(_ELF_64) or len(start_of_file) < 64:
        return ()
    offset, count = struct.unpack_from("<Q16xH", start_of_file, 32)
    table = start_of_file[offset : offset + count * _PROGRAM_HEADER.size]
    if len(table) != count * _PROGRAM_HEADER.size:
        return ()
    return tuple(map(Segment._make, _PROGRAM_HEADER.iter_unpack(table)))


def _moved_segments(region: Region, memory: Memory) -> tuple[Segment, ...]:
    """patchelf may leave the program headers beyond the first page."""
    header = read_available(memory, region.start, 64)
    if not header.startswith(_ELF_64) or len(header) < 64:
        return ()
    offset, count = struct.unpack_from("<Q16xH", header, 32)
    table = read_available(memory, region.start + offset, count * _PROGRAM_HEADER.size)
    return read_segments(header[:32] + struct.pack("<Q", 64) + header[40:] + table)


def relocation_is_undone(image: Image, memory: Memory) -> bool:
    """glibc adds the bias to a library's dynamic section. Writing over the file in place takes that away again."""
    for segment in image.segments:
        if segment.kind == _DYNAMIC and segment.flags & _WRITABLE:
            words = read_words(memory, image.bias + segment.address, min(segment.size, PAGE) // 8)
            return dict(zip(words[::2], words[1::2], strict=False)).get(_STRING_TABLE, image.bias) < image.bias
    return False


def _build_ids(notes: bytes) -> Iterator[str]:
    position = 0
    while position + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from("<III", notes, position)
        description = position + 12 + (name_size + 3) // 4 * 4
        if kind == _BUILD_ID and notes[position + 12 : description] == b"GNU\0":
            yield notes[description : description + size].hex()
        position = description + (size + 3) // 4 * 4
