"""The C library by itself, in a C program."""

import mmap
import re
import signal
import subprocess
from pathlib import Path

import pytest

from segdbg.launch.guarding import FIELDS
from segdbg.launch.job.preloading import own_library

AT_ONCE, ABORTS, AT_EXIT = (-signal.SIGSEGV, ""), (-signal.SIGABRT, ""), (-signal.SIGABRT, "survived")


def guarded(*command, **variables):
    environment = {"LD_PRELOAD": own_library("guard"), **variables}
    return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "use",
    [
        "edges",
        "threads_and_forks",
        "a_million_blocks",
        "a_short_read_past_the_end",
        "its_own_handler",
        "an_unmapped_address_again",
    ],
)
def test_what_works_with_glibc_works_with_the_guard(heap_user, kernel, use):
    assert subprocess.run([heap_user, use]).returncode == 0
    done = guarded(*kernel, heap_user, use, SEGDBG_GUARD_PAGES="30000")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_with_no_pages_at_all(heap_user):
    assert guarded(heap_user, "threads_and_forks", SEGDBG_GUARD_PAGES="0").returncode == 0


def test_it_stays_off_under_a_limit_on_address_space(heap_user):
    assert guarded("/bin/sh", "-c", f"ulimit -v 400000; {heap_user} threads_and_forks").returncode == 0


@pytest.mark.parametrize(
    ("misuse", "end"),
    [
        ("free read 0 1", AT_ONCE),
        ("free write 5000000 6000000", AT_ONCE),
        ("grow read 0 64", AT_ONCE),
        ("unmap read 4096 0", AT_ONCE),
        ("keep write 64 64", AT_ONCE),
        ("keep read 400 64", AT_ONCE),
        ("peek write 64 64", AT_ONCE),
        ("keep write 3000000 3000000", AT_ONCE),
        (f"keep write -1 {mmap.PAGESIZE}", AT_ONCE),
        ("keep write 5 5", AT_EXIT),
        ("keep write -1 64", AT_EXIT),
        ("free free 0 64", ABORTS),
        ("keep free 16 64", ABORTS),
    ],
)
def test_a_misuse_ends_the_program(heap_user, kernel, misuse, end):
    done = guarded(*kernel, heap_user, *misuse.split())
    assert (done.returncode, done.stdout) == end


@pytest.mark.parametrize("misuse", ["free write 8 64", "keep write 64 64", "keep write -1 64"])
def test_a_block_without_pages_shows_its_damage_later(heap_user, misuse):
    done = guarded(heap_user, *misuse.split(), SEGDBG_GUARD_PAGES="0")
    assert (done.returncode, done.stdout) == AT_EXIT


def test_the_layouts_are_passed_in_the_order_in_which_they_are_read():
    source = (Path(own_library("guard")).parent / "guard" / "python.h").read_text()
    fields = re.search(r"struct layout \{(.*?)\} at;", source, re.DOTALL)[1]
    assert tuple(word for word in re.findall(r"\w+", fields) if word != "long") == FIELDS
