"""How a log was pasted does not change what it says, and no text raises."""

import contextlib
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segdbg.analysis.conclude import analyse
from segdbg.errors import SegdbgError
from segdbg.logs import first_crash, scanning
from segdbg.render.text import render_text
from tests.logs.pastes import COLOURS, LOGS, OTHERS, PREFIXES, WRAPS, essence, explain

TEXTS = [name for name in LOGS if name != "macos_ips"]
WAYS = PREFIXES | COLOURS | WRAPS | OTHERS
NOISE = "step 1200: loss 0.43, saving a checkpoint\n"


@cache
def clean(name):
    return essence(explain(LOGS[name]))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["faulthandler", "gdb", "glog_check", "torchrun"])
def test_each_way(name, way):
    assert essence(explain(WAYS[way](LOGS[name]))) == clean(name)


@settings(max_examples=150)
@given(
    st.sampled_from(TEXTS),
    st.lists(st.sampled_from(list(PREFIXES)), max_size=2, unique=True),
    st.sampled_from(list(COLOURS)),
    st.booleans(),
)
def test_prefixes_and_colours_never_change_the_result(name, prefixes, colour, colour_first):
    text = LOGS[name]
    for way in [colour, *prefixes] if colour_first else [*prefixes, colour]:
        text = WAYS[way](text)
    assert essence(explain(text)) == clean(name)


@pytest.mark.parametrize("name", [name for name in TEXTS if name != "rust_full"])
def test_a_terminal_that_wraps_the_prefix_too(name):
    assert essence(explain(WRAPS["cut at 80"](PREFIXES["rank"](LOGS[name])))) == clean(name)


def test_a_traceback_whose_line_breaks_were_lost():
    assert essence(explain(LOGS["faulthandler"].replace("\n", " "))) == clean("faulthandler")


def test_what_frames_have_in_common_is_not_taken_for_a_wrapping():
    call = '0x00007f0000001000 in say (level=1, msg="no") from /app/libgeo.so'
    frames = (
        explain(f"Program received signal SIGSEGV, Segmentation fault.\n#0  {call}\n#1  {call}\n").threads[0].frames
    )
    assert {(frame.function, frame.module) for frame in frames} == {("say", "/app/libgeo.so")}


@st.composite
def damaged_logs(draw):
    text = "".join(draw(st.lists(st.sampled_from(list(LOGS.values())), min_size=1, max_size=2)))
    for _ in range(draw(st.integers(0, 6))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(st.text(max_size=4)) + text[start + draw(st.integers(0, 200)) :]
    return text


@settings(max_examples=150)
@given(st.one_of(st.text(), damaged_logs()))
def test_no_text_raises(text):
    with contextlib.suppress(SegdbgError):
        report = explain(text)
        assert not any(gap.what.startswith("analysis") for gap in report.gaps)
        assert render_text(report)


def in_pieces(text, size=70_001):
    return analyse(first_crash.read_log(text[start : start + size] for start in range(0, len(text), size)))


@pytest.mark.parametrize("name", TEXTS)
def test_a_crash_in_the_middle_of_a_long_log(name, monkeypatch):
    monkeypatch.setattr(scanning, "READ_WHOLE", 1000)
    padding = NOISE.replace("\n", "." * 2000 + "\n") * 34
    assert essence(in_pieces(padding + LOGS[name] + padding * 2)) == clean(name)


def test_a_crash_after_one_huge_line():
    assert essence(in_pieces("." * 2_000_000 + LOGS["faulthandler_c"])) == clean("faulthandler_c")


def test_lines_are_counted_through_a_long_log():
    report = in_pieces(NOISE * 10_000 + LOGS["ucx"] + NOISE * 10_000 + LOGS["faulthandler"])
    assert "at line 10,001" in report.gaps[1].why
    assert f"tail -n +{20_001 + LOGS['ucx'].count(chr(10))} " in report.gaps[1].remedy


def test_false_leads_do_not_hide_the_crash_at_the_end(monkeypatch):
    monkeypatch.setattr(first_crash, "MOST_PARSED", 1000)
    monkeypatch.setattr(scanning, "READ_WHOLE", 30_000)
    monkeypatch.setattr(scanning, "LONGEST_EXCERPT", 30_000)
    report = in_pieces("handlers are set for (SIGSEGV), as for the other signals that we catch\n" * 3000 + LOGS["ucx"])
    assert report.process.pid == 9062
    assert "not searched in full" in report.gaps[1].why


def test_half_a_character_in_a_json_record_can_be_stored():
    report = explain('{"log": "Fatal Python error: \\ud800"}\nAborted (core dumped)\n')
    assert report.message == "Fatal Python error: \\ud800"
