"""Libraries whose headers a core lacks: it is cut off, or is from the gcore of gdb 8, which omits unchanged pages."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing

from segdbg.native.elf.core_file import UNKNOWN_PERMISSIONS
from segdbg.native.elf.elf_file import ElfFile
from segdbg.native.elf.images import DELETED, Image, place_image
from segdbg.native.memory import Memory, Region, page_start


def images_from_files(
    regions: list[Region], known: list[Image], core: Memory, locate: Callable[[str], str], page_size: int
) -> list[Image]:
    """With no build id to compare, a file is accepted if its segments lie exactly where the core maps its path."""
    known_paths = {image.path for image in known}
    by_path = defaultdict(list)
    for region in regions:
        if region.path.startswith("/") and not region.path.endswith(DELETED) and region.path not in known_paths:
            by_path[region.path].append(region)
    found = (_fit(locate(path), mapped, core, page_size) for path, mapped in by_path.items())
    return [image for image in found if image]


def completed(regions: list[Region], images: list[Image], page_size: int) -> list[Region]:
    """Adds the regions and permissions that the core left out, from each image's program headers."""
    by_start = {region.start: region for region in regions}
    for image in images:
        for load in image.elf.loads:
            start = page_start(image.bias + load.address, page_size)
            end = _page_end(image.bias + load.address + load.file_size, page_size)
            offset = page_start(load.offset, page_size)
            region = by_start.get(start) or Region(start, end, UNKNOWN_PERMISSIONS, offset, image.path)
            if region.permissions == UNKNOWN_PERMISSIONS:
                by_start[start] = region._replace(permissions=load.permissions)
    return sorted(by_start.values())


def _fit(path: str, mapped: list[Region], core: Memory, page_size: int) -> Image | None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with closing(ElfFile(path)) as file:
        loads = file.loads
    for last in reversed(loads):
        bias = mapped[-1].end - _page_end(last.address + last.file_size, page_size)
        shifts = {bias + load.address - load.offset for load in loads}
        if all(region.start - region.offset in shifts or region.permissions == "---p" for region in mapped):
            return place_image(mapped[0], file, bias, core, page_size)
    return None


def _page_end(address: int, page_size: int) -> int:
    return page_start(address + page_size - 1, page_size)
