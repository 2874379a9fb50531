"""`segdbg attach`: a snapshot of a running process, or a wait for its crash."""

import os
import signal
import sys
from contextlib import closing

from segdbg.capture.gdb.locate import find_gdb
from segdbg.errors import SegdbgError, TracingRefused
from segdbg.launch.job.forwarding import SignalQueue
from segdbg.launch.job.output import JobOutput
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.watch.seize import has_gone, seize_descendants, seize_process
from segdbg.launch.watch.supervision import Supervisor
from segdbg.linux import permission, proc
from segdbg.linux.oom import OomCounter
from segdbg.linux.signals import ENDING_SIGNALS
from segdbg.model.options import ReportOptions
from segdbg.model.printable import printable
from segdbg.native.arch import cpus

_STDOUT = 1


def attach(pid: int, options: ReportOptions, *, wait: bool, children: bool) -> None:
    if not cpus.of_kernel().is_supported:
        raise SegdbgError(f"attach works on {cpus.SUPPORTED_NAMES} only", "Start the job with `segdbg run` instead.")
    permission.require_own_proc()
    _check_process(pid)
    output = JobOutput(is_shared_with_job=False)
    reporter = Reporter(options, find_gdb(options.gdb), output, sys.stdout)
    reporter.first_pid = pid
    reports, remarks = Announcer(output, _STDOUT), Announcer(output)
    (_wait_for_crash if wait else _snapshot)(pid, reporter, reports, remarks, children)


def _check_process(pid: int) -> None:
    try:
        state = proc.status(pid)
    except OSError:
        remedy = "Look its id up with `pgrep -af python`. From outside a container, use the id that the host shows."
        raise SegdbgError(f"there is no process {pid}", remedy) from None
    if int(state["Tgid"]) != pid:
        raise SegdbgError(f"{pid} is a thread of process {state['Tgid']}", f"Run: segdbg attach {state['Tgid']}")
    if not proc.has_running_thread(pid):
        raise SegdbgError(
            f"process {pid} is a zombie: it has exited, and its parent ({state['PPid']}) has not collected it",
            "Nothing is left of it to read. Start it with `segdbg run` next time.",
        )


def _snapshot(pid: int, reporter: Reporter, reports: Announcer, remarks: Announcer, children: bool) -> None:
    descendants = [child for child in proc.descendants(pid) if child != os.getpid()] if children else []
    for each in [pid, *descendants]:
        try:
            if notice := reporter.report_running(each, "snapshot"):
                reports.announce(notice)
        except SegdbgError as error:
            if each == pid:
                raise
            remarks.say(f"skipped: {printable(error.cause)}")
    reports.announce_stacks()


def _wait_for_crash(pid: int, reporter: Reporter, reports: Announcer, remarks: Announcer, children: bool) -> None:
    endings: list[int] = []

    def on_signal(info: signal.struct_siginfo) -> None:
        if info.si_signo in ENDING_SIGNALS:
            endings.append(info.si_signo)

    with closing(SignalQueue()) as signals:
        supervisor = Supervisor(reporter, reports, signals, on_signal, children=children)
        seize_process(pid, supervisor.tracer.options)
        try:
            environ = proc.as_variables(proc.strings(pid, "environ"))
            supervisor.follow(pid, proc.arguments(pid), environ, OomCounter(pid))
        except OSError:
            raise has_gone(pid) from None
        refusals: list[TracingRefused] = seize_descendants(pid, supervisor.tracer.options) if children else []
        for refusal in refusals:
            remarks.say(f"skipped: {printable(refusal.cause)}")
        remarks.say(f"waiting for process {pid} to crash or exit. Ctrl-C leaves it running.")

        def is_over() -> bool:
            has_died_unseen = reports.first_crash is not None and not proc.has_running_thread(pid)
            return supervisor.is_done or (supervisor.is_idle and (bool(endings) or has_died_unseen))

        supervisor.run_until(is_over)
    reports.sum_up()
    if proc.has_running_thread(pid):
        remarks.say(f"process {pid} is left running")
    elif reports.first_crash is None:
        remarks.say(f"process {pid} ended with status {supervisor.status}, and did not crash")
