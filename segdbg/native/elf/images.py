"""The ELF files that a process has loaded, as its own memory describes them."""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from segdbg.native.arch.sizes import SMALLEST_PAGE
from segdbg.native.memory import Memory, Region, page_start, read_available, read_words

DELETED = " (deleted)"
VDSO = "[vdso]"
_ELF_64 = b"\x7fELF\x02\x01"
_LOAD, _DYNAMIC, _NOTE = 1, 2, 4
_EXECUTABLE, _WRITABLE = 1, 2
_BUILD_ID = 3
_STRING_TABLE = 5
_FILE_HEADER = struct.Struct("<32xQ16xH")  # e_phoff, e_phnum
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
    by_path: dict[str, list[Region]] = {}
    for region in regions:
        if region.path == VDSO or region.path.startswith("/"):
            by_path.setdefault(region.path, []).append(region)
    return sorted(
        (image for mapped in by_path.values() for image in _images_of(mapped, memory)), key=lambda image: image.start
    )


def _images_of(mapped: list[Region], memory: Memory) -> Iterator[Image]:
    """A file may be loaded twice, or also be mapped as data, with no executable part. A core may not say."""
    code = [
        region.start for region in mapped if "x" in region.permissions or ("?" in region.permissions and region.offset)
    ]
    end = 0
    for position, region in enumerate(mapped if code else []):
        if region.offset == 0 and region.start >= end:
            segments = read_segments(partial(_read_mapped, mapped[position:], memory))
            loads = loads_of(segments)
            image = loads and place_image(region, segments, region.start - page_start(loads[0].address), memory)
            if image and any(image.start <= start < image.end for start in code):
                end = image.end
                yield image


def _read_mapped(mapped: list[Region], memory: Memory, offset: int, size: int) -> bytes:
    """Part of a file, wherever it is mapped. patchelf, and so auditwheel, may move the program headers far back."""
    holders = (region for region in mapped if 0 <= offset - region.offset < region.end - region.start)
    found = (read_available(memory, region.start + offset - region.offset, size) for region in holders)
    return next(filter(None, found), b"")


def place_image(first: Region, segments: tuple[Segment, ...], bias: int, memory: Memory) -> Image:
    loads = loads_of(segments)
    start, end = page_start(bias + loads[0].address), bias + loads[-1].address + loads[-1].size
    notes = (read_available(memory, bias + s.address, min(s.size, SMALLEST_PAGE)) for s in segments if s.kind == _NOTE)
    build_id = next((found for data in notes for found in _build_ids(data)), None)
    return Image(first.path.removesuffix(DELETED), start, end, bias, build_id, segments, first)


def read_segments(read: Callable[[int, int], bytes]) -> tuple[Segment, ...]:
    """`read` takes an offset in the file and a size."""
    header = read(0, _FILE_HEADER.size)
    if not header.startswith(_ELF_64) or len(header) < _FILE_HEADER.size:
        return ()
    offset, count = _FILE_HEADER.unpack(header)
    table = read(offset, count * _PROGRAM_HEADER.size)
    if len(table) != count * _PROGRAM_HEADER.size:
        return ()
    return tuple(map(Segment._make, _PROGRAM_HEADER.iter_unpack(table)))


def relocation_is_undone(image: Image, memory: Memory) -> bool:
    """glibc adds the bias to a library's dynamic section. Writing over the file in place takes that away again."""
    for segment in image.segments:
        if segment.kind == _DYNAMIC and segment.flags & _WRITABLE:
            words = read_words(memory, image.bias + segment.address, min(segment.size, SMALLEST_PAGE) // 8)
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
