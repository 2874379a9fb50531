import random
import re
import shlex

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from msgspec.structs import replace
from rich.cells import cell_len

from segdbg.model.facts import Frame, Gap, Process, Repeats, Signal, Thread, Wait
from segdbg.model.report import Finding, PythonLocation, Report
from segdbg.render.headline import headline
from segdbg.render.stack.cycles import Cycle, cycles
from segdbg.render.text import render_text
from tests.render.reports import CULPRIT, EVAL, OWN_LINE, PYTHON, SITE, crash, filled, hostile_reports, native, python

LIBC = "/usr/lib/libc.so.6"
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\u2028]")


def on_screen(report):
    text = render_text(report)
    lines = text.splitlines()
    assert len(lines) <= 77
    assert max(map(cell_len, lines)) <= 80
    return text


def stack_of(text):
    return text[text.index("\nThread") :]


def sleeper(tid):
    return Thread(tid=tid, frames=[native("pthread_cond_wait", LIBC), native("pool::work()")], wait=Wait(on="futex"))


@settings(suppress_health_check=list(HealthCheck), max_examples=40, phases=[Phase.generate])
@given(hostile_reports)
def test_any_report_fits_the_screen_and_cannot_drive_the_terminal(report):
    assert not CONTROL.search(on_screen(report))
    assert not CONTROL.search(render_text(report, everything=True))


def test_the_longest_text_in_every_field_fits():
    report = filled(Report, lambda: "long words " * 500)
    on_screen(replace(report, findings=report.findings * 30, gaps=report.gaps * 30, threads=report.threads * 30))


def test_colour_adds_nothing_but_colour():
    report = crash(message="[bold red]x[/] \x1b[31m")
    coloured = render_text(report, colour=True)
    assert "\x1b[1;31mSIGSEGV" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == render_text(report)
    assert r"[bold red]x[/] \x1b[31m" in coloured


def test_without_a_finding_it_names_what_was_running():
    assert "None is known. The code that was running is in mesh 2.1.0." in on_screen(crash())


@pytest.mark.parametrize(
    ("confidence", "title"),
    [("certain", "stack overflow"), ("likely", "stack overflow (likely)"), ("possible", "invalid read at 0x18")],
)
def test_the_headline_is_no_surer_than_the_finding(confidence, title):
    report = crash(findings=[Finding(id="stack-overflow", confidence=confidence, summary="deep")])
    assert headline(report) == f"SIGSEGV: {title}, in process 4121"


def test_rank_host_test_repeats_and_gaps_are_shown():
    text = on_screen(
        crash(
            process=Process(pid=7, rank=0, host="gpu-12", job="991", test="tests/test_a.py::test_b[1]"),
            repeats=Repeats(count=4, ranks=[11, 12, 13, 15]),
            gaps=[Gap(what="Python frames", why="unknown version", remedy="Upgrade segdbg.")],
        )
    )
    for part in ("rank 0 on gpu-12", "991", "test_b[1]", "4 more processes", "11-13, 15", "unknown version", "Upgrade"):
        assert part in text


@pytest.mark.parametrize(
    ("report", "first_line"),
    [
        (Report(kind="killed", signal=Signal(name="SIGKILL"), process=Process(pid=9)), "SIGKILL: killed, in process 9"),
        (Report(kind="log", signal=Signal(name="SIGABRT")), "SIGABRT: aborted"),
        (Report(kind="log"), "Crash"),
        (Report(kind="from-the-future"), "from-the-future"),
    ],
)
def test_a_report_with_few_facts(report, first_line):
    text = on_screen(report)
    assert text.splitlines()[0] == first_line
    assert "None" not in text.replace("None is known", "")


def test_nameless_frames_show_their_module_and_offset_or_their_address():
    module = f"{SITE}/numpy/_multiarray_umath.cpython-311-x86_64-linux-gnu.so"
    frames = [native(None, module, 0x1F2A40), Frame(kind="native", pc="0x4141"), Frame(kind="gap", note="smashed")]
    text = on_screen(crash(frames))
    for part in ("_multiarray_umath.cpython-311-x86_64-linux-gnu.so+0x1f2a40", "0x4141", "… smashed"):
        assert part in text


def test_the_interpreter_shows_only_where_it_was_running():
    frames = [native("PyErr_Format", PYTHON), native("PyLong_AsLong", PYTHON), CULPRIT, native("type_call", PYTHON)]
    report = crash([*frames, OWN_LINE, EVAL, native("__libc_start_main", LIBC), native("_start", PYTHON)])
    assert re.findall(r"^  (?:C|C\+\+|Py) +(\S+)", on_screen(report), re.MULTILINE) == [
        *("PyErr_Format", "PyLong_AsLong", "mesh::Grid::refine(int)", "step")
    ]
    assert "type_call" in render_text(report, everything=True)


def test_recursion_through_several_frames_is_shown_once():
    turn = [native("visit(Node*)"), native("accept(Node*)", offset=2), python("walk", line=3), EVAL]
    stack = stack_of(on_screen(crash([CULPRIT, *turn * 25_000, OWN_LINE])))
    assert stack.count("visit(Node*)") == 1
    assert "the 3 frames above repeat 24,999 more times" in stack
    assert "grid.refine(depth)" in stack


