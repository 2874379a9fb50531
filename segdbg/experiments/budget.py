"""How long a command may go on."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from segdbg.experiments.progress import Display
from segdbg.experiments.trial import Run
from segdbg.linux.signals import ENDING_SIGNALS


class Stopped(BaseException):
    """The budget is spent, or the user has asked to stop. Its text says which."""

    run: Run | None = None
    """The one that was being waited for."""


class Budget:
    def __init__(self, seconds: float, display: Display) -> None:
        self.seconds, self._display = seconds, display
        self.runs = 0
        self._started = time.monotonic()
        self._was_interrupted = False

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def tick(self) -> None:
        """Whatever takes long calls this often."""
        self._display.update(self.elapsed, self.runs)
        if self._was_interrupted:
            raise Stopped("It was interrupted.")
        if self.elapsed >= self.seconds:
            raise Stopped(f"The budget of {self.seconds:g} s ran out. Raise it with --budget.")

    @contextmanager
    def ending_at_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM stop the search at its next tick, so that they never cut the tidying up short."""

        def interrupt(_number: int, _frame: object) -> None:
            self._was_interrupted = True

        before = {each: handler for each in ENDING_SIGNALS if (handler := signal.getsignal(each)) != signal.SIG_IGN}
        try:
            for number in before:
                signal.signal(number, interrupt)
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
