"""Libraries whose headers a core lacks: it is cut off, or is from the gcore of gdb 8, which omits unchanged pages."""

import os
from collections import defaultdict
from collections.abc import Callable

from segdbg.model.memory import PAGE, Memory, read_available
from segdbg.system.corefile import UNKNOWN_PERMISSIONS
from segdbg.system.images import DELETED, Image, Segment, loads_of, read_segments
from segdbg.system.proc import Region


def images_from_files(regions: list[Region], core: Memory, locate: Callable[[str], str]) -> list[Image]:
    """With no build id to compare, a file will do if its segments lie just where the core has that path."""
    by_path = defaultdict(list)
    for region in regions:
        if region.path.startswith("/") and not region.path.endswith(DELETED):
            by_path[region.path].append(region)
    found = []
    for path, mapped in by_path.items():
        has_header = mapped[0].offset == 0 and read_available(core, mapped[0].start, 1)
        if not has_header and (image := _fit(path, _segments_of(locate(path)), mapped)):
            found.append(image)
    return found


def completed(regions: list[Region], images: list[Image]) -> list[Region]:
    """With the images' own word on the segments that the core left out or gave no permissions for."""
    by_start = {region.start: region for region in regions}
    for image in images:
        for load in image.loads:
            start, end = _down(image.bias + load.address), _up(image.bias + load.address + load.file_size)
            region = by_start.get(start) or Region(start, end, UNKNOWN_PERMISSIONS, _down(load.offset), image.path)
            if region.permissions == UNKNOWN_PERMISSIONS:
                by_start[start] = region._replace(permissions=load.permissions)
    return sorted(by_start.values())


def _segments_of(path: str) -> tuple[Segment, ...]:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ()
    with open(path, "rb") as file:
        return read_segments(file.read(PAGE))


def _fit(path: str, segments: tuple[Segment, ...], mapped: list[Region]) -> Image | None:
    loads = loads_of(segments)
    if not loads:
        return None
    bias = mapped[-1].end - _up(loads[-1].address + loads[-1].file_size)
    shifts = {bias + load.address - load.offset for load in loads}
    if not all(region.start - region.offset in shifts or region.permissions == "---p" for region in mapped):
        return None
    start, end = _down(bias + loads[0].address), bias + loads[-1].address + loads[-1].size
    return Image(path, start, end, bias, None, segments, mapped[0])


def _down(address: int) -> int:
    return address // PAGE * PAGE


def _up(address: int) -> int:
    return _down(address + PAGE - 1)
