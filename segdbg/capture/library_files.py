"""Finds the file of each loaded library. Only the very build that was loaded is used: another gives wrong names."""

import bisect
import os
from collections.abc import Callable, Iterable

from segdbg import debug_log
from segdbg.linux.memory_file import memory_file
from segdbg.model.facts import Gap
from segdbg.native.elf.elf_file import ElfFile
from segdbg.native.elf.images import VDSO, Image
from segdbg.native.memory import SMALLEST_PAGE, Memory, read_available

Candidates = Callable[[Image], list[str]]
"""The paths at which an image's file may be, best first."""


class Libraries:
    def __init__(
        self, images: list[Image], memory: Memory, candidates: Candidates, remedy: str, why_lost: str | None = None
    ) -> None:
        """`why_lost` is given if one reason holds for every file that cannot be found."""
        self.images, self._common_reason = images, why_lost
        self._memory, self._candidates, self._remedy = memory, candidates, remedy
        self._parts = sorted(((*part, image) for image in images for part in image.parts), key=lambda part: part[0])
        self._files: dict[int, ElfFile | None] = {}

    def at(self, address: int) -> Image | None:
        position = bisect.bisect_right(self._parts, address, key=lambda part: part[0]) - 1
        return self._parts[position][2] if position >= 0 and address < self._parts[position][1] else None

    def file(self, image: Image) -> ElfFile | None:
        if image.start not in self._files:
            self._files[image.start] = self._find(image)
        return self._files[image.start]

    def address_of(self, name: str, images: Iterable[Image]) -> int | None:
        """Where the first of `images` that exports `name` has it."""
        for image in images:
            file = self.file(image)
            if file and (symbol := file.exported(name)):
                return image.bias + symbol.address
        return None

    def function_at(self, address: int) -> range | None:
        image = self.at(address)
        file = image and self.file(image)
        extent = image and file and file.function_at(address - image.bias)
        return range(extent.start + image.bias, extent.stop + image.bias) if image and extent else None

    def read_from_file(self, address: int, size: int, page_size: int) -> bytes | None:
        """What a library's file has for this address, if it has anything."""
        image = self.at(address)
        file = image and self.file(image)
        if not (image and file):
            return None
        for load in reversed(image.elf.loads):
            position = address - image.bias - load.address
            if -(load.address % page_size) <= position < load.file_size:
                return file.read(load.offset + position, size).ljust(size, b"\0")
        return None

    def gaps(self, paths: set[str]) -> list[Gap]:
        """A gap for each of the libraries at `paths` whose file cannot be found."""
        lost = [image for image in self.images if image.path in paths and not self.file(image)]
        return [Gap(what=f"names in {image.path}", why=self._why_lost(image), remedy=self._remedy) for image in lost]

    def _why_lost(self, image: Image) -> str:
        if self._common_reason:
            return self._common_reason
        if image.was_deleted:
            return "the file was replaced or deleted after it was loaded, so it is not the build that was running"
        if any(map(os.path.exists, self._candidates(image))):
            return "the file that is there now is not the build that was running"
        return "the file was not found"

    def _find(self, image: Image) -> ElfFile | None:
        candidates = self._copy_of(image) if image.path == VDSO else self._candidates(image)
        for path in filter(os.path.isfile, candidates):
            try:
                file = ElfFile(path)
                if self._is_same_build(image, file):
                    return file
                file.close()
            except OSError:
                debug_log.note_failure(f"opening {path}")
        return None

    def _copy_of(self, image: Image) -> list[str]:
        copy = memory_file({0: read_available(self._memory, image.start, image.first_region.end - image.start)})
        return [copy] if copy else []

    def _is_same_build(self, image: Image, file: ElfFile) -> bool:
        if image.build_id:
            return file.build_id == image.build_id
        loaded = read_available(self._memory, image.start, SMALLEST_PAGE)
        return file.read(0, len(loaded)) == loaded
