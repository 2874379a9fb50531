"""Once a place has all the reports that it will get, a further crash there is counted without starting gdb."""

import msgspec

from segdbg.capture.collect import Capture, timestamp
from segdbg.capture.dying_message import dying_message
from segdbg.capture.environment.process_facts import current_environ
from segdbg.capture.environment.ranks import job_and_rank
from segdbg.capture.landmarks import has_landmarks, landmarks_of
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.launch.reporting.saved_report import count_repeat, saved_at
from segdbg.model.facts import Frame
from segdbg.model.options import REPORTS_PER_PLACE
from segdbg.model.report import Report
from segdbg.render.headline import what_happened

_MOST_KNOWN = 32
_FRAMES_KEPT = 64


def remember(capture: Capture, report: Report, notice: Notice, setup: ReportSetup) -> None:
    with setup.ledger.locked():
        is_full = len(saved_at(notice.place, setup)) >= REPORTS_PER_PLACE
        thread = report.crashed_thread if is_full and capture.target.stop.fatal else None
        if thread and (landmarks := landmarks_of(capture.target, capture.python, thread)):
            bare = [msgspec.structs.replace(each, arguments=None, locals=None) for each in thread.frames[:_FRAMES_KEPT]]
            frames = msgspec.json.encode(bare)
            crash = (landmarks, frames, _words(capture, frames), notice.place, notice.signal, what_happened(report))
            setup.known_crashes.set([crash, *(setup.known_crashes.get() or [])][:_MOST_KNOWN])


def counted_if_known(capture: Capture, setup: ReportSetup) -> Notice | None:
    target, python = capture.target, capture.python
    with setup.ledger.locked():
        for landmarks, frames, words, place, number, what in setup.known_crashes.get():
            is_known = has_landmarks(target, python, landmarks) and _words(capture, frames) == words
            if is_known and len(saved := saved_at(place, setup)) >= REPORTS_PER_PLACE:
                _, rank = job_and_rank(target.environ | current_environ(target))
                count_repeat(saved[0], rank, timestamp(target.stop.time))
                headline = f"{what}, in process {target.stop.pid}"
                return Notice("", headline, place, "", saved[0], number, only_counted=True)
    return None


def _words(capture: Capture, frames: bytes) -> str | None:
    """One call can abort for many reasons, and only the dying words tell them apart."""
    fault = capture.target.stop.fault
    return fault and dying_message(fault, msgspec.json.decode(frames, type=list[Frame]), capture.tail, capture.target)
