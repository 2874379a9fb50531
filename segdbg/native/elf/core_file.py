"""A Linux core file: its threads, its map and its memory, read in place."""

import bisect
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import NoteSegment

from segdbg.errors import SegdbgError, UnreadableMemory
from segdbg.model.stop import Context
from segdbg.native.arch import cpus
from segdbg.native.elf.images import VDSO
from segdbg.native.memory import Region

UNKNOWN_PERMISSIONS = "???p"
AT_ENTRY, _AT_RANDOM, _AT_SYSINFO_EHDR = 9, 25, 33
_STATUS = struct.Struct("<12xh18xi")  # elf_prstatus: the current signal and the thread id
_REGISTERS_IN_STATUS = 112
_PROCESS_INFO = struct.Struct("<16xI4xii8x16s80s")  # elf_prpsinfo: uid, pid, parent, name, arguments


class _Load(NamedTuple):
    start: int
    end: int
    offset: int
    dumped: int
    permissions: str


class CoreThread(NamedTuple):
    tid: int
    context: Context
    signal: int
    siginfo: bytes | None = None


class CoreFile:
    """It is also the `Memory` of the pages that were dumped."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._descriptor = file.fileno()
        self.threads: list[CoreThread] = []
        self.auxiliary: dict[int, int] = {}
        self.uid: int | None = None
        self.pid: int | None = None
        self.parent_pid: int | None = None
        self.start_of_command = ""
        self._files: dict[int, Region] = {}
        self._loads: list[_Load] = []
        with suppress(ELFError, struct.error, ValueError, OverflowError):  # what came before the damage stands
            self._parse(_checked(ELFFile(file), path))
        if not self.threads:
            raise SegdbgError(
                f"{path} is cut off or damaged: it holds no thread's registers",
                "Copy it again, and check `ulimit -c` and the free space where it was written.",
            )
        self._loads.sort()
        self._starts = [load.start for load in self._loads]
        self.size = os.fstat(self._descriptor).st_size
        self.full_size = max((load.offset + load.dumped for load in self._loads if load.dumped), default=0)

    def read(self, address: int, size: int) -> bytes:
        data = b""
        while len(data) < size:
            position = address + len(data)
            load = self._load_at(position)
            wanted = min(size - len(data), load.start + load.dumped - position) if load else 0
            offset = load.offset + position - load.start if load else 0
            piece = os.pread(self._descriptor, wanted, offset) if wanted > 0 and offset < self.size else b""
            if not piece:
                raise UnreadableMemory(position)
            data += piece
        return data

    def left_out(self, address: int) -> bool:
        """Whether a page was never meant to be in the core, as a file's unchanged pages are not."""
        load = self._load_at(address)
        return load is None or address >= load.start + load.dumped

    def regions(self) -> list[Region]:
        """gcore lists no segment for a file's unchanged pages, so their permissions are unknown."""
        regions = dict(self._files)
        labels = {self.auxiliary.get(_AT_SYSINFO_EHDR, -1): VDSO, self.auxiliary.get(_AT_RANDOM, -1): "[stack]"}
        for load in self._loads:
            label = next((name for address, name in labels.items() if load.start <= address < load.end), "")
            region = regions.get(load.start) or Region(load.start, load.end, "", 0, label)
            regions[load.start] = region._replace(permissions=load.permissions)
        return sorted(regions.values())

    def _load_at(self, address: int) -> _Load | None:
        position = bisect.bisect_right(self._starts, address) - 1
        return self._loads[position] if position >= 0 and address < self._loads[position].end else None

    def _parse(self, elf: ELFFile) -> None:
        self._cpu = cpus.of_elf(elf["e_machine"])
        # By index: iter_segments would read the section table too, which a cut-off core has lost.
        segments = [elf.get_segment(index) for index in range(elf.num_segments())]
        for segment in segments:
            if segment["p_type"] == "PT_LOAD":
                flags = zip("rwx", (P_FLAGS.PF_R, P_FLAGS.PF_W, P_FLAGS.PF_X), strict=True)
                permissions = "".join(letter if segment["p_flags"] & flag else "-" for letter, flag in flags) + "p"
                start = segment["p_vaddr"]
                self._loads.append(
                    _Load(start, start + segment["p_memsz"], segment["p_offset"], segment["p_filesz"], permissions)
                )
        for segment in segments:
            for note in segment.iter_notes() if isinstance(segment, NoteSegment) else ():
                self._note(note["n_type"], note["n_descdata"])

    def _note(self, kind: object, data: bytes) -> None:
        if kind == "NT_PRSTATUS":
            number, tid = _STATUS.unpack_from(data)
            self.threads.append(CoreThread(tid, self._cpu.context_from_kernel(data[_REGISTERS_IN_STATUS:]), number))
        elif kind == "NT_SIGINFO" and self.threads:
            self.threads[-1] = self.threads[-1]._replace(siginfo=data)
        elif kind == "NT_PRPSINFO":
            self.uid, self.pid, self.parent_pid, _name, command = _PROCESS_INFO.unpack_from(data)
            self.start_of_command = os.fsdecode(command.partition(b"\0")[0]).strip()
        elif kind == "NT_AUXV":
            self.auxiliary = dict(struct.iter_unpack("<QQ", data))
        elif kind == "NT_FILE":
            count, page = struct.unpack_from("<QQ", data)
            spans, paths = struct.iter_unpack("<QQQ", data[16 : 16 + 24 * count]), data[16 + 24 * count :].split(b"\0")
            for (start, end, pages), path in zip(spans, paths, strict=False):
                self._files[start] = Region(start, end, UNKNOWN_PERMISSIONS, pages * page, os.fsdecode(path))


def _checked(elf: ELFFile, path: Path) -> ELFFile:
    if elf["e_type"] != "ET_CORE":
        raise SegdbgError(f"{path} is a program or a library, not a core file", "Give the core, and this with --exe.")
    if not cpus.of_elf(elf["e_machine"]).is_supported or elf.elfclass != 64:
        raise SegdbgError(
            f"{path} is a core for another CPU ({elf.get_machine_arch()}), "
            f"and segdbg reads {cpus.SUPPORTED_NAMES} cores only",
            "On that machine, run `gdb -batch -ex 'thread apply all bt' PROGRAM CORE | segdbg explain -`.",
        )
    return elf
