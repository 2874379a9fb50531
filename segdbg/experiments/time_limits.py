"""How long a trial may run. A cured job runs on past its crash, so that is generous until one has been seen to."""

from segdbg.experiments.trial import Run, Trial

_FACTOR, _MARGIN = 5, 15.0
_KNOWN_FACTOR, _KNOWN_MARGIN = 4, 5.0
_COMPILING = 10.0
"""Seconds that the first import of another release may add."""
_SLOWDOWN = 4
"""What the guard, the probe or a provocation may add."""
_TO_END_AFTER_A_CRASH = 5.0
_TO_READ_STACKS = 30.0
_RUNS_TO_CONFIRM = 12
"""A cure's runs for a job that always crashes, with some room for the unchanged job's."""


class TimeLimits:
    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout
        self._unchanged: list[float] = []
        self._slowest_good = self._longer = 0.0
        self.after_a_crash = _TO_END_AFTER_A_CRASH

    def of(self, trial: Trial) -> float:
        own = trial.usual_seconds
        usual = self._usual(trial.is_for_a_crash) if own is None else _KNOWN_FACTOR * own + _KNOWN_MARGIN
        seconds, timeout = _for(trial, usual), self.timeout_of(trial)
        return max(seconds, timeout + _TO_READ_STACKS) if timeout and not trial.is_for_a_crash else seconds

    def timeout_of(self, trial: Trial) -> float | None:
        """`--timeout`, which is about the job as the user runs it."""
        return self._timeout and _for(trial, self._timeout)

    def note(self, trial: Trial, run: Run) -> None:
        if run.status == 0 and not (run.has_crashed or _is_slowed(trial)):
            self._slowest_good = max(self._slowest_good, run.seconds)

    def note_unchanged(self, trial: Trial, run: Run) -> None:
        if (run.status is not None or run.has_crashed) and not _is_slowed(trial):
            self._unchanged.append(run.seconds)
        if run.status is None and run.has_crashed:
            self.after_a_crash = 0

    def allow_longer(self, seconds_left: float) -> bool:
        """As long as the budget could confirm, for a job that crashes early. Returns whether that is any longer."""
        before = self._usual()
        self._longer = self._longer or seconds_left / _RUNS_TO_CONFIRM
        return self._usual() > before

    def _usual(self, is_for_a_crash: bool = False) -> float:
        slowest = max(self._unchanged[1:] or self._unchanged, default=float("inf"))  # the first is slowed by gdb
        if is_for_a_crash:
            return _KNOWN_FACTOR * slowest + _KNOWN_MARGIN
        if self._slowest_good:
            return _KNOWN_FACTOR * max(slowest, self._slowest_good) + _KNOWN_MARGIN
        return max(_FACTOR * slowest + _MARGIN, self._longer)


def _for(trial: Trial, seconds: float) -> float:
    return seconds * (_SLOWDOWN if _is_slowed(trial) else 1) + (_COMPILING if trial.has_new_packages else 0)


def _is_slowed(trial: Trial) -> bool:
    return bool(trial.guard or trial.probe or trial.provocation)
