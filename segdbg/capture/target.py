"""What capture works on. A live process and a core look the same from here."""

import bisect
from dataclasses import dataclass, field
from functools import cached_property

from segdbg.capture.library_files import Libraries
from segdbg.frames.libraries import C_RUNTIME, belongs_to, is_musl
from segdbg.model.facts import Gap, Process
from segdbg.model.stop import Stop
from segdbg.native.arch import cpus
from segdbg.native.arch.cpu import THREAD_DESCRIPTOR_SIZE, Cpu
from segdbg.native.elf.images import Image
from segdbg.native.memory import Memory, Region


def cpu_of(stop: Stop) -> Cpu:
    return next((cpus.of_registers(context.registers) for context in stop.contexts.values()), cpus.UNKNOWN)


def page_size_of(stop: Stop, regions: list[Region]) -> int:
    return cpu_of(stop).page_size(region.start | region.end for region in regions)


@dataclass(kw_only=True)
class Target:
    stop: Stop
    process: Process
    memory: Memory
    regions: list[Region]
    libraries: Libraries
    environ: dict[str, str]
    uid: int | None
    root: str
    """The prefix under which its files are found."""
    is_live: bool
    sources_as_of: float
    """A time. A source file that was changed after it may not be the code that was running."""
    thread_names: dict[int, str] = field(default_factory=dict)
    own_ids: dict[int, int] = field(default_factory=dict)
    """By thread id: the id by which the thread knows itself, which differs inside a container."""
    gaps: list[Gap] = field(default_factory=list)
    unwind_files: list[str] = field(default_factory=list)
    """Unwind information that segdbg has worked out, which every gdb needs beside the libraries."""

    def region_at(self, address: int) -> Region | None:
        position = bisect.bisect_right(self.regions, address, key=lambda region: region.start) - 1
        return self.regions[position] if position >= 0 and address < self.regions[position].end else None

    def is_code(self, address: int) -> bool:
        region = self.region_at(address)
        return region is not None and "x" in region.permissions

    def tid_known_as(self, own_id: int | None) -> int | None:
        return self._tids.get(own_id)

    def tid_of(self, descriptor: int) -> int | None:
        """The thread whose descriptor, which its `pthread_t` points to, holds this address."""
        position = bisect.bisect_right(self._descriptors, descriptor, key=lambda each: each[0]) - 1
        start, tid = self._descriptors[position] if position >= 0 else (0, None)
        return tid if descriptor - start < THREAD_DESCRIPTOR_SIZE else None

    @cached_property
    def cpu(self) -> Cpu:
        return cpu_of(self.stop)

    @cached_property
    def page_size(self) -> int:
        return page_size_of(self.stop, self.regions)

    @cached_property
    def has_musl(self) -> bool:
        return any(is_musl(image.path) for image in self.libraries.images)

    @property
    def executable(self) -> list[Image]:
        return [image for image in self.libraries.images if image.path == self.process.executable]

    def libc_symbol(self, name: str) -> int | None:
        """The address of a variable of libc or of the dynamic loader."""
        # An executable that uses one of libc's variables has the real one, by a copy relocation.
        runtime = [image for image in self.libraries.images if belongs_to(image.path, C_RUNTIME)]
        return self.libraries.address_of(name, self.executable + runtime)

    @cached_property
    def _tids(self) -> dict[int | None, int]:
        return {own_id: tid for tid, own_id in self.own_ids.items()}

    @cached_property
    def _descriptors(self) -> list[tuple[int, int]]:
        found = ((self.cpu.thread_descriptor(context), tid) for tid, context in self.stop.contexts.items())
        return sorted((start, tid) for start, tid in found if start)
