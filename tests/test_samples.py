"""Every sample, through the real command, gives the findings that its README promises and no others."""

import re
import sys
import time
from pathlib import Path

import pytest

from tests.harness import SAMPLES, findings

TABLE_ROW = re.compile(r"^\| `(\w+)\.py` \|.*\| (`.*`) \|$", re.MULTILINE)
ROWS = dict(TABLE_ROW.findall((SAMPLES / "README.md").read_text()))
PROMISED = {name: set(re.findall(r"(?<!possibly )`([\w-]+)`", ids)) for name, ids in ROWS.items()}

# The signal, the user's function, and part of the culprit's name (None where it depends on how Python was built).
STORIES = {
    "random_segfault": ("SIGSEGV", "denoise", "engine::Kernel::launch"),
    "worker_check": ("SIGABRT", "forward", "runtime::Matmul::compute"),
    "faulthandler_first": ("SIGSEGV", "predict", "activations::apply_gelu"),
    "preloaded_tool": ("SIGSEGV", "train", "profiler::Pool::flush"),
    "stale_extension": ("SIGSEGV", "train", "quant::block_size"),
}
CAUSES = {
    "truncated_pointer": ("width_of_new_image", "image_width"),
    "write_to_read_only": ("invert_file", "invert"),
    "misaligned_access": ("clear_after_header", "clear_row"),
    "stack_overflow": ("depth_of", "json::Parser::array"),
    "bad_jump": ("shut_down_plugin", "emit"),
    "truncated_mapping": ("checksum", None),
    "integer_division": ("count_tiles", "tiles_across"),
    "illegal_instruction": ("to_bgra", "rotate_channels"),
    "uncaught_exception": ("column", "column_width"),
    "resource_limit": ("load_table", "reserve_cells"),
    "heap_corruption": ("close", "close_table"),
    "fatal_python_error": ("stop_worker", "forget_thread"),
    "sent_by_process": ("wait_for_peers", None),
    "during_import": ("load_codecs", "PyInit_codecs_fast"),
    "during_gc": ("end_epoch", None),
    "lost_reference": ("count_chapters", None),
    "during_shutdown": (None, "uploader::Queue::~Queue"),
    "missing_gil": ("validate", "require_positive"),
    "concurrent_entry": ("count_words", "tokenizer::scan"),
    "duplicate_runtime": ("load_model", "protobuf::initial"),
}
HANGS = ["deadlock", "after_fork"]


def confident(report):
    return {name for name, confidence in findings(report).items() if confidence != "possible"}


def check(report, name, function, culprit):
    assert confident(report) == PROMISED[name]
    assert set(re.findall(r"possibly `([\w-]+)`", ROWS[name])) <= set(findings(report))
    assert (report["python_location"] or {}).get("function") == function
    assert culprit is None or culprit in report["culprit"]["function"]
    assert not [gap for gap in report["gaps"] if gap["what"].startswith("analysis")]


def test_every_sample_is_listed_and_tested():
    programs = {path.stem for path in SAMPLES.glob("*.py")} - {"native"}
    assert programs == set(PROMISED) == {*STORIES, *CAUSES, *HANGS}


@pytest.mark.parametrize("name", STORIES)
def test_story(segdbg, launcher, name):
    if (launcher, name) == ("preload", "preloaded_tool"):
        pytest.skip("the sample replaces LD_PRELOAD, which this launcher cannot follow")
    signal, function, culprit = STORIES[name]
    report = segdbg.crash(sys.executable, SAMPLES / f"{name}.py", options=["--launcher", launcher])
    assert report["signal"]["name"] == signal
    check(report, name, function, culprit)


@pytest.mark.parametrize("name", CAUSES)
def test_cause(segdbg, name):
    check(segdbg.crash(sys.executable, SAMPLES / f"{name}.py"), name, *CAUSES[name])


def snapshot_of_hang(segdbg, name):
    """The report on the process that says it is about to hang, once all of its threads have blocked."""
    job = segdbg.start(sys.executable, SAMPLES / f"{name}.py")
    pid = job.stdout.readline().split()[1]
    while not all("State:\tS" in status.read_text() for status in Path(f"/proc/{pid}/task").glob("*/status")):
        time.sleep(0.01)
    done = segdbg("attach", pid)
    assert done.returncode == 0, done.stderr
    return segdbg.report()


def test_deadlock(segdbg):
    report = snapshot_of_hang(segdbg, "deadlock")
    assert findings(report) == {"deadlock": "certain"}
    evidence = " ".join(report["findings"][0]["evidence"])
    assert "lookup" in evidence
    assert "refresh" in evidence


def test_after_fork(segdbg):
    check(snapshot_of_hang(segdbg, "after_fork"), "after_fork", "work", None)
