"""Runs trials side by side for a search that asks for them one by one.

The search says which trials it expects to need. They are started early, and handed over in the order of their starts,
so that no quick crash overtakes a slow good run.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice, repeat

from segdbg.errors import SegdbgError
from segdbg.experiments.budget import Stopped
from segdbg.experiments.trial import Handle, Limits, Run, Runner, Trial

_AHEAD = 8
"""For each trial at once, how many may be run before the search has asked for them."""


@dataclass(eq=False)
class _Started:
    trial: Trial
    handle: Handle
    result: Run | SegdbgError | None = None


class Pool:
    def __init__(self, runner: Runner, limits_of: Callable[[Trial], Limits], tick: Callable[[], None]) -> None:
        self._runner, self._limits_of, self._tick = runner, limits_of, tick
        self._started: list[_Started] = []
        self._expected: list[list[Trial]] = []
        self.filler: Trial | None = None
        """It runs in each place that would be free, so that every trial meets the same load."""

    @contextmanager
    def expecting(self, trials: Sequence[Trial]) -> Iterator[None]:
        """These come before any that were expected already."""
        self._expected.insert(0, list(trials))
        try:
            yield
        finally:
            del self._expected[0]

    def run(self, trial: Trial) -> Run:
        self._tick()
        for expected in self._expected:
            with suppress(ValueError):
                expected.remove(trial)
        at_once = self._limits_of(trial).at_once
        waiting = self._keep_only([trial, *chain(*self._expected)] if at_once > 1 else [trial], at_once)
        if not any(each.trial == trial for each in self._started):
            for latest in self._running[at_once - 1 :]:
                self._drop(latest)
                waiting.append(latest.trial)
            self._start(waiting.pop(0))
        wanted = next(each for each in self._started if each.trial == trial)
        try:
            while wanted.result is None:
                self._fill(waiting, at_once)
                ended = self._runner.ended([each.handle for each in self._running])
                for each in self._running:
                    if each.handle in ended:
                        _finish(each)
                if wanted.result is None:
                    self._tick()
        except Stopped as stop:
            _finish(wanted)
            stop.run = wanted.result if isinstance(wanted.result, Run) else None
            raise
        finally:
            self._started.remove(wanted)
        if isinstance(wanted.result, SegdbgError):
            raise wanted.result
        return wanted.result

    def clear(self) -> None:
        """For when what was started early no longer holds."""
        for each in list(self._started):
            self._drop(each)

    @property
    def _running(self) -> list[_Started]:
        return [each for each in self._started if each.result is None]

    def _keep_only(self, wanted: list[Trial], at_once: int) -> list[Trial]:
        """Returns those that are to be started, in their order."""
        spare, waiting = list(self._started), []
        for index, trial in enumerate(wanted):
            if started := next((each for each in spare if each.trial == trial), None):
                spare.remove(started)
            elif index < _AHEAD * at_once:
                waiting.append(trial)
        for each in spare:
            if each.result is not None or each.trial != self.filler or at_once == 1:
                self._drop(each)
        return waiting

    def _fill(self, waiting: list[Trial], at_once: int) -> None:
        free = max(at_once - len(self._running), 0)
        chosen = list(islice(chain(waiting, repeat(self.filler, free) if self.filler else ()), free))
        del waiting[:free]
        for trial in chosen:
            with suppress(SegdbgError):  # it is raised again when the search asks for that trial
                self._start(trial)

    def _start(self, trial: Trial) -> None:
        self._started.append(_Started(trial, self._runner.start(trial, self._limits_of(trial))))

    def _drop(self, started: _Started) -> None:
        _finish(started)
        self._started.remove(started)


def _finish(started: _Started) -> None:
    if started.result is None:
        try:
            started.result = started.handle.end()
        except SegdbgError as error:
            started.result = error
