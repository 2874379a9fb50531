"""A stack in a format that no table has is read, and said to be a guess."""

import pytest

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


@pytest.mark.parametrize("line", ["(" * 1900 + "::", "a." * 900 + "so", "1 " + "a::b<" * 350, "0x12345 " * 200])
def test_odd_lines_are_no_frames(line):
    assert explain("Segmentation fault (core dumped)\n" + f"{line} x y\n" * 3).threads == []
