"""A core records only the last signal. The faults before it are in the frames that the kernel made for handlers."""

import signal
from contextlib import suppress

from segdbg.capture.gdb.unwinder import RawStack
from segdbg.capture.target import Target
from segdbg.errors import UnreadableMemory
from segdbg.linux.signals import FATAL_SIGNALS
from segdbg.model.stop import SI_KERNEL, SI_TKILL, Fault
from segdbg.native.arch import x86_64

_MAPERR, _ACCERR, _BUS_ADRERR, _INTDIV, _ILLOPN = 1, 2, 2, 1, 2


def faults_on_stack(fatal: Fault, stack: RawStack, target: Target) -> tuple[Fault, ...]:
    """Oldest first."""
    found = []
    for frame in reversed(stack.frames):
        with suppress(UnreadableMemory):
            if frame.kind == "signal" and (
                fault := _fault(x86_64.read_signal_frame(target.memory, frame.sp), fatal, target)
            ):
                found.append(fault)
    return tuple(found)


def _fault(saved: x86_64.SignalFrame, fatal: Fault, target: Target) -> Fault | None:
    """None for a signal that was no fault, such as a timer's."""
    thread_pointer = {x86_64.THREAD_POINTER: fatal.context.registers[x86_64.THREAD_POINTER]}
    context = saved.context._replace(registers=saved.context.registers | thread_pointer)
    sent = x86_64.signal_just_sent(context, target.memory, target.stop.pid)
    if sent in FATAL_SIGNALS:
        return Fault(fatal.tid, context, sent, SI_TKILL, sender=target.stop.pid)
    possible = saved.possible_signals
    if not possible or not x86_64.was_faulting(context):
        return None
    region = target.region_at(saved.address)
    number = fatal.number if fatal.number in possible else possible[0]
    if saved.trap == x86_64.PAGE_FAULT:
        code = _BUS_ADRERR if number == signal.SIGBUS else _ACCERR if region else _MAPERR
        return Fault(fatal.tid, context, number, code, saved.address)
    if number in (signal.SIGSEGV, signal.SIGBUS):
        return Fault(fatal.tid, context, number, SI_KERNEL)
    return Fault(fatal.tid, context, number, {0: _INTDIV, 6: _ILLOPN}.get(saved.trap), context.pc)
