"""The process that the handler starts at a crash after `segdbg.enable()`. The handler's line is its stdin."""

import os
import signal
import socket
import sys
from contextlib import closing, suppress
from pathlib import Path

from segdbg import __version__, debug_log
from segdbg.capture.gdb.locate import find_gdb
from segdbg.errors import GdbError, SegdbgError
from segdbg.launch.crash_policy import CrashPolicy
from segdbg.launch.job.output import JobOutput
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.bare_notice import bare_notice
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.reporting.workers import PATIENCE
from segdbg.launch.untraced.handover import Handover
from segdbg.launch.untraced.last_crash import mark_untold
from segdbg.linux.process_memory import ProcessMemory
from segdbg.linux.shared_value import ValueInFile
from segdbg.linux.signals import unblock_all
from segdbg.model.options import ReportOptions
from segdbg.model.stop import Stop
from segdbg.storage.destination import private_name

_OUTPUT_PATIENCE = 1.0
"""Seconds. The reader of stderr may be a thread of the crashed process, as in a notebook's kernel."""


def main(out: str, first_pid: str, family: str, ray_job: str) -> None:
    """`first_pid` called enable(), and `family` is the same for all of its forks and workers."""
    debug_log.start(__version__)
    # The crashed process waits for this one, which has the handler's blocked signals and the job's ignored ones.
    for number in (signal.SIGALRM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    unblock_all()
    signal.alarm(int(PATIENCE))
    announcer = Announcer(JobOutput(), sys.stderr)
    with suppress(ConnectionError), closing(Handover(socket.socket(fileno=0))) as handover:
        handover.take(None)
        held = handover.held(CrashPolicy())
        is_alone = bool(held and held[0].pid == int(first_pid) and not ray_job)
        if held and (notice := _report(*held, Path(out), int(first_pid), None if is_alone else family)):
            if ray_job and (line := _sent_to_driver(notice, ray_job)):
                announcer.say(line)
            elif notice.only_counted:
                announcer.say(f"again, and only counted: {notice.in_brief}")
            else:
                if notice.folder and not ray_job:
                    mark_untold(Path(notice.folder))
                announcer.announce(notice)
        announcer.finish(_OUTPUT_PATIENCE)
    os._exit(0)


def _report(stop: Stop, memory: ProcessMemory, out: Path, first_pid: int, family: str | None) -> Notice | None:
    try:
        setup = _setup_for(out)
        if family:
            with suppress(OSError):
                setup.ledger = ValueInFile(setup.out / f".forks-{family}")
        reporter = Reporter(setup, JobOutput(), sys.stderr)
        reporter.first_pid = first_pid
        return reporter.report_held(stop, memory)
    except Exception:
        debug_log.note_failure("the capture")
        return bare_notice(stop)


def _sent_to_driver(notice: Notice, ray_job: str) -> str | None:
    with debug_log.sparing("sending the report to Ray's driver"):
        from segdbg.launch.untraced.ray_store import send_to_driver

        return send_to_driver(notice, ray_job)
    return None


def _setup_for(out: Path) -> ReportSetup:
    try:
        gdb: str | GdbError = find_gdb(None)
    except GdbError as error:
        gdb = error
    try:
        return ReportSetup(ReportOptions(out), gdb)
    except SegdbgError:  # the job has changed its user since, or the disk is full
        setup = ReportSetup(ReportOptions(), gdb)
        setup.out_name = private_name()
        return setup