def test_a_frame_may_come_twice_in_a_turn():
    assert list(cycles("x" + "abac" * 5 + "y")) == [Cycle(start=1, period=4, turns=5)]


@pytest.mark.parametrize("seed", range(20))
def test_the_culprit_and_the_own_line_are_never_folded_away(seed):
    choose = random.Random(seed)
    kinds = [
        lambda n: native(f"f{n}()", f"/lib/lib{n % (seed + 1)}.so", n),
        lambda n: python(f"g{n}", line=100 + n, source="call()"),
    ]
    frames = [choose.choice(kinds[: 1 + seed % 2])(choose.randrange(2 + seed**2)) for _ in range(600)]
    for frame in (CULPRIT, OWN_LINE):
        frames.insert(choose.randrange(600), frame)
    stack = stack_of(on_screen(crash(frames)))
    assert "mesh::Grid::refine(int)" in stack
    assert "grid.refine(depth)" in stack


def test_long_templates_are_folded_but_whole_with_all():
    name = f"void at::kernel<{'std::vector<int>, ' * 30}int>(at::Tensor const&, at::Tensor const&)"
    report = crash([native(name), OWN_LINE])
    assert "at::kernel<…>(…)" in on_screen(report)
    assert name in render_text(report, everything=True)


def test_a_crash_on_a_worker_shows_the_python_thread_and_counts_the_idle():
    waiting = Thread(tid=4100, frames=[native("pthread_join", LIBC), OWN_LINE], wait=Wait(on="thread", owner=4121))
    location = PythonLocation(file=OWN_LINE.file, line=16, function="step", tid=4100)
    text = on_screen(crash([CULPRIT], [*map(sleeper, range(1, 31)), waiting], python_location=location))
    assert "Thread 4100 (waits for thread 4121 to end)" in text
    assert "grid.refine(depth)" in text
    assert "\n30 other threads, all idle: segdbg show --all\n" in text


def test_a_hang_shows_the_gil_the_waits_and_like_threads_once():
    holder = Thread(tid=2, gil="held", wait=Wait(on="mutex", owner=3), frames=[CULPRIT, python("a")])
    owner = Thread(tid=3, gil="waiting", wait=Wait(on="gil", owner=2), frames=[python("b", line=2)])
    pool = [Thread(tid=tid, gil="released", wait=Wait(on="sleep"), frames=[python("nap")]) for tid in range(10, 210)]
    text = on_screen(Report(kind="hang", threads=[*pool, owner, holder]))
    assert re.findall(r"^(?:Thread|\d+ threads).*\)", text, re.MULTILINE) == [
        "Thread 2 (holds the GIL, waits for a mutex held by 3)",
        "Thread 3 (waits for the GIL held by 2)",
        "200 threads with the same stack: 10, 11, … (sleeps)",
    ]
    assert text.count("nap") == 1
    assert "crash" not in text.lower()


def test_locals_are_shown_under_the_own_line():
    frame = replace(OWN_LINE, locals={f"v{number}": str(number) for number in range(50)})
    assert "v0 = 0" in on_screen(crash([frame]))
    assert "v49 = 49" in render_text(crash([frame]), everything=True)


@pytest.mark.parametrize(
    "arguments", ["", " --option 'a value'" * 12, f" {'/long' * 40} -v", f" '{'/my long' * 20}' -v ''"]
)
def test_a_command_in_advice_can_be_copied(arguments):
    command = "PYTHONMALLOC=malloc valgrind python 'my  job.py'" + arguments
    advice = f"Find the first bad write by running `{command}`, then report it."
    text = on_screen(crash(findings=[Finding(id="x", confidence="likely", summary="s", advice=advice)]))
    shown = text[text.index("PYTHONMALLOC") : text.index("then report")].rstrip("`, \n")
    assert shlex.split(shown.replace("\\\n", "")) == shlex.split(command)


def test_a_name_that_could_not_be_decoded_keeps_its_start():
    mangled = "_ZNSt17_Function_handlerIFN3ray6StatusE" + "S1D_OS1E_" * 60
    assert "_ZNSt17_Function_handlerIFN3ray6Status" in on_screen(crash([native(mangled, symbol=mangled)]))


def test_numbas_code_is_not_called_cpp():
    symbol = "_ZN8__main__4pickB2v2B8c8tJTIeFEx"
    frame = Frame(kind="native", function="__main__::pick[abi:v2][abi:c8tJTIeF](long long)", symbol=symbol)
    assert "JIT  __main__::pick" in on_screen(crash([frame]))


def test_a_notebooks_cell_is_not_shown_as_a_file():
    frame = replace(OWN_LINE, file="/tmp/ipykernel_33/2182899463.py", line=3)
    assert "<cell 2182899463>:3" in on_screen(crash([frame]))


def test_a_finding_from_a_newer_segdbg_is_shown():
    unknown = Finding(id="from-the-future", confidence="proven", summary="something new")
    report = crash(findings=[unknown, Finding(id="also-new", confidence="certain", summary="something else")])
    assert "proven: something new" in render_text(report)
    assert headline(report) == headline(crash(findings=[]))
