"""The ELF files that a process has loaded, as its own memory describes them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from segdbg.native.elf.elf_file import (
    DT_INIT_ARRAY,
    DT_STRTAB,
    PF_W,
    PT_DYNAMIC,
    PT_NOTE,
    Elf,
    Segment,
    build_id_in,
    dynamic_entries,
)
from segdbg.native.memory import SMALLEST_PAGE, Memory, Region, page_start, read_available, read_words

DELETED = " (deleted)"
VDSO = "[vdso]"
_MAX_SEGMENT_READ = 4096  # The build id and the string table's entry come early in their segments.


class Image(NamedTuple):
    path: str
    start: int
    end: int
    bias: int
    """What was added to the file's addresses."""
    build_id: str | None
    elf: Elf
    """Its headers. Only the segments are sure to be readable."""
    first_region: Region

    @property
    def was_deleted(self) -> bool:
        return self.first_region.path.endswith(DELETED)

    @property
    def parts(self) -> list[tuple[int, int]]:
        """Where its segments start and end. They may be 64 KB apart, with other mappings between them."""
        edges = ((self.bias + load.address, self.bias + load.address + load.size) for load in self.elf.loads)
        return [(page_start(start, SMALLEST_PAGE), -page_start(-end, SMALLEST_PAGE)) for start, end in edges]


def find_images(regions: Sequence[Region], memory: Memory, page_size: int) -> list[Image]:
    by_path: dict[str, list[Region]] = {}
    for region in regions:
        if region.path == VDSO or region.path.startswith("/"):
            by_path.setdefault(region.path, []).append(region)
    images = (image for mapped in by_path.values() for image in _images_of(mapped, memory, page_size))
    return sorted(images, key=lambda image: image.start)


def _images_of(mapped: list[Region], memory: Memory, page_size: int) -> Iterator[Image]:
    """Each time that a file is loaded as code. It may be loaded twice, or be mapped as plain data as well."""
    # Where a core does not record permissions, any part of the file but the first may be code.
    code = [region for region in mapped if "x" in region.permissions or ("?" in region.permissions and region.offset)]
    end = 0
    for position, region in enumerate(mapped if code else []):
        if region.offset == 0 and region.start >= end:
            elf = Elf(partial(_read_mapped, mapped[position:], memory))
            if not elf.loads:
                continue
            bias = region.start - page_start(elf.loads[0].address, page_size)
            image = place_image(region, elf, bias, memory, page_size)
            if any(_is_part_of(image, part) for part in code):
                end = image.end
                yield image


def _is_part_of(image: Image, region: Region) -> bool:
    """Whether a segment puts that part of the file there. A header mapped as data may lie just below the real code."""
    file_starts = (image.bias + load.address - load.offset for load in image.elf.loads)
    return image.start <= region.start < image.end and region.start - region.offset in file_starts


def _read_mapped(mapped: list[Region], memory: Memory, offset: int, size: int) -> bytes:
    """Part of a file, wherever it is mapped. patchelf, and so auditwheel, may move the program headers far back."""
    holders = (region for region in mapped if 0 <= offset - region.offset < region.end - region.start)
    found = (read_available(memory, region.start + offset - region.offset, size) for region in holders)
    return next(filter(None, found), b"")


def place_image(first: Region, elf: Elf, bias: int, memory: Memory, page_size: int) -> Image:
    """The build id is read from `memory`, even if `elf` is a file on disk, which may be another build."""
    start, end = page_start(bias + elf.loads[0].address, page_size), bias + elf.loads[-1].address + elf.loads[-1].size
    build_id = build_id_in(_loaded(segment, bias, memory) for segment in elf.segments if segment.kind == PT_NOTE)
    return Image(first.path.removesuffix(DELETED), start, end, bias, build_id, elf, first)


def relocation_is_undone(image: Image, memory: Memory) -> bool:
    """A loader adds the bias to a library's pointers. Writing over the file in place takes that away again.

    glibc does so at once in the dynamic section. musl never does there, so the first constructor's must agree.
    """
    for segment in image.elf.segments:
        if segment.kind == PT_DYNAMIC and segment.flags & PF_W:
            entries = dict(dynamic_entries(_loaded(segment, image.bias, memory)))
            if entries.get(DT_STRTAB, image.bias) < image.bias and DT_INIT_ARRAY in entries:
                return any(word < image.bias for word in read_words(memory, image.bias + entries[DT_INIT_ARRAY], 1))
    return False


def _loaded(segment: Segment, bias: int, memory: Memory) -> bytes:
    return read_available(memory, bias + segment.address, min(segment.size, _MAX_SEGMENT_READ))
