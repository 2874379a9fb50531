"""What the user sees of a job's crashes: the first in full, the rest in a line or a count, and a verdict last."""

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from segdbg.launch.job.output import JobOutput
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.printer import Printer
from segdbg.model.light_typing import TYPE_CHECKING, TextIO
from segdbg.model.options import REPORTS_PER_PLACE
from segdbg.model.printable import printable

if TYPE_CHECKING:
    from segdbg.launch.reporting.follow_up import FollowUp
    from segdbg.launch.reporting.report_setup import ReportSetup

_STDERR = 2
_CLEAR_LINE = "\r\x1b[K"
_PLACES_NAMED = 10
_STACKS_IN_FULL = 3
_LINES_AT_ONCE, _SECONDS_PER_LINE = 10, 5.0
"""The limit on lines for further crashes."""


class Announcer:
    """Only `finish` ever waits for the stream. With `setup`, each report is followed up as its options ask."""

    def __init__(self, output: JobOutput, stream: TextIO | None, setup: "ReportSetup | None" = None) -> None:
        self._follow_up: FollowUp | None = None
        if setup and (setup.options.on_report or setup.options.keep):
            from segdbg.launch.reporting import follow_up

            self._follow_up = follow_up.FollowUp(setup, self.say)
        self._lines_used_until, self._without_a_line = float("-inf"), 0
        self._output, self.stream = output, stream
        self._descriptor = stream.fileno() if stream else os.open(os.devnull, os.O_WRONLY)
        self._printer = Printer(self._descriptor)
        self._crashes: Counter[str] = Counter()
        self._only_counted: Counter[str] = Counter()
        self._stacks: list[Notice] = []
        self._unsaved = 0
        self._status_shown = False
        self._first_printed_at = 0, 0
        """How far the job's output and segdbg's own had come."""
        self._first_crash: Notice | None = None
        self._first_hang: Notice | None = None
        self._stuck_workers = 0

    def announce(self, notice: Notice) -> None:
        if notice.signal is None and not notice.is_stuck_worker:
            self._stacks.append(notice)
            return
        self._crashes[notice.place] += 1
        self._only_counted[notice.place] += notice.only_counted
        self._unsaved += not notice.folder
        self._stuck_workers += notice.is_stuck_worker
        # A service's first crash is told in full even if a worker was stuck before it.
        if self._first_crash is None or (self._first_crash.is_stuck_worker and not notice.is_stuck_worker):
            self._first_crash = notice
            self._print_in_full(notice)
            self._printer.then(self._note_position)
        elif not notice.folder:
            self._tell_unsaved(notice)
        elif self._crashes[notice.place] == 1 and len(self._crashes) <= _PLACES_NAMED:
            self.say(f"then {notice.in_brief}")
        else:
            self._tell_in_a_line(notice)
        if notice.only_counted and self._only_counted[notice.place] == 1:
            what = "hang" if notice.is_stuck_worker else "crash"
            self.say(f"{REPORTS_PER_PLACE} reports are saved of this {what}; the rest will only be counted")
        if self._follow_up:
            self._follow_up.add(notice)

    def announce_stacks(self, compare: Callable[[list[Notice]], list[Notice]], *, goes_on: bool = False) -> None:
        """Print the snapshots that have been collected, in `compare`'s order. Idle launchers get only a line.

        The first one's verdict is kept for the very end, unless the job `goes_on` and may yet end well.
        """
        collected, self._stacks = self._stacks, []
        stacks = compare(collected)
        alike = Counter(notice.place for notice in stacks)
        firsts = {notice.place: notice for notice in reversed(stacks)}
        distinct = [firsts[place] for place in alike]
        telling = [notice for notice in distinct if notice.is_python][:_STACKS_IN_FULL] or distinct[:1]
        for notice in telling:
            self._print_in_full(notice._replace(closing=""))
            if alike[notice.place] > 1:
                self.say(f"{alike[notice.place] - 1} more like it")
        for notice in [notice for notice in distinct if notice not in telling][:_PLACES_NAMED]:
            self.say(f"also {notice.in_brief}")
        if len(stacks) > 1:
            self.say(f"{len(stacks)} processes were reported: `segdbg list` shows them")
        if telling and not telling[0].is_told_elsewhere:
            if goes_on:
                self._write(telling[0].closing)
            else:
                self._first_hang = telling[0]
        if self._follow_up:  # only now, since comparing may have changed the reports
            for notice in stacks:
                self._follow_up.add(notice)

    def finish(self, patience: float | None) -> None:
        """Wait for the job's last output, and sum up. Give up after `patience` seconds if nobody takes it."""
        self.clear_status()
        if self._follow_up:
            self._follow_up.finish()
        self._printer.then(lambda: self._output.flush(timeout=None))
        self._printer.then(self._sum_up)
        self._printer.finish(patience)

    def _sum_up(self) -> None:
        """End with the first crash, since later output may have pushed its report off the screen.

        It comes before a hang, which is often only the other processes waiting for the crashed one.
        """
        first, total = self._first_crash, self._crashes.total()
        if first is None:
            self._printer.write_now(self._first_hang.closing if self._first_hang else "")
        elif total > 1:
            self._printer.write_now(f"segdbg: {self._count()}:\n  {first.in_brief}\n{first.closing}")
        elif self._position != self._first_printed_at and not first.is_told_elsewhere:
            self._printer.write_now(f"segdbg: {first.in_brief}\n{first.closing}")

    def _count(self) -> str:
        stuck, crashed = self._stuck_workers, self._crashes.total() - self._stuck_workers
        events = [f"{crashed} process{'es' if crashed > 1 else ''} crashed"] if crashed else []
        events += [f"{stuck} worker{'s' if stuck > 1 else ''} got a supervisor's signal"] if stuck else []
        alike = "alike" if len(self._crashes) == 1 else f"at {len(self._crashes)} places"
        counted = f"; {self._only_counted.total()} were only counted" if self._only_counted.total() else ""
        counted += f"; {self._unsaved} could not be saved" if self._unsaved else ""
        return f"{' and '.join(events)} {alike}{counted}. The first{' crash' if stuck and crashed else ''}"

    @property
    def bytes_printed(self) -> int:
        return self._printer.bytes_begun

    def say(self, text: str) -> None:
        self._write(f"segdbg: {text}\n")

    def show_status(self, text: str) -> None:
        with suppress(OSError):
            is_foreground = os.tcgetpgrp(self._descriptor) == os.getpgrp()
            if is_foreground and not self._status_shown and os.environ.get("TERM") != "dumb":
                # A full row of spaces moves to a new line only if this one is not empty. That keeps a progress bar.
                fresh_line = " " * os.get_terminal_size(self._descriptor).columns + "\r"
                self._write(f"{fresh_line}segdbg: {text}…")
                self._status_shown = True

    def clear_status(self) -> None:
        if self._status_shown:
            self._write("")

    def _note_position(self) -> None:
        self._first_printed_at = self._position

    @property
    def _position(self) -> tuple[int, int]:
        return self._output.position, self.bytes_printed

    def _tell_in_a_line(self, notice: Notice) -> None:
        """A service that crashes in a loop must not flood its log."""
        now = time.monotonic()
        used_until = max(self._lines_used_until, now) + _SECONDS_PER_LINE
        if used_until > now + _LINES_AT_ONCE * _SECONDS_PER_LINE:
            self._without_a_line += 1
            return
        skipped = f", after {self._without_a_line} more that got no line" if self._without_a_line else ""
        self._lines_used_until, self._without_a_line = used_until, 0
        word = "again" if self._crashes[notice.place] > 1 else "then"
        self.say(f"{word} {printable(notice.headline)}{skipped}")

    def _tell_unsaved(self, notice: Notice) -> None:
        """The screen is all that is left of this crash, so each new place is printed in full."""
        if self._crashes[notice.place] == 1:
            self._print_in_full(notice)
        elif self._unsaved <= _PLACES_NAMED:
            self.say(f"not saved either, and like an earlier one: {printable(notice.headline)}")

    def _print_in_full(self, notice: Notice) -> None:
        if notice.is_told_elsewhere:
            self._write(notice.text)
        elif notice.text:
            self._write(("\n" if self._descriptor == _STDERR else "") + notice.in_full)

    def _write(self, text: str) -> None:
        self._printer.then(self._output.flush)
        self._printer.write((_CLEAR_LINE if self._status_shown else "") + text)
        self._status_shown = False
