"""What is being tried, and how much of the budget is gone, on stderr."""

import sys

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from segdbg.model.printable import printable

_SECONDS_BETWEEN_LINES = 10


class Display:
    """A bar on a terminal. Anywhere else, a line for each experiment."""

    def __init__(self, budget: float) -> None:
        self._console = Console(file=sys.stderr, markup=False, highlight=False, soft_wrap=True, emoji=False)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
            BarColumn(bar_width=14),
            TextColumn("run {task.fields[runs]} · {task.completed:.0f} of {task.total:g} s"),
            console=self._console,
            auto_refresh=False,  # its thread would not mix with forking
            transient=True,
            expand=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("", total=budget, runs=0)
        self._said_at = 0.0
        self._bar.start()

    def say(self, text: str) -> None:
        self._console.print(f"segdbg: {printable(text)}")

    def begin(self, what: str, *, is_one_of_many: bool = False) -> None:
        task = self._bar.tasks[0]
        is_too_soon = is_one_of_many and task.completed - self._said_at < _SECONDS_BETWEEN_LINES
        if self._bar.disable and printable(what) != task.description and not is_too_soon:
            self._said_at = task.completed
            self.say(f"[{task.completed:.0f} of {task.total:g} s] {what}")
        self._bar.update(self._task, description=printable(what), refresh=True)

    def update(self, seconds: float, runs: int) -> None:
        self._bar.update(self._task, completed=seconds, runs=runs, refresh=True)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
