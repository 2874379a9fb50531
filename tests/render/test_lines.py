import io
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segdbg.render.lines import columns, cut_end, cut_middle, cut_start, pad, wrap
from segdbg.render.printing import print_text

E = "e\u0301"  # é as a letter and a combining accent


@pytest.mark.parametrize(("text", "width"), [("abc", 3), (f"caf{E}", 4), ("日本語", 6), ("a…·", 3)])
def test_width(text, width):
    assert columns(text) == width
    assert pad(text, 8) == text + " " * (8 - width)


def test_an_accent_stays_with_its_letter():
    assert cut_end(E * 4, 4) == E * 4
    assert cut_end(E * 9, 4) == E * 3 + "…"
    assert cut_start(E * 9, 4) == "…" + E * 3
    assert wrap(E * 10, 4, 3) == [E * 4, E * 4, E * 2]


def test_a_wide_character_is_never_halved():
    assert cut_end("日本語です", 6) == "日本…"
    assert cut_start("日本語です", 6) == "…です"


@pytest.mark.parametrize("cut", [cut_end, cut_start, cut_middle])
def test_a_flood_of_accents_is_cut(cut):
    assert len(cut("e" + "\u0301" * 100_000, 10)) < 200


@settings(derandomize=True, max_examples=100)
@given(st.text("a 日\u0301❤\ufe0f", max_size=40), st.integers(2, 20), st.sampled_from([cut_end, cut_start, cut_middle]))
def test_what_is_cut_fits(text, width, cut):
    assert columns(cut(text, width)) <= width
    assert cut(text, width) == text or columns(text) > width


@pytest.mark.parametrize(
    ("encoding", "shown"),
    [("ascii", "~-\\xe9\\u754c\\udcff"), ("latin-1", "~·é\\u754c\\udcff"), ("utf-8", "…·é界\\udcff")],
)
def test_what_a_stream_cannot_encode_is_replaced(monkeypatch, encoding, shown):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, encoding))
    print_text("…·é界\udcff")
    assert written.getvalue().decode(encoding) == shown
