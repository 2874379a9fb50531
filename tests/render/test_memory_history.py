"""A `memory_error` with merged Python and native frames, in each view and in a bundle."""

import json

from segdbg.model.facts import MemoryMisuse, Module, PastStack, Private, Thread
from segdbg.render.markdown import render_markdown
from segdbg.render.text import render_text
from segdbg.share.bundle_contents import gather
from tests.analysis.builders import EXT, called_from, conclude, crash, libc, native, python, segv

FILE = "/home/maple/preview.py"


def stack(call, function, line, source, **fields):
    frames = [*libc(call), native(function), *called_from(python("run", FILE, line, source=source, **fields))]
    return PastStack(tid=101, frames=frames)


ERROR = MemoryMisuse(
    kind="use-after-free",
    address="0x7f0000001010",
    size=6 << 20,
    offset=16,
    allocated=stack("malloc", "array_new", 10, "frame = grab()", locals={"password": "'opensesame99'"}),
    freed=stack("free", "array_dealloc", 12, "del frame"),
)
REPORT = conclude(
    crash(
        segv(0x7F0000001010),
        memory_error=ERROR,
        others=[Thread(tid=101, name="Camera")],
        modules=[Module(path=EXT, package="pkg")],
        private=Private(home="/home/maple", user="maple"),
    )
)


def test_the_text_tells_the_blocks_history():
    text = " ".join(render_text(REPORT).split())
    assert text.startswith("SIGSEGV: use after free, in process 100")
    assert f'Freed at {FILE}:12 in run del frame by pkg, in thread 101 "Camera" Made at {FILE}:10' in text
    assert "Read in pkg::work" in text and "16 bytes into a block of 6 MiB" in text
    assert [finding.id for finding in REPORT.findings] == ["use-after-free"]


def test_the_full_views_have_both_stacks():
    for view in (render_text(REPORT, everything=True), render_markdown(REPORT)):
        assert view.index("Where the memory was freed") < view.index("array_dealloc") < view.index("array_new")


def test_a_bundle_carries_it_redacted():
    files = gather(REPORT, None).files
    assert json.loads(files["report.json"].data)["memory_error"]["freed"]["frames"][3]["file"] == "~/preview.py"
    assert not [name for name, entry in files.items() if b"maple" in entry.data or b"opensesame" in entry.data]
