"""Audits of reference counts among real packages, whose ways of holding objects must not be taken for mistakes."""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness import SEGDBG, frames
from tests.references import mistakes

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]
JOB = """
import careless, gc, healthy_work
class Row: pass
rows = [Row()]
healthy_work.with_{library}(rows[0])
{mistake}
healthy_work.with_{library}(rows[0])
gc.collect()
print(repr(rows))
"""


@pytest.mark.parametrize("library", ["numpy", "pandas", "lxml", "qt"])
def test_a_healthy_library_is_not_accused(segdbg, jobs, library):
    mistakes.build(jobs / "python", segdbg.folder)
    shutil.copy(Path(mistakes.__file__).with_name("healthy_work.py"), segdbg.folder)
    healthy = segdbg("run", "--guard-all", "--", "python", segdbg.script(JOB.format(library=library, mistake="")))
    assert (healthy.returncode, segdbg.reports()) == (0, [])

    script = segdbg.script(JOB.format(library=library, mistake="careless.first(rows)"))
    job = segdbg.start(SEGDBG, "investigate", "--offline", "--format", "json", "--", "python", script)
    dropped = json.loads(job.communicate()[0])["memory_error"]["dropped"]
    assert (dropped["frames"][0]["function"], frames(dropped, "python")[0]["source"]) == (
        "first",
        "careless.first(rows)",
    )
