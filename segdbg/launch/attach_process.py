"""`segdbg attach`: a snapshot of a running process, or a wait for its crash."""

import os
import sys
from contextlib import closing

from segdbg.capture.gdb.locate import gdb_or_why_not
from segdbg.errors import SegdbgError, TracingRefused
from segdbg.launch.job.forwarding import SignalQueue
from segdbg.launch.job.output import JobOutput
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.snapshot_request import ask_running_segdbg
from segdbg.launch.supervision import FirstProcess
from segdbg.launch.watch.seize import check_tracing, has_gone, seize_descendants, seize_process
from segdbg.launch.watch.tracer import Tracer
from segdbg.launch.watch.watch_launcher import WatchLauncher
from segdbg.linux import permission, proc, seizing
from segdbg.linux.cgroup import OomCounter
from segdbg.model.options import ReportOptions
from segdbg.model.printable import printable
from segdbg.model.stop import Reason
from segdbg.native.arch import machines


def attach(pid: int, options: ReportOptions, *, wait: bool, children: bool) -> None:
    if not machines.is_this_one_supported():
        raise SegdbgError(f"attach works on {machines.SUPPORTED_NAMES} only", "Start the job with `segdbg run`.")
    permission.require_own_proc()
    _check_process(pid)
    output = JobOutput()
    setup = ReportSetup(options, gdb_or_why_not(options.gdb))
    reporter = Reporter(setup, output, sys.stdout)
    reporter.first_pid = pid
    reports, remarks = Announcer(output, sys.stdout, setup), Announcer(output, sys.stderr)
    try:
        (_wait_for_crash if wait else _snapshot)(pid, reporter, reports, remarks, children)
    finally:
        remarks.finish(patience=None)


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
    answered = ask_running_segdbg(pid, reporter.options, children=children)
    for report in answered:
        reports.announce(reporter.save(report))
    if answered and reporter.options.save_core:
        remarks.say("no core was saved: the snapshot was taken by the segdbg that runs the job")
    if not answered:
        _take_snapshots(pid, reporter, reports, remarks, children)
    reports.announce_stacks(reporter.compare)
    reports.finish(patience=None)


def _check_tracing_for(pid: int) -> None:
    try:
        check_tracing()
    except TracingRefused:
        # That tries a child. Yama's remedy for a child would not be enough for another process.
        if permission.yama_scope() > 1:
            raise permission.refusal(pid, is_child=False) from None
        raise


def _take_snapshots(pid: int, reporter: Reporter, reports: Announcer, remarks: Announcer, children: bool) -> None:
    def skipped(each: int, error: SegdbgError) -> None:
        if each == pid:
            raise error
        remarks.say(f"skipped: {printable(error.cause)}")

    _check_tracing_for(pid)
    descendants = [child for child in proc.descendants(pid) if child != os.getpid()] if children else []
    for notice in reporter.report_running([pid, *descendants], Reason.SNAPSHOT, skipped):
        reports.announce(notice)


def _wait_for_crash(pid: int, reporter: Reporter, reports: Announcer, remarks: Announcer, children: bool) -> None:
    _check_tracing_for(pid)
    with closing(SignalQueue()) as signals:
        options = seizing.FOLLOW_TREE if children else seizing.FOLLOW_PROCESS
        watch = WatchLauncher(reporter, reports, signals, Tracer(options))
        seize_process(pid, options)
        try:
            environ = proc.as_variables(proc.strings(pid, "environ"))
            watch.follow(FirstProcess(pid, proc.arguments(pid), environ, OomCounter(pid), False))
        except OSError:
            raise has_gone(pid) from None
        for refusal in seize_descendants(pid, options) if children else []:
            remarks.say(f"skipped: {printable(refusal.cause)}")
        for each in proc.traced_by(os.getpid()):
            watch.tracer.leaks.adopt(each)
        remarks.say(f"waiting for process {pid} to crash or exit. Ctrl-C leaves it running.")

        def is_over() -> bool:
            has_died_unseen = watch.crash_signal is not None and not proc.has_running_thread(pid)
            return watch.is_done or (watch.is_idle and (signals.was_told_to_end or has_died_unseen))

        with closing(watch):
            watch.run_until(is_over)
    reports.finish(patience=None)
    if proc.has_running_thread(pid):
        remarks.say(f"process {pid} is left running")
    elif watch.crash_signal is None:
        remarks.say(f"process {pid} ended with status {watch.status}, and did not crash")
