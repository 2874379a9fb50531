"""Once a place has all the reports that it will get, a further crash there is counted without starting gdb."""

from segdbg.capture.collect import Capture
from segdbg.capture.environment.ranks import job_and_rank
from segdbg.capture.landmarks import has_landmarks, landmarks_of
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.launch.reporting.saved_report import count_repeat, saved_at
from segdbg.model.options import REPORTS_PER_PLACE
from segdbg.model.report import Report
from segdbg.render.headline import what_happened

_MOST_KNOWN = 32


def remember(capture: Capture, report: Report, notice: Notice, setup: ReportSetup) -> None:
    with setup.ledger.locked():
        is_full = len(saved_at(notice.place, setup)) >= REPORTS_PER_PLACE
        thread = report.crashed_thread if is_full and capture.target.stop.fatal else None
        if thread and (landmarks := landmarks_of(capture.target, capture.python, thread)):
            crash = (landmarks, notice.place, notice.signal, what_happened(report))
            setup.known_crashes.set([crash, *(setup.known_crashes.get() or [])][:_MOST_KNOWN])


def counted_if_known(capture: Capture, setup: ReportSetup) -> Notice | None:
    target, python = capture.target, capture.python
    with setup.ledger.locked():
        for landmarks, place, number, what in setup.known_crashes.get():
            if has_landmarks(target, python, landmarks) and len(saved := saved_at(place, setup)) >= REPORTS_PER_PLACE:
                count_repeat(saved[0], job_and_rank(target.environ)[1])
                headline = f"{what}, in process {target.stop.pid}"
                return Notice("", headline, place, "", saved[0], number, only_counted=True)
    return None
