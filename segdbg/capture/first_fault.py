"""Which fault to report: the one that ends the process, or an earlier one whose handler was still running."""

from collections.abc import Callable, Collection

from segdbg.model.stop import SI_KERNEL, FatalSignal, Fault, Stop

Interrupted = Callable[[int], Collection[tuple[int, int]] | None]
"""Unwinds a thread: the (sp, pc) of each frame that a signal interrupted, or None if it cannot be unwound."""


def original_fault(stop: Stop, interrupted: Interrupted) -> Fault | None:
    """The fault to report, or None if it has a report already, was a child's, or every handler had recovered."""
    for suspect in stop.suspects:
        if _is_under_way(suspect, stop, interrupted):
            return None if suspect in stop.reported else suspect
    # Only the stack tells a parent's own abort() from its passing a child's SIGABRT on.
    return None if stop.is_echo and stop.fatal and stop.fatal.number != FatalSignal.SIGABRT else stop.fatal


def _is_under_way(suspect: Fault, stop: Stop, interrupted: Interrupted) -> bool:
    fatal, context = stop.fatal, stop.contexts.get(suspect.tid)
    is_same_signal = fatal is not None and fatal.was_sent and fatal.number == suspect.number
    if context and context.position == suspect.context.position:
        if suspect.was_sent:
            return is_same_signal  # or else the thread is only waiting in the same system call as before
        # The thread is back at the faulting instruction. A new fault there is reported as it is. The old one is the
        # crash if its handler raised a signal that was blocked until now, or had no stack to run on (SI_KERNEL).
        return fatal is None or fatal.was_sent or fatal.code == SI_KERNEL
    positions = interrupted(suspect.tid)
    if positions is not None:
        return suspect.context.position in positions
    # Without a stack, only an exit or the same signal raised again is a sign that the handler did not recover.
    return fatal is None or is_same_signal
