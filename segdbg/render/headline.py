"""What happened, and to which process, in one line."""

import re

from segdbg.model.causes import CERTAIN, LIKELY, Cause
from segdbg.model.facts import Process, Signal
from segdbg.model.report import Report
from segdbg.render.lines import WIDTH, clean, columns, counted, cut_end

_TITLES = {cause.id: cause.headline for cause in Cause if cause.headline}
_HANG_TITLES = _TITLES | {Cause.AFTER_FORK.id: "hung after a fork"}
# `uncaught-exception` covers every way in which C++ gives up, and only the message tells whether one was thrown.
_TERMINATIONS = {
    "Terminating app due to|of type NSException": "uncaught Objective-C exception",
    "an instance of '|uncaught (?:exception|foreign)": "uncaught C++ exception",
    "virtual (?:method|function) called": "pure virtual method called",
    "without an active exception": "std::terminate with no exception",
    "exception not rethrown": "a thread was ended inside C++ code",
}
_SIGNALS = {
    "SIGSEGV": "segmentation fault",
    "SIGABRT": "aborted",
    "SIGBUS": "bus error",
    "SIGILL": "illegal instruction",
    "SIGFPE": "arithmetic fault",
    "SIGTRAP": "trap",
    "SIGKILL": "killed",
    "SIGSYS": "forbidden system call",
}
_ACCESSES = {"read": "invalid read at", "write": "invalid write at", "execute": "jump to"}
_KINDS = {"hang": "Timed out", "snapshot": "Snapshot", "killed": "Killed", "crash": "Crash", "log": "Crash"}


def headline(report: Report) -> str:
    """The report's first line, cut to fit the screen. A finding that is only `possible` stays out of it."""
    what = what_happened(report)
    lines = [f"{what}, in {who}" for who in _process_names(report.process)]
    return next((line for line in lines if columns(line) <= WIDTH), cut_end(what, WIDTH))


def what_happened(report: Report) -> str:
    signal = report.signal
    named = signal.name if signal and signal.name else _KINDS.get(report.kind, report.kind)
    if report.process.silent_for is not None:
        named = f"No output for {report.process.silent_for:g} s"
    if sent := report.process.worker_signal:
        # The kernel does not tell who sent a SIGKILL.
        sender = "" if sent == "SIGKILL" else f" from {report.process.supervisor or 'its parent'}"
        named = f"Worker got {sent}{sender}"
    confident = (finding for finding in report.findings if finding.level in (CERTAIN, LIKELY))
    titles = _HANG_TITLES if report.is_of_live_process else _TITLES
    if finding := next((finding for finding in confident if finding.id in titles), None):
        title = _title(finding.id, report.message or "") + ("" if finding.level is CERTAIN else " (likely)")
        if report.memory_error and not signal:  # a checker may let the process live
            return title.capitalize()
    elif signal:
        title = _describe(signal)
    elif report.kind == "snapshot":
        return f"Snapshot of {counted(len(report.threads), 'thread')}"
    else:
        title = ""
    return clean(f"{named}: {title}" if title else named)


def _title(finding_id: str, message: str) -> str:
    by_words = _TERMINATIONS if finding_id == Cause.UNCAUGHT_EXCEPTION.id else {}
    return next((title for words, title in by_words.items() if re.search(words, message)), _HANG_TITLES[finding_id])


def _describe(signal: Signal) -> str:
    if signal.address and signal.access in _ACCESSES:
        return f"{_ACCESSES[signal.access]} {signal.address}"
    title = _SIGNALS.get(signal.name or "", "")
    return f"{title} at {signal.address}" if signal.address and signal.name in ("SIGSEGV", "SIGBUS") else title


def _process_names(process: Process) -> list[str]:
    """Ways to name the process, the longest first."""
    name = f"process {process.pid}" if process.pid else ""
    if process.rank is not None:
        rank = f"rank {process.rank}"
        on_host = f"{rank} on {clean(process.host)}" if process.host else rank
        return [f"{on_host} ({name})" if name else on_host, on_host, rank]
    if name and process.is_child and process.parent_pid:
        return [f"{name} (child of {process.parent_pid})", name]
    return [name] if name else []
