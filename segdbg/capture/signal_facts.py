"""What the fault was: its signal, its instruction, and the address that it really used."""

import signal

from segdbg.capture.gdb.unwinder import Unwinder
from segdbg.capture.target import Target
from segdbg.linux.signals import signal_name
from segdbg.model.facts import Signal
from segdbg.model.stop import SI_KERNEL, SI_TKILL, Fault

_SENT = {0: "SI_USER", -1: "SI_QUEUE", -2: "SI_TIMER", SI_TKILL: "SI_TKILL", SI_KERNEL: "SI_KERNEL"}
# The names of si_code 1, 2, 3 and so on, for a signal that the CPU or the kernel raised.
_RAISED = {
    signal.SIGSEGV: (
        *("SEGV_MAPERR", "SEGV_ACCERR", "SEGV_BNDERR", "SEGV_PKUERR", "SEGV_ACCADI"),
        *("SEGV_ADIDERR", "SEGV_ADIPERR", "SEGV_MTEAERR", "SEGV_MTESERR", "SEGV_CPERR"),
    ),
    signal.SIGBUS: ("BUS_ADRALN", "BUS_ADRERR", "BUS_OBJERR", "BUS_MCEERR_AR", "BUS_MCEERR_AO"),
    signal.SIGFPE: (
        *("FPE_INTDIV", "FPE_INTOVF", "FPE_FLTDIV", "FPE_FLTOVF"),
        *("FPE_FLTUND", "FPE_FLTRES", "FPE_FLTINV", "FPE_FLTSUB"),
    ),
    signal.SIGILL: ("ILL_ILLOPC", "ILL_ILLOPN", "ILL_ILLADR", "ILL_ILLTRP", "ILL_PRVOPC", "ILL_PRVREG"),
    signal.SIGTRAP: ("TRAP_BRKPT", "TRAP_TRACE"),
    signal.SIGSYS: ("SYS_SECCOMP",),
}
_LONGEST_INSTRUCTION = 15  # bytes, on any CPU


def describe_signal(fault: Fault, target: Target, unwinder: Unwinder) -> Signal:
    stop, context = target.stop, fault.context
    found = None if fault.was_sent else unwinder.ask("threads.instruction", address=context.pc)
    text, length = (found["text"], found["length"]) if isinstance(found, dict) else (None, 0)
    address, access = fault.address, None
    if fault.number in (signal.SIGSEGV, signal.SIGBUS) and not fault.was_sent:
        is_in_instruction = address is not None and 0 <= address - context.pc < _LONGEST_INSTRUCTION
        if is_in_instruction and (fault.number == signal.SIGBUS or not target.is_code(address or 0)):
            access = "execute"
        else:
            address, access = target.cpu.failed_access(fault, text or "", length, target.memory)
        if address and target.region_at(untagged := address & target.cpu.address_mask):
            address = untagged  # elsewhere the top byte is more likely part of a wild pointer than a tag
    code_names = _SENT | dict(enumerate(_RAISED.get(signal.Signals(fault.number), ()), 1))
    registers = {
        name: hex(context.registers[name]) for name in target.cpu.general_registers if name in context.registers
    }
    return Signal(
        name=signal_name(fault.number),
        code=None if fault.code is None else code_names.get(fault.code),
        address=None if address is None else hex(address),
        access=access,
        instruction=text,
        registers=registers or {"pc": hex(context.pc), "sp": hex(context.sp)},
        sender_pid=stop.pid if target.tid_known_as(fault.sender) else fault.sender,
        handler=None if fault is stop.fatal else "re-raised" if stop.fatal else stop.reason.value,
    )
