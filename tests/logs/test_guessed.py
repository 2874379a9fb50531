"""A stack in a format that no table has is read, and said to be a guess."""

import pytest

from segdbg.errors import SegdbgError
from tests.logs.pastes import explain

CALLS = [("geo::Tree::walk(int, char const*)", 19), ("geo::query(long)", 24), ("main", 4)]
LAYOUTS = [
    " {n}# {name} in /opt/geo/libgeo.so",
    "{name} at /app/geo.cpp:{line}",
    "    #0{n} pc 00000000000023d6  /data/lib/libgeo.so ({name}+22)",
    "\t0x7f3a10c413d6 - /opt/geo/libgeo.so : {name}",
    "[{n}] 0x7f3a10c413d6 {name} (/app/geo.cpp:{line})",
    "0{n} geo!{name}+0x16",
    "  at {name} [libgeo.so]",
]


def stack(layout, calls=CALLS):
    return "".join(layout.format(n=n, name=name, line=line) + "\n" for n, (name, line) in enumerate(calls))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("calls", [CALLS, CALLS[::-1]])
def test_layouts_in_either_order(layout, calls):
    report = explain("engine: dying of SIGBUS, sorry\n" + stack(layout, calls))
    assert [frame.function for frame in report.crashed_thread.frames] == [name for name, _ in CALLS]
    assert report.signal.name == "SIGBUS"
    assert "guessed" in report.gaps[0].why
    assert "proof of the signal" in [gap.what for gap in report.gaps]


def test_a_known_stack_is_better():
    known = "#0  0x00007f0000001000 in load () from /l/a.so\n"
    report = explain(f"Program received signal SIGSEGV, Segmentation fault.\n{known}\n{stack(LAYOUTS[1])}")
    assert report.culprit.function == "load"
    assert not any("guessed" in gap.why for gap in report.gaps)


def test_one_of_several_threads_is_not_called_crashed():
    assert explain("== Thread 1 ==\n" + stack(LAYOUTS[1])).crashed_thread is None


def test_a_program_is_not_taken_for_a_function():
    lines = ["0# 0x55e000001004 in server", "1# 0x55e000002004 in server", "2# 0x7f0000003004 in /lib/libc.so.6"]
    culprit = explain("\n".join(["Signal (11) received.", *lines])).culprit
    assert (culprit.function, culprit.module) == (None, "server")


@pytest.mark.parametrize(
    "line", ["(" * 1900 + "::", "a." * 900 + "so", "!" * 1900, "1 " + "a::b<" * 350, "0x12345 " * 200]
)
def test_odd_lines_are_no_frames(line):
    assert explain("Segmentation fault (core dumped)\n" + f"{line} x y\n" * 3).threads == []


def test_an_odd_frame_does_not_cut_off_the_frames_above_it():
    report = explain("walk at /app/geo.cpp:19\nmacro expansion at /app/geo.jl:3\n" + stack(LAYOUTS[1]))
    assert [frame.kind for frame in report.crashed_thread.frames[:3]] == ["native", "gap", "native"]
    assert report.culprit.function == "walk"


def test_a_stack_that_a_python_exception_quotes_is_no_crash():
    with pytest.raises(SegdbgError, match="Python traceback"):
        explain('Traceback (most recent call last):\n  File "a.py", line 1, in f\nGeoError:\n' + stack(LAYOUTS[1]))


@pytest.mark.parametrize(
    "layout",
    [
        "05-14 13:06:07.40{n} 251 251 F DEBUG   :       #0{n} pc 000023d6  /data/libgeo.so ({name}+22)",
        "[{line}ms] [Fatal] [reporter] 00{n}: libgeo.so!{name}+0x16",
        "web-1  | 0x7f3a10c413d6 - /opt/geo/libgeo.so : {name}",
    ],
)
def test_behind_a_prefix(layout):
    calls = [("walk", 19), ("find", 24), ("main", 4)]
    assert [frame.function for frame in explain(stack(layout, calls)).crashed_thread.frames] == ["walk", "find", "main"]


def test_names_on_windows_may_be_the_nearest_export():
    report = explain(stack("geo.pyd :0x00007FFF63EEE850 {name}", [("geo_open", 0), ("PyInit_geo", 0), ("geo_open", 0)]))
    assert report.findings == []
    assert "proof of the names" in [gap.what for gap in report.gaps]


def test_nothing_is_certain_on_a_guessed_stack():
    calls = [("geo::init()", 3), ("PyInit_geo", 9), ("PyImport_ImportModuleLevelObject", 1)]
    report = explain("engine: dying of SIGSEGV\n" + stack(LAYOUTS[0], calls))
    assert [(finding.id, finding.confidence) for finding in report.findings] == [("during-import", "likely")]
