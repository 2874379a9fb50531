"""The CPUs that segdbg supports, and which of them a process, a core or a report belongs to."""

import os
from collections.abc import Mapping

from segdbg.native.arch.cpu import Cpu
from segdbg.native.arch.x86_64 import X86_64

SUPPORTED: tuple[Cpu, ...] = (X86_64(),)
UNKNOWN = Cpu()


def of_machine(machine: str | None) -> Cpu:
    """By `uname -m`, as a report has it. A report that names no machine is from a log or an x86-64 core."""
    return next((cpu for cpu in SUPPORTED if machine in (cpu.machine, None)), UNKNOWN)


def of_elf(elf_machine: str) -> Cpu:
    return next((cpu for cpu in SUPPORTED if cpu.elf_machine == elf_machine), UNKNOWN)


def of_registers(registers: Mapping[str, object]) -> Cpu:
    """The CPU that a stopped thread runs on."""
    return next((cpu for cpu in SUPPORTED if cpu.pc_register in registers), UNKNOWN)


def of_kernel() -> Cpu:
    """Only for speaking to this machine's kernel. What a process or a report means depends on its own CPU."""
    return of_machine(os.uname().machine)
