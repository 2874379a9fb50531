"""`--save-core`: a stopped process as an ELF core, with the pages that the kernel would dump.

The file is sparse and not compressed, so that gdb opens it as it is.
"""

import errno
import os
import re
import struct
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from segdbg.capture.target import Target
from segdbg.linux import proc
from segdbg.model.stop import Context, Fault
from segdbg.native.elf import core_file as core
from segdbg.native.elf.elf_file import FILE_HEADER, PROGRAM_HEADER, PT_LOAD, PT_NOTE
from segdbg.native.elf.images import DELETED, VDSO
from segdbg.native.memory import WORD, Memory, Region, read_available

_PATIENCE = 90  # seconds; a capture as a whole is killed after 180
_SPACE_LEFT_FREE = 256 << 20
_CHUNK = 1 << 20
_PAGES_AT_ONCE = 1 << 16
_MOST_SEGMENTS = 0xFFFE
_IDENTITY, _ET_CORE = b"\x7fELF\2\1\1", 4
_SIGINFO = struct.Struct("<i4xi4xQ104x")
_DETAILS = re.compile(rb"^([0-9a-f]+)-.*?^Anonymous: +(\d+).*?^Swap: +(\d+).*?^VmFlags:([^\n]*)", re.M | re.S)
_NOT_TO_BE_READ = {b"dd", b"io", b"pf"}  # MADV_DONTDUMP, and a device's memory
_IN_USE = re.compile(rb"[\x40-\xff]+")  # the top byte of a pagemap entry: the page is present, or swapped out


