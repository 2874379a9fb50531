import pytest
from hypothesis import given
from hypothesis import strategies as st

from segdbg.frames.dying_words import MOST_LINES, Kind, find, kind_of, tells_of_exhaustion

THROWN = "terminate called after throwing an instance of 'std::runtime_error'"
PANIC = "thread 'main' (41) panicked at src/lib.rs:7:5:"
ORDINARY = [
    "epoch 3: loss 0.12",
    "AssertionError: expected 3",
    "RuntimeError: CUDA error: out of memory",
    "Fatal Python error: Segmentation fault",
    "Fatal Python error: Aborted",
    "Fatal Python error: Floating-point exception",
    "E0102 10:11:12.000001    41 net.cc:9] retrying",
    "libgomp: Invalid value for environment variable OMP_NUM_THREADS",
    "SUMMARY: AddressSanitizer: 64 byte(s) leaked in 1 allocation(s).",
    "calling free(): done",
    "Aborted (core dumped)",
]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("python3: src/a.c:12: walk: Assertion `n > 0' failed.", Kind.FAILED_CHECK),
        ("Assertion failed: (n > 0), function walk, file a.c, line 12.", Kind.FAILED_CHECK),
        ('ASSERT: "n > 0" in file a.cpp, line 12', Kind.FAILED_CHECK),
        ("QThread: Destroyed while thread '' is still running", Kind.FAILED_CHECK),
        ("Check failed: n > 0 (0 vs. 0)", Kind.FAILED_CHECK),
        ("thread '<unnamed>' panicked at 'boom', src/lib.rs:7:5", Kind.FAILED_CHECK),
        ("terminate called without an active exception", Kind.UNCAUGHT_EXCEPTION),
        ("libc++abi: terminating due to uncaught exception of type std::out_of_range: vector", Kind.UNCAUGHT_EXCEPTION),
        ("free(): double free detected in tcache 2", Kind.HEAP_CORRUPTION),
        ("munmap_chunk(): invalid pointer", Kind.HEAP_CORRUPTION),
        ("double free or corruption (!prev)", Kind.HEAP_CORRUPTION),
        ("corrupted size vs. prev_size while consolidating", Kind.HEAP_CORRUPTION),
        ("python: malloc.c:2617: sysmalloc: Assertion `old_top == 0' failed.", Kind.HEAP_CORRUPTION),
        ("*** Error in `python': free(): invalid pointer: 0x01 ***", Kind.HEAP_CORRUPTION),
        ("*** stack smashing detected ***: terminated", Kind.BUFFER_OVERFLOW),
        ("Fatal Python error: none_dealloc: deallocating None", Kind.FATAL_PYTHON_ERROR),
        ("memory allocation of 4096 bytes failed", Kind.RESOURCE_LIMIT),
        ("libgomp: Thread creation failed: Resource temporarily unavailable", Kind.RESOURCE_LIMIT),
        ("OMP: Error #15: Initializing libomp.so, but found libiomp5.so already initialized.", Kind.RUNTIME_ERROR),
        ("LLVM ERROR: Symbol not found: __svml_sin4", Kind.RUNTIME_ERROR),
        ("SUMMARY: AddressSanitizer: heap-use-after-free a.c:3 in walk", Kind.SANITIZER),
    ],
)
def test_one_line(line, kind):
    assert find([*ORDINARY, line, *ORDINARY]) == line
    assert find([f"\r 10%|#\r 20%|## [00:01<00:04]\x1b[31m{line}\x1b[0m\r\n"]) == line
    assert find([f"[rank1]: {line}"]) == line
    assert kind_of(line) == kind


@pytest.mark.parametrize(
    "header",
    ["F20260102 10:11:12.000001    41 ", "F0000 00:00:1767348672.000001 41 ", "2026-01-02 10:11:12.000001: F "],
)
def test_a_fatal_log_line_keeps_its_place_but_not_its_time(header):
    message = find([header + "net.cc:9] no route", "*** Check failure stack trace: ***"])
    assert message == "net.cc:9] no route"
    assert kind_of(message) == Kind.FAILED_CHECK


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([THROWN, "  what():  no route", "to host", "", "later"], f"{THROWN}\nwhat(): no route\nto host"),
        ([THROWN, "step 4", "  what():  x", "Exception raised from f at a.cc:1"], f"{THROWN}\nwhat(): x"),
        ([f"w1 | {THROWN}", "w1 |   what():  x", "w1 | Aborted (core dumped)"], f"{THROWN}\nwhat(): x"),
        ([THROWN, "  what():  x", "terminate called recursively"], f"{THROWN}\nwhat(): x"),
        ([PANIC, "boom", "note: run with `RUST_BACKTRACE=1`", "fatal runtime error: failed"], f"{PANIC}\nboom"),
        (
            [PANIC, "boom", "stack backtrace:", *["  0: f"] * 40, PANIC, "panic in a function that cannot unwind"],
            f"{PANIC}\nboom",
        ),
        (["free(): invalid size", "restarting", "malloc(): corrupted top size"], "malloc(): corrupted top size"),
    ],
)
def test_several_lines(lines, message):
    assert find(lines) == message


def test_a_long_what_is_cut():
    assert len(find([THROWN, "  what():  x", *["more"] * 100]).splitlines()) == MOST_LINES


def test_words_of_another_process_are_passed_over():
    lines = ["(Worker pid=7) free(): invalid size", "(Worker pid=8) free(): invalid pointer"]
    assert find(lines, pid=7) == "free(): invalid size"
    assert find(lines, pid=9) is None


def test_exhaustion_behind_an_exception():
    assert tells_of_exhaustion("terminate called after throwing an instance of 'std::bad_alloc'")
    assert not tells_of_exhaustion(THROWN)


def test_ordinary_output_is_no_message():
    assert find(ORDINARY) is None
    assert [kind_of(line) for line in ORDINARY] == [None] * len(ORDINARY)


@given(st.lists(st.text("abc :()[]*'\r\x1b0123456789", max_size=40), max_size=8))
def test_noise_is_no_message(lines):
    assert find(lines) is None
