"""`--on-report` and `--keep`. One side process does both, in the order of the reports, so the job waits for neither."""

import marshal
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO

from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.linux import forking
from segdbg.linux.readiness import is_ready
from segdbg.linux.signals import unblock_all
from segdbg.model.printable import printable

COMMAND_PATIENCE = 300.0
"""Seconds after which a command is killed, so that the next report gets its turn."""
PATIENCE_AT_END = 10.0
"""Seconds that segdbg waits for the commands once the job has ended. They then go on without it."""
_MOST_OUTPUT = 1 << 16
_PARENT_CHECK = 0.1
_Saved = tuple[str, str]
"""A report's folder and signature."""


class FollowUp:
    def __init__(self, setup: ReportSetup, say: Callable[[str], None]) -> None:
        self._setup, self._say = setup, say
        self._pipes: tuple[int, int] | None = None

    def add(self, notice: Notice) -> None:
        if notice.folder and not notice.only_counted:
            try:
                self._pipes = self._pipes or self._start()
                saved: _Saved = (os.path.abspath(notice.folder), notice.signature)
                os.write(self._pipes[0], marshal.dumps(saved))
            except OSError as error:
                why = "too many are waiting" if isinstance(error, BlockingIOError) else error.strerror
                self._say(f"--on-report and --keep have skipped {printable(notice.folder)}: {why}")

    def finish(self) -> None:
        if self._pipes:
            queue, done = self._pipes
            os.close(queue)
            if not is_ready(done, select.POLLIN, PATIENCE_AT_END):
                self._say("the --on-report command is still running, and is left to finish")

    def _start(self) -> tuple[int, int]:
        def work() -> None:
            os.setsid()  # Ctrl-C is for the job
            forking.close_all_but(2, reader, ended, self._setup.ledger.descriptor)
            with open(reader, "rb") as reports:
                _follow_up(_each_in(reports), self._setup, parent)

        parent = os.getpid()
        (reader, queue), (done, ended) = os.pipe(), os.pipe()
        try:
            forking.fork("report-follow-up", work)
        finally:
            os.close(reader)
            os.close(ended)
        os.set_blocking(queue, False)
        return queue, done


def _each_in(stream: BinaryIO) -> Iterator[_Saved]:
    with suppress(EOFError):
        while True:
            yield marshal.load(stream)


def _follow_up(reports: Iterator[_Saved], setup: ReportSetup, parent: int) -> None:
    kept: list[_Saved] = []
    signatures: set[str] = set()
    for saved in reports:
        folder, signature = saved
        if setup.options.on_report:
            _run(setup.options.on_report, folder, parent, is_first=signature not in signatures)
        signatures.add(signature or folder)  # reports with no signature are not known to be alike
        if setup.options.keep:
            from segdbg.launch.reporting.keeping import thinned_out

            kept = thinned_out([*kept, saved], setup.options.keep, setup.ledger)


def _run(command: str, folder: str, parent: int, *, is_first: bool) -> None:
    """Its output goes through a file, so that it cannot keep segdbg's stderr open once segdbg has gone."""
    import tempfile

    said = b""
    try:
        with tempfile.TemporaryFile() as output:
            # The folder is only in the environment, so nothing of a report is ever read as a command.
            process = subprocess.Popen(
                command,
                shell=True,
                env=os.environ | {"SEGDBG_REPORT": folder, "SEGDBG_FIRST": str(int(is_first))},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=unblock_all,
            )
            problem = _wait_for(process, parent)
            said = os.pread(output.fileno(), _MOST_OUTPUT, 0)
    except OSError as error:
        problem = f"could not be started: {error.strerror}"
    if problem:
        said += f"segdbg: the --on-report command for {printable(folder)} {problem}\n".encode()
    with suppress(OSError):
        os.write(2, said)


def _wait_for(process: "subprocess.Popen[bytes]", parent: int) -> str | None:
    """Returns what went wrong."""
    deadline = time.monotonic() + COMMAND_PATIENCE
    while time.monotonic() < deadline:
        if os.getppid() != parent:
            with open(os.devnull, "wb") as nothing:
                os.dup2(nothing.fileno(), 2)
        with suppress(subprocess.TimeoutExpired):
            return f"ended with status {status}" if (status := process.wait(_PARENT_CHECK)) else None
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return f"was killed after {COMMAND_PATIENCE:g} s"