def write_core(target: Target, memory: Memory, file: IO[bytes]) -> str | None:
    """Returns why it is cut off, if it is. The largest mappings come last, so that stacks are the last to be lost."""
    deadline = time.monotonic() + _PATIENCE
    if why := _reason_to_stop(file, deadline):
        raise OSError(errno.ENOSPC, why)
    page, regions = target.page_size, target.regions[: _MOST_SEGMENTS - 1]
    sizes, notes = _sizes_to_dump(target), _notes(target)
    notes_offset = FILE_HEADER.size + PROGRAM_HEADER.size * (len(regions) + 1)
    offsets, end = {}, -(-(notes_offset + len(notes)) // page) * page
    for region in sorted(regions, key=lambda region: (region.path != "[stack]", sizes[region.start])):
        offsets[region], end = end, end + sizes[region.start]

    layout = (FILE_HEADER.size, 0, 0, FILE_HEADER.size, PROGRAM_HEADER.size, len(regions) + 1, 0, 0, 0)
    file.write(struct.pack("<16sHHIQQQI6H", _IDENTITY, _ET_CORE, target.cpu.elf_number, 1, 0, *layout))
    file.write(_segment(PT_NOTE, 0, notes_offset, 0, len(notes), 0, 4))
    for region in regions:
        flags = sum(bit for bit, letter in ((4, "r"), (2, "w"), (1, "x")) if letter in region.permissions)
        length = region.end - region.start
        file.write(_segment(PT_LOAD, flags, offsets[region], region.start, sizes[region.start], length, page))
    file.write(notes)

    for region, offset in offsets.items():
        for used in _used_parts(target, region, sizes[region.start]):
            for address in used[::_CHUNK]:
                if why := _reason_to_stop(file, deadline):
                    return why
                data = read_available(memory, address, min(_CHUNK, used.stop - address))
                if data.count(0) < len(data):
                    file.seek(offset + address - region.start)
                    file.write(data)
    file.truncate(end)
    return None


def _segment(*fields: int) -> bytes:
    return struct.pack("<IIQQ8xQQQ", *fields)


def _reason_to_stop(file: IO[bytes], deadline: float) -> str | None:
    space = os.fstatvfs(file.fileno())
    if space.f_bavail * space.f_frsize < _SPACE_LEFT_FREE:
        return "the disk is nearly full"
    return f"writing it took over {_PATIENCE} s" if time.monotonic() > deadline else None


def _sizes_to_dump(target: Target) -> dict[int, int]:
    """By each mapping's start. Of a file's unchanged pages only the ELF header is kept, for its build id."""
    sizes: dict[int, int] = defaultdict(int, {image.start: target.page_size for image in target.libraries.images})
    for start, changed, swapped, flags in _DETAILS.findall(proc.read(target.stop.live_tid, "smaps")):
        region = target.region_at(int(start, 16))
        if region and not _NOT_TO_BE_READ.intersection(flags.split()):
            has_no_file = region.path == VDSO or ("s" in region.permissions and region.path.endswith(DELETED))
            if int(changed) or int(swapped) or has_no_file:
                sizes[region.start] = region.end - region.start
    return sizes


def _used_parts(target: Target, region: Region, size: int) -> Iterator[range]:
    """Anonymous pages that were never touched are zeros. A runtime may have reserved terabytes of them."""
    page = target.page_size
    if region.path.startswith("/") or region.path == VDSO or "s" in region.permissions or not size:
        yield range(region.start, region.start + size)
        return
    with open(f"/proc/{target.stop.live_tid}/pagemap", "rb", buffering=0) as pagemap:
        for start in range(region.start, region.end, _PAGES_AT_ONCE * page):
            count = min(_PAGES_AT_ONCE, (region.end - start) // page)
            entries = os.pread(pagemap.fileno(), count * WORD, start // page * WORD)
            for run in _IN_USE.finditer(entries[WORD - 1 :: WORD]):
                yield range(start + run.start() * page, start + run.end() * page)


def _notes(target: Target) -> bytes:
    stop, process, fault = target.stop, target.process, target.stop.fault
    command = os.fsencode(" ".join(process.argv))[:79]
    notes = [_note(core.NT_PRPSINFO, core.PROCESS_INFO.pack(stop.pid, process.parent_pid or 0, command))]
    if fault:  # readers take the first thread for the one that crashed
        notes += [_thread(target, fault.tid, fault.context, fault.number), _note(core.NT_SIGINFO, _siginfo(fault))]
        notes += [_note(core.NT_FPREGSET, fault.floats)] if fault.floats else []
    notes += [_thread(target, tid, each, 0) for tid, each in stop.contexts.items() if not fault or tid != fault.tid]
    with suppress(OSError):
        notes.append(_note(core.NT_AUXV, proc.read(stop.live_tid, "auxv")))
    return b"".join([*notes, _note(core.NT_FILE, _files(target))])


def _note(kind: int, data: bytes, owner: bytes = b"CORE") -> bytes:
    return struct.pack("<III8s", len(owner) + 1, len(data), kind, owner) + data + bytes(-len(data) % 4)


def _thread(target: Target, tid: int, context: Context, number: int) -> bytes:
    # Only ptrace gives the segment registers, and no reader needs them.
    cpu, registers = target.cpu, defaultdict(int, context.registers)
    status = core.STATUS.pack(number, tid).ljust(core.REGISTERS_IN_STATUS, b"\0")
    status += cpu.context_to_kernel(context._replace(registers=registers)) + bytes(8)
    extra = {kind: registers[name].to_bytes(WORD, "little") for kind, name in cpu.extra_registers.items()}
    extra |= cpu.notes_for_gdb(target.regions)
    return _note(core.NT_PRSTATUS, status) + b"".join(_note(kind, data, b"LINUX") for kind, data in extra.items())


def _siginfo(fault: Fault) -> bytes:
    return _SIGINFO.pack(fault.number, fault.code or 0, fault.sender or fault.address or 0)


def _files(target: Target) -> bytes:
    page, mapped = target.page_size, [region for region in target.regions if region.path.startswith("/")]
    spans = b"".join(core.FILE_SPAN.pack(region.start, region.end, region.offset // page) for region in mapped)
    return core.PAIR.pack(len(mapped), page) + spans + b"".join(os.fsencode(region.path) + b"\0" for region in mapped)
