"""Runs the programs that prepare a change, such as pip. They are not the job, so they are not isolated."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from segdbg.experiments.budget import Budget
from segdbg.experiments.progress import Display

_NOT_FOR_TOOLS = ("PYTHON", "LD_PRELOAD", "MALLOC_")


class Tools:
    def __init__(self, scratch: str, budget: Budget, display: Display, job_variables: Mapping[str, str]) -> None:
        self.scratch, self.display, self._budget = Path(scratch), display, budget
        self.variables = {name: value for name, value in job_variables.items() if not name.startswith(_NOT_FOR_TOOLS)}

    def call(self, command: Sequence[str], variables: Mapping[str, str]) -> "subprocess.CompletedProcess[str]":
        """Within the budget."""
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, env=variables, cwd=self.scratch, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
        ) as tool:
            try:
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        out, err = (data.decode(errors="replace") for data in tool.communicate(timeout=0.2))
                        return subprocess.CompletedProcess(command, tool.returncode, out, err)
                    self._budget.tick()
            finally:
                tool.kill()
                self._budget.tick()  # Ctrl-C ends the tool too, which is no failure of its own
