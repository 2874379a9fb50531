"""Notices a handler that keeps returning to a fault that it has not mended.

A SIGSEGV handler written in Python does that. A loop of faults that are really handled can look the same from
their registers, so one round is followed through its system calls: the thread is stuck if the handler returns to
the faulting instruction and the very next thing is the same fault.
"""

from segdbg.model.stop import Context, Fault

_ROUNDS_BETWEEN_CHECKS = 1000
_CALLS_FOLLOWED = 50


class Streak:
    """One thread's run of identical faults."""

    def __init__(self, fault: Fault) -> None:
        self.fault, self.rounds = fault, 0
        self._calls, self._returned = 0, False

    def is_stuck_at(self, fault: Fault) -> bool:
        repeated = fault == self.fault and not fault.was_sent
        stuck = repeated and self._returned
        self.fault, self.rounds = fault, self.rounds + 1 if repeated else 0
        self._calls, self._returned = 0, False
        return stuck

    def note_system_call(self, context: Context) -> None:
        self._calls += 1
        self._returned = self.follows_calls and context.position == self.fault.context.position

    @property
    def follows_calls(self) -> bool:
        return self.rounds > 0 and self.rounds % _ROUNDS_BETWEEN_CHECKS == 0 and self._calls < _CALLS_FOLLOWED
