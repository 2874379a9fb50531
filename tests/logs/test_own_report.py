"""segdbg's text report can be pasted back."""

import pytest

from segdbg.native.symbols.shorten import bare_name
from segdbg.render.text import render_text
from tests.logs.pastes import LOGS, OTHERS, PREFIXES, explain
from tests.render.reports import recorded

NAMES = ["faulthandler", "gdb_threads", "gdb_core", "macos", "omnitrace", "pystack", "ray", "systemd", "torchrun"]


def verdict(report):
    culprit, location = report.culprit, report.python_location
    return (
        (report.signal.name, report.signal.address, report.process.pid, report.process.rank),
        report.message and report.message.split(),
        culprit and (culprit.function and bare_name(culprit.function), culprit.package),
        location and (location.file, location.line, location.function),
        [gap.what for gap in report.gaps if "more crash" in gap.what],
    )


@pytest.mark.parametrize("paste", [str, PREFIXES["quotation"], OTHERS["collapsed"]])
@pytest.mark.parametrize("name", NAMES)
def test_the_short_view_keeps_its_verdict(name, paste):
    report = explain(LOGS[name])
    assert verdict(explain(paste(render_text(report)))) == verdict(report)


@pytest.mark.parametrize("paste", [str, PREFIXES["quotation"]])
@pytest.mark.parametrize("name", NAMES)
def test_a_verdict_that_is_repeated_is_no_second_crash(name, paste):
    text = render_text(explain(LOGS[name]))
    repeated = text + "more output\n" + text[text.index("\nVerdict: ") :]
    assert verdict(explain(paste(repeated))) == verdict(explain(text))


def test_a_crash_straight_after_a_verdict_of_two_lines_is_read():
    hang = "Verdict: Timed out\n  No cause is known: 1 thread waiting for I/O.\n"
    assert explain(f"{hang}Segmentation fault (core dumped)\n").signal.name == "SIGSEGV"


def test_the_last_screen_alone_gives_the_signal_and_the_line_and_no_culprit():
    report = explain("\n".join(render_text(recorded("pytest_rank")).splitlines()[-12:]))
    place = report.python_location
    assert (report.signal.name, report.process.rank, report.culprit) == ("SIGSEGV", 3, None)
    assert (place.file, place.line, place.function) == ("test_x.py", 4, "test_reads")


@pytest.mark.parametrize("name", NAMES)
def test_the_full_view_keeps_every_frame(name):
    def stacks(report):
        return {
            (thread.tid, thread.crashed): [
                (f.kind, f.function, f.file, f.line, f.module, f.offset) for f in thread.frames
            ]
            for thread in report.threads
        }

    report = explain(LOGS[name])
    again = explain(render_text(report, everything=True))
    assert (again.signal, stacks(again), verdict(again)) == (report.signal, stacks(report), verdict(report))
