"""Data is recorded, written, cut and made up. A function of the value stands in for the crash."""

import ast
import collections
import csv
import datetime
import decimal
import io
import json
import marshal
import os
import pathlib
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segdbg.experiments.probe import segdbg_recorder
from segdbg.experiments.shrinking import telling
from segdbg.experiments.shrinking.data import cutting, decoding, grids
from segdbg.experiments.shrinking.data.making_up import MakingUp
from segdbg.experiments.shrinking.data.writing import Writer
from segdbg.experiments.shrinking.draft import Datum, Draft, placeholder

MODULES = {each.__name__: each for each in (collections, datetime, decimal, json, os, pathlib)}
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.dates()
VALUES = st.recursive(
    SCALARS | st.lists(st.sampled_from([0, 1, 2, 1.0, True, -0.0, 0.0]), max_size=30),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def recorded(value):
    return decoding.split(decoding.decoded(marshal.loads(marshal.dumps(segdbg_recorder.Encoder().encode(value)))))


def evaluated(grid):
    source = (writer := Writer()).source(grid)
    return eval(source, MODULES | {"open": lambda name, *_: io.BytesIO(writer.files[name])})


def shrunk(grid, crashes, name="rows"):
    """The value that is left, what is said to be special, and what is said to be the user's."""
    grid = cutting.cut(grid, lambda grid, _: crashes(grid))
    before = Draft(ast.Module([ast.Expr(placeholder(0))], []), [Datum(name, grid)])
    drafts, leaves = [before], before.leaves()

    def keeps(new, _later):
        draft = before.with_leaves(new)
        drafts.extend([draft] if crashes(draft.data[0].value) else [])
        return drafts[-1] is draft

    names = {place for place, (_, is_name) in enumerate(leaves) if is_name}
    MakingUp([leaf for leaf, _ in leaves], names, set(), set(), keeps, lambda text: "sesame" in text).run()
    return drafts[-1].data[0].value, telling.special(before, drafts[-1], None), telling.theirs(drafts[-1])


def shrunk_value(value, crashes):
    grid, special, theirs = shrunk(recorded(value), lambda grid: crashes(evaluated(grid)))
    return evaluated(grid), special, theirs


@settings(max_examples=40)
@given(VALUES)
def test_what_is_written_is_what_was_recorded(value):
    assert repr(evaluated(recorded(value))) == repr(value)


@given(st.lists(st.text("xyz@. ", min_size=4) | st.integers(1000, 10**6), min_size=1, max_size=12), st.data())
def test_each_value_that_is_left_is_listed(values, data):
    needed = data.draw(st.lists(st.sampled_from(values), max_size=3))
    left, _, theirs = shrunk_value(values, lambda given: all(each in given for each in needed))
    assert {*theirs} == {*needed} == {*left} & {*values}


def test_one_bad_row():
    rows = [{"who": f"name{n}", "note": "" if n == 1432 else "x"} for n in range(2000)]
    left, special, theirs = shrunk_value(rows, lambda rows: any(row.get("note") == "" for row in rows))
    assert (left, special, theirs) == ([{"note": ""}], ["`rows[1432]['note']` is empty"], ["note"])


def test_any_so_many_rows():
    left, special, theirs = shrunk_value([n * 7.5 for n in range(3000)], lambda rows: len(rows) >= 461)
    assert (left, special, theirs) == ([1.0] * 461, ["any 461 items of `rows` (460 do not crash)"], [])


def test_values_that_must_differ_and_one_that_must_be_large():
    def crashes(rows):
        return len({*rows}) > 60 and max(rows) > 5000

    left, _, theirs = shrunk_value([*range(100, 200), 7319], crashes)
    assert (len({*left}), max(left), theirs) == (61, 10_000, [])


def test_a_text_keeps_only_the_words_that_it_needs():
    left, _, theirs = shrunk_value(["acme: <b>Jones</b> owes 4471"], lambda texts: "<b>" in "".join(texts))
    assert left == theirs == ["aaaa: <b>Aaaaa</a> aaaa 1111"]


def test_a_secret_that_must_stay_stays_whole_so_that_it_can_be_hidden():
    assert shrunk_value(["opensesame-4471"], lambda texts: "opensesame" in "".join(texts))[2] == ["opensesame-4471"]


@pytest.mark.parametrize(
    "content",
    [
        b'id,note\n7,ok\n8,"two\nlines"\n9,\n',
        b"\xef\xbb\xbfid;note\r\n7;ok\r\n8;caf\xe9\r\n9;\r\n",
        b"id,note\n7,ok,more\n8\n9,\n",
    ],
)
def test_a_csv_file_as_users_save_it(content, tmp_path, monkeypatch):
    def crashes(grid):
        exec(Writer().source(grid))
        text = pathlib.Path(grids.plain(grid.cells[0])).read_text("utf-8-sig", "replace")
        rows = csv.reader(text.splitlines(), delimiter=";" if b";" in content else ",")
        return any(row[-1:] == [""] for row in [*rows][1:])

    monkeypatch.chdir(tmp_path)
    grid = decoding.file("acme.csv", next(decoding.readings("acme.csv", content)))
    assert crashes(grid) and (tmp_path / "acme.csv").read_bytes() == content
    assert shrunk(grid, crashes, "acme.csv")[1:] == (["row 3 of acme.csv, whose `note` is empty"], [])


@given(st.sampled_from(["a.csv", "a.json", "a.jsonl", "a.txt"]), st.binary() | st.text('a,"\n{}[]1:').map(str.encode))
def test_any_file_can_be_written_as_it_was(name, content):
    *_, last = decoding.readings(name, content)
    statement = ast.parse(Writer().source(decoding.file(name, last))).body[0]
    written = eval(ast.unparse(statement.value.args[0]))
    assert (written.encode() if isinstance(written, str) else written) == content


LIBRARIES = """
import datetime, json, sys
import numpy as np, pandas as pd, pyarrow as pa, torch
from segdbg.experiments.probe.segdbg_recorder import Encoder
from segdbg.experiments.shrinking.data.decoding import decoded
from segdbg.experiments.shrinking.data.writing import Writer

def again(value):
    return eval(Writer().source(decoded(Encoder().encode(value))))

grid = np.arange(24.0).reshape(4, 6)
misaligned = np.frombuffer(bytes(33), "<i4", offset=1)
for array in grid, grid.T, grid[::-1, ::2], misaligned, grid.astype(">c8"), np.broadcast_to(grid[0], (3, 6)):
    new = again(array)
    assert (new == array).all() and (new.dtype, new.strides) == (array.dtype, array.strides), array
    assert (new.flags.aligned, new.flags.writeable) == (array.flags.aligned, array.flags.writeable)
for tensor in torch.arange(24).reshape(4, 6).t(), torch.ones(9, dtype=torch.bfloat16)[1::2]:
    new = again(tensor)
    assert new.equal(tensor) and (new.stride(), new.storage_offset()) == (tensor.stride(), tensor.storage_offset())
frame = pd.DataFrame({"a": [1.5, None], "b": pd.Series([1, None], dtype="Int64")})
frame = frame.assign(c=pd.to_datetime(["2024-03-05", None]))
frame = frame.assign(d=pd.Categorical(["x", "y"])).set_axis(pd.Index(["p", "q"], name="key"))
pd.testing.assert_frame_equal(again(frame), frame)
table = pa.table({"a": pa.array([1, None], "int8"), "b": [["x"], []], "c": [datetime.date(2024, 3, 5), None]})
assert again(table).equals(table)
"""


@pytest.mark.heavy
def test_arrays_tensors_and_tables_keep_their_types_and_strides():
    jobs = os.environ.get("SEGDBG_TEST_JOBS_VENV")
    python = f"{jobs}/bin/python" if jobs else sys.executable
    subprocess.run([python, "-c", LIBRARIES], check=True)


@pytest.mark.parametrize("length", [20, 200])
@pytest.mark.parametrize("kind", [bool, int])
def test_a_mask_is_not_passed_off_as_made_up(kind, length):
    mask = [kind(n % 7 != 3) for n in range(length)]
    left, _, _ = shrunk_value(mask, lambda given: len(given) == length)
    assert len({*left}) == 1
    pattern = [each == mask[0] for each in mask]
    assert shrunk_value(mask, lambda given: [each == given[0] for each in given] == pattern)[2]
