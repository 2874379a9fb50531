"""The views of recorded reports. After a change that is meant, run with UPDATE_SNAPSHOTS=1 and read the diff."""

import os

import pytest

from segdbg.render.markdown import render_markdown
from segdbg.render.text import render_text
from segdbg.share.redact.redaction import redact
from tests.render.reports import RECORDED, recorded

VIEWS = {
    "txt": render_text,
    "all.txt": lambda report: render_text(report, everything=True),
    "md": lambda report: render_markdown(redact(report)),
}
CASES = [(path.stem, "txt") for path in sorted(RECORDED.glob("*.json"))]


@pytest.mark.parametrize(("name", "view"), [*CASES, ("worker_check", "all.txt"), ("worker_check", "md")])
def test_view(name, view):
    text, snapshot = VIEWS[view](recorded(name)), RECORDED / f"{name}.{view}"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text, encoding="utf-8")
    assert text == snapshot.read_text(encoding="utf-8")
