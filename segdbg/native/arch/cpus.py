"""The CPUs that segdbg supports, and which of them a process, a core or a report belongs to."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module

from segdbg.native.arch.cpu import Cpu
from segdbg.native.arch.machines import NAMES, this_one

UNKNOWN = Cpu()


@cache
def of_machine(machine: str | None) -> Cpu:
    """By `uname -m`, as a report has it. A report that names no machine is from a log or an x86-64 core."""
    machine = machine or "x86_64"
    return import_module(f"segdbg.native.arch.{machine}").CPU if machine in NAMES else UNKNOWN


def of_elf(elf_machine: str) -> Cpu:
    return next((cpu for cpu in _supported() if cpu.elf_machine == elf_machine), UNKNOWN)


def of_registers(registers: Mapping[str, object]) -> Cpu:
    """The CPU that a stopped thread runs on."""
    return next((cpu for cpu in _supported() if cpu.pc_register in registers), UNKNOWN)


def of_kernel() -> Cpu:
    """Only for speaking to this machine's kernel. What a process or a report means depends on its own CPU."""
    return of_machine(this_one())


def _supported() -> Iterator[Cpu]:
    """This machine's comes first, so that the others are seldom imported."""
    return map(of_machine, sorted(NAMES, key=lambda machine: machine != this_one()))
