"""Python → C++ → Python → C++ through the real command, with faulthandler as the oracle."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.capture.cpython.live import PROGRAMS
from tests.harness import crashed_thread, frames
from tests.interpreters import build_of, found_interpreters

RELAY = ["chain::Relay::call", "relay"]
CRASHED = [
    *["chain::load", "fault", "größe", *RELAY, "__del__"],
    *["numbers", "called_back", *RELAY, "main", "<module>"],
]
THROWING = ["block", "<lambda>", *RELAY, "catches", "delegates", "throws", "<lambda>", *RELAY, "<lambda>"]
FAULTHANDLER_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("chain") / "libchain.so"
    subprocess.run(["g++", "-shared", "-fPIC", "-O0", PROGRAMS / "chain.cpp", "-o", path], check=True)
    return path


def stripped_copy(python, folder):
    """The command that runs `python` with no symbol table and no debug info."""
    question = "import sys; print(sys.base_prefix); print(open('/proc/self/maps').read())"
    prefix, *mapped = subprocess.check_output([python, "-Sc", question], text=True).splitlines()
    shared = {line.split(maxsplit=5)[-1] for line in mapped if "/libpython3." in line}
    original = Path(shared.pop() if shared else python)
    copy = folder / original.name
    subprocess.run(["strip", original, "-o", copy], check=True)
    # musl would load the original beside a preloaded copy, unless its search finds the copy too.
    with_library = [f"LD_PRELOAD={copy}", f"LD_LIBRARY_PATH={folder}", python]
    return ["env", f"PYTHONHOME={prefix}", *([copy] if original == Path(python) else with_library)]


def escaped(text):
    return text.encode("ascii", "backslashreplace").decode()


def python_places(thread):
    return [
        (escaped(frame["file"]), str(frame["line"]), escaped(frame["function"])) for frame in frames(thread, "python")
    ]


def call_order(thread, library):
    """The names of the Python frames and of the library's, as merged."""
    ours = [frame for frame in thread["frames"] if frame["kind"] == "python" or frame["module"] == str(library)]
    return [re.sub(r"^int |<int>.*|\(.*", "", frame["function"]) for frame in ours]


def check_chain(segdbg, command, library, build):
    done = segdbg("run", "--", *command, "-SB", "-X", "faulthandler", PROGRAMS / "chain.py", library)
    report = segdbg.report()
    crashed = crashed_thread(report)
    (throwing,) = [thread for thread in report["threads"] if not thread["crashed"]]
    *others, current = re.split(r"^Current thread 0x.*$", done.stderr, flags=re.MULTILINE)

    assert done.returncode == 139
    assert report["python_frames_from"] == "memory"
    assert python_places(crashed) == FAULTHANDLER_FRAME.findall(current)
    assert call_order(crashed, library) == CRASHED
    assert not frames(crashed, "gap")
    # Without a GIL, faulthandler lists the current thread only.
    if not build.endswith("t"):
        assert python_places(throwing) == FAULTHANDLER_FRAME.findall(others[0])
        assert (crashed["gil"], throwing["gil"] == "held") == ("held", False)
    if build == "3.9":
        assert any("throw()" in gap["note"] for gap in frames(throwing, "gap"))
        assert call_order(throwing, library) == THROWING[:6] + RELAY
    else:
        # 3.8 does not link in a generator that passes on a throw().
        assert call_order(throwing, library) == [name for name in THROWING if (build, name) != ("3.8", "delegates")]


def test_the_stacks_are_merged_in_call_order(segdbg, python, library):
    check_chain(segdbg, [python], library, build_of(python))


# The oldest is the hardest to merge, as it may have no anchors. The others add little for their time.
@pytest.mark.parametrize(
    "python",
    [
        pytest.param(path, marks=[pytest.mark.heavy] if position else [])
        for position, path in enumerate(found_interpreters())
    ],
    ids=build_of,
)
def test_a_stripped_interpreter_gives_the_same(segdbg, python, library, tmp_path):
    check_chain(segdbg, stripped_copy(python, tmp_path), library, build_of(python))
