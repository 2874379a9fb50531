"""Libraries whose headers a core lacks: it is cut off, or is from the gcore of gdb 8, which omits unchanged pages."""

import os
from collections import defaultdict
from collections.abc import Callable

from segdbg.native.arch.sizes import SMALLEST_PAGE
from segdbg.native.elf.core_file import UNKNOWN_PERMISSIONS
from segdbg.native.elf.images import DELETED, Image, Segment, loads_of, place_image, read_segments
from segdbg.native.memory import Memory, Region, page_start


def images_from_files(
    regions: list[Region], known: list[Image], core: Memory, locate: Callable[[str], str]
) -> list[Image]:
    """A file will do if its segments lie just where the core has that path. There may be no build id to compare."""
    known_paths = {image.path for image in known}
    by_path = defaultdict(list)
    for region in regions:
        if region.path.startswith("/") and not region.path.endswith(DELETED) and region.path not in known_paths:
            by_path[region.path].append(region)
    found = (_fit(_segments_of(locate(path)), mapped, core) for path, mapped in by_path.items())
    return [image for image in found if image]


def completed(regions: list[Region], images: list[Image]) -> list[Region]:
    """With the images' own word on the segments that the core left out or gave no permissions for."""
    by_start = {region.start: region for region in regions}
    for image in images:
        for load in image.loads:
            start, end = page_start(image.bias + load.address), _up(image.bias + load.address + load.file_size)
            region = by_start.get(start) or Region(start, end, UNKNOWN_PERMISSIONS, page_start(load.offset), image.path)
            if region.permissions == UNKNOWN_PERMISSIONS:
                by_start[start] = region._replace(permissions=load.permissions)
    return sorted(by_start.values())


def _segments_of(path: str) -> tuple[Segment, ...]:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ()
    with open(path, "rb") as file:
        return read_segments(lambda offset, size: os.pread(file.fileno(), size, min(offset, 1 << 62)))


def _fit(segments: tuple[Segment, ...], mapped: list[Region], core: Memory) -> Image | None:
    loads = loads_of(segments)
    for last in reversed(loads):
        bias = mapped[-1].end - _up(last.address + last.file_size)
        shifts = {bias + load.address - load.offset for load in loads}
        if all(region.start - region.offset in shifts or region.permissions == "---p" for region in mapped):
            return place_image(mapped[0], segments, bias, core)
    return None


def _up(address: int) -> int:
    return page_start(address + SMALLEST_PAGE - 1)
