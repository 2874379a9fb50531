"""Small reports built by hand, and arbitrary ones for property tests."""

from pathlib import Path

import msgspec
from hypothesis import strategies as st

from segdbg.model.environment import Environment
from segdbg.model.facts import Frame, Gap, Interpreter, Module, Private, Process, Repeats, Signal, Thread, Wait
from segdbg.model.report import Culprit, Finding, PythonLocation, Report

RECORDED = Path(__file__).with_name("recorded")
PYTHON = "/usr/bin/python3.11"
SITE = "/opt/venv/lib/python3.11/site-packages"
LIBRARY = f"{SITE}/mesh/libmesh.so"
BUILD_ID = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b"


def native(function, module=LIBRARY, offset=0x1000, **fields):
    return Frame(kind="native", function=function, module=module, offset=hex(offset), **fields)


def python(function, file="/srv/job/train.py", line=16, **fields):
    return Frame(kind="python", function=function, file=file, line=line, **fields)


CULPRIT = native("mesh::Grid::refine(int)", offset=0x2A40, symbol="_ZN4mesh4Grid6refineEi")
OWN_LINE = python("step", source="grid.refine(depth)")
EVAL = native("_PyEval_EvalFrameDefault", PYTHON)


def crash(frames=(CULPRIT, OWN_LINE, EVAL), others=(), **fields):
    defaults = {
        "kind": "crash",
        "time": "2026-03-01T10:15:02.000001+00:00",
        "process": Process(pid=4121, argv=["python", "train.py"], cwd="/srv/job", python_version="3.11.7"),
        "signal": Signal(name="SIGSEGV", code="SEGV_MAPERR", address="0x18", access="read"),
        "threads": [Thread(tid=4121, crashed=True, gil="held", frames=list(frames)), *others],
        "interpreter": Interpreter(module=PYTHON),
        "private": Private(),
        "modules": [Module(path=LIBRARY, build_id=BUILD_ID, package="mesh", version="2.1.0", installer="pip")],
        "python_location": PythonLocation(
            file=OWN_LINE.file, line=16, function="step", source=OWN_LINE.source, tid=4121
        ),
        "culprit": Culprit(function=CULPRIT.function, module=LIBRARY, offset="0x2a40", package="mesh", version="2.1.0"),
        "signature": "1-refine",
    }
    return Report(**defaults | fields)


def recorded(name):
    return msgspec.json.decode((RECORDED / f"{name}.json").read_bytes(), type=Report)


def filled(kind, text):
    """A value of `kind` with `text()` in every string that it can hold, so that a new field is tested too."""
    info = msgspec.inspect.type_info(kind) if isinstance(kind, type) else kind
    match info:
        case msgspec.inspect.StructType():
            return info.cls(**{field.name: filled(field.type, text) for field in info.fields})
        case msgspec.inspect.UnionType():
            return filled(info.types[0], text)
        case msgspec.inspect.ListType():
            return [filled(info.item_type, text)]
        case msgspec.inspect.DictType():
            return {text(): filled(info.value_type, text)}
        case msgspec.inspect.StrType():
            return "0x1f" if info.pattern else text()
        case msgspec.inspect.BoolType():
            return True
    return 1


_PIECES = ["\x1b[2J", "\x1b]0;x\x07", "\r", "\n", "\t", "\x9b", "\u202e", "\u2028", "[bold]", "[/]", "`", "```", "~~~"]
_PIECES += [
    "<script>",
    "</details>",
    " @octocat ",
    " #12 ",
    "![a](b)",
    "*",
    "_",
    "&amp;",
    "\\",
    "|",
    "界",
    "é",
    " ",
    "/",
]
texts = st.builds(
    lambda pieces, times: "".join(pieces) * times,
    st.lists(st.sampled_from([*_PIECES, "word", "a::b<c>(d)"]), max_size=6),
    st.sampled_from([1, 1, 40]),
)


def arbitrary(cls, **fields):
    """`cls` with hostile text, or null, in each plain text field."""
    for field in msgspec.structs.fields(cls):
        if field.type in (str, str | None):
            fields.setdefault(field.name, texts if field.type is str else st.none() | texts)
    return st.builds(cls, **fields)


def _many(items, times):
    return st.builds(lambda some, count: some * count, st.lists(items, max_size=3), st.sampled_from([1, times]))


_numbers = st.none() | st.integers(-1, 2**63)
_frames = arbitrary(
    Frame,
    kind=st.sampled_from(["native", "python", "gap", "wasm"]),
    line=_numbers,
    locals=st.none() | st.dictionaries(texts, texts, max_size=2),
)
_threads = arbitrary(
    Thread,
    tid=_numbers,
    crashed=st.booleans(),
    frames=_many(_frames, 30),
    wait=st.none() | arbitrary(Wait, owner=_numbers),
)
hostile_reports = arbitrary(
    Report,
    process=arbitrary(Process, pid=_numbers, rank=_numbers, argv=st.lists(texts, max_size=2)),
    signal=st.none() | arbitrary(Signal),
    threads=_many(_threads, 5),
    repeats=st.none() | st.just(Repeats(count=900, ranks=list(range(0, 1800, 2)))),
    environment=arbitrary(Environment, variables=st.dictionaries(texts, texts, max_size=2)),
    output_tail=_many(texts, 100),
    gaps=_many(arbitrary(Gap), 10),
    python_location=st.none() | arbitrary(PythonLocation),
    culprit=st.none() | arbitrary(Culprit),
    findings=_many(arbitrary(Finding, evidence=_many(texts, 10)), 10),
)
