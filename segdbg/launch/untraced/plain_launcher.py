"""The job as a plain child. This alone is the last resort of --best-effort, and sees only how the job ends."""

import os
from contextlib import suppress

from segdbg.launch.job.job_control import mirror_stop
from segdbg.launch.supervision import Supervisor


class PlainLauncher(Supervisor):
    _stopped_by: int | None = None

    def close(self) -> None:
        """The remaining processes were never held."""

    def _work(self) -> float:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = child
                if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                    self._note_exit(pid, os.waitstatus_to_exitcode(status))
                elif pid == self.first.pid:
                    self._stopped_by = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else None
        output = self._reporter.output
        if self._is_running_own_job and mirror_stop(self.first.pid, self._stopped_by, self._signals, output):
            self._stopped_by = None
        return float("inf")
