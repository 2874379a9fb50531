"""A Linux core file: its threads, its map and its memory, read in place."""

import bisect
import os
import struct
from pathlib import Path
from typing import IO, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from segdbg import debug_log
from segdbg.errors import SegdbgError, UnreadableMemory
from segdbg.model.stop import Context
from segdbg.native.arch import cpus, machines
from segdbg.native.arch.cpu import Cpu
from segdbg.native.elf.elf_file import PT_NOTE, Elf, Segment, notes_in
from segdbg.native.elf.images import VDSO
from segdbg.native.memory import WORD, Region

UNKNOWN_PERMISSIONS = "???p"
AT_ENTRY, _AT_RANDOM, _AT_SYSINFO_EHDR = 9, 25, 33  # keys of the auxiliary vector
NT_PRSTATUS, NT_FPREGSET, NT_PRPSINFO, NT_AUXV, NT_SIGINFO, NT_FILE = 1, 2, 3, 6, 0x53494749, 0x46494C45
PAIR = struct.Struct("<QQ")
FILE_SPAN = struct.Struct("<QQQ")  # start, end, and the offset in pages
STATUS = struct.Struct("<12xh18xi")  # elf_prstatus: the current signal and the thread id
REGISTERS_IN_STATUS = 112  # the offset of pr_reg in elf_prstatus
PROCESS_INFO = struct.Struct("<24xii24x80s")  # elf_prpsinfo: pid, parent, arguments


class CoreThread(NamedTuple):
    tid: int
    context: Context
    signal: int
    siginfo: bytes | None = None
    floats: bytes = b""


class CoreFile:
    """A parsed core. It also serves as the `Memory` of the pages that were dumped."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._descriptor = file.fileno()
        self.size = os.fstat(self._descriptor).st_size
        self.threads: list[CoreThread] = []
        self.auxiliary: dict[int, int] = {}
        self.pid: int | None = None
        self.parent_pid: int | None = None
        self.start_of_command = ""
        self._files: dict[int, Region] = {}
        elf = Elf(self._read_file)
        try:
            self.cpu = _cpu_of(file, path)
            for segment in elf.segments:
                notes = notes_in(elf.read(segment.offset, segment.file_size)) if segment.kind == PT_NOTE else ()
                for owner, kind, data in notes:
                    if owner == b"CORE":
                        self._note(kind, data)
                    elif owner == b"LINUX" and kind in self.cpu.extra_registers and self.threads:
                        registers = self.threads[-1].context.registers
                        registers[self.cpu.extra_registers[kind]] = int.from_bytes(data[:WORD], "little")
        except (ELFError, struct.error, ValueError, OverflowError):  # The notes before the damage are kept.
            debug_log.note_failure("reading the core's notes")
        if not self.threads:
            raise SegdbgError(
                f"{path} is cut off or damaged: it holds no thread's registers",
                "Copy it again, and check `ulimit -c` and the free space where it was written.",
            )
        self._loads = elf.loads
        self.full_size = max((load.offset + load.file_size for load in self._loads if load.file_size), default=0)

    def read(self, address: int, size: int) -> bytes:
        data = b""
        while len(data) < size:
            position = address + len(data)
            load = self._load_at(position)
            skip = position - load.address if load else 0
            piece = load and self._read_file(load.offset + skip, min(size - len(data), load.file_size - skip))
            if not piece:
                raise UnreadableMemory(position)
            data += piece
        return data

    def left_out(self, address: int) -> bool:
        """Whether a page was never meant to be in the core, as a file's unchanged pages are not."""
        load = self._load_at(address)
        return load is None or address >= load.address + load.file_size

    def regions(self) -> list[Region]:
        """gcore lists no segment for a file's unchanged pages, so their permissions are unknown."""
        regions = dict(self._files)
        labels = {self.auxiliary.get(_AT_SYSINFO_EHDR, -1): VDSO, self.auxiliary.get(_AT_RANDOM, -1): "[stack]"}
        for load in self._loads:
            start, end = load.address, load.address + load.size
            label = next((name for address, name in labels.items() if start <= address < end), "")
            region = regions.get(start) or Region(start, end, "", 0, label)
            regions[start] = region._replace(permissions=load.permissions)
        return sorted(regions.values())

    def _load_at(self, address: int) -> Segment | None:
        position = bisect.bisect_right(self._loads, address, key=lambda load: load.address) - 1
        load = self._loads[position] if position >= 0 else None
        return load if load and address < load.address + load.size else None

    def _read_file(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset)
        return os.pread(self._descriptor, size, offset) if size > 0 else b""

    def _note(self, kind: int, data: bytes) -> None:
        if kind == NT_PRSTATUS:
            number, tid = STATUS.unpack_from(data)
            self.threads.append(CoreThread(tid, self.cpu.context_from_kernel(data[REGISTERS_IN_STATUS:]), number))
        elif kind == NT_SIGINFO and self.threads:
            self.threads[-1] = self.threads[-1]._replace(siginfo=data)
        elif kind == NT_FPREGSET and self.threads:
            self.threads[-1] = self.threads[-1]._replace(floats=data)
        elif kind == NT_PRPSINFO:
            self.pid, self.parent_pid, command = PROCESS_INFO.unpack_from(data)
            self.start_of_command = os.fsdecode(command.partition(b"\0")[0]).strip()
        elif kind == NT_AUXV:
            self.auxiliary = dict(PAIR.iter_unpack(data))
        elif kind == NT_FILE:
            count, page = PAIR.unpack_from(data)
            names = PAIR.size + FILE_SPAN.size * count
            spans, paths = FILE_SPAN.iter_unpack(data[PAIR.size : names]), data[names:].split(b"\0")
            for (start, end, pages), path in zip(spans, paths, strict=False):
                self._files[start] = Region(start, end, UNKNOWN_PERMISSIONS, pages * page, os.fsdecode(path))


def _cpu_of(file: IO[bytes], path: Path) -> Cpu:
    elf = ELFFile(file)  # pyelftools can name any CPU, also from a 32-bit or big-endian header.
    cpu = cpus.of_elf(elf["e_machine"])
    if elf["e_type"] != "ET_CORE":
        raise SegdbgError(f"{path} is a program or a library, not a core file", "Give the core, and this with --exe.")
    if not cpu.is_supported or elf.elfclass != 8 * WORD:
        raise SegdbgError(
            f"{path} is a core for another CPU ({elf.get_machine_arch()}), "
            f"and segdbg reads {machines.SUPPORTED_NAMES} cores only",
            "On that machine, run `gdb -batch -ex 'thread apply all bt' PROGRAM CORE | segdbg explain -`.",
        )
    return cpu
