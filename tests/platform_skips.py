"""The tests that are skipped on musl or on aarch64, as under `make test-musl` and `make test-aarch64`."""

import platform
import sys

ON_MUSL = "musl" in getattr(sys.implementation, "_multiarch", "")
ON_AARCH64 = platform.machine() == "aarch64"
# Why, and parts of the tests' ids.
_NOT_ON_MUSL = {
    "the guard needs glibc": ("tests/guard/", "test_with_the_guard"),
    "these tools or their libraries are built for glibc": (
        "test_sanitizer.py",
        "test_real_crashes.py*sanitizer",
        "environment/*nvcc",
        "test_samples.py::test_after_fork",
    ),
    "musl never unloads a library": ("test_cause[bad_jump]",),
    "its program needs on_exit, which musl lacks": ("test_exit_race.py",),
    "musl keeps no copy of a failed assert's words": ("stderr_is_lost[*fail_assert",),
    "libgcc cannot unwind through a signal frame there, even without segdbg": ("can_unwind_and_return",),
    "it waits for glibc's tgkill": ("one_that_is_dying_beside_it",),
    "musl's raise leaves no sign of the signal in a handler's frame": ("beneath_faulthandler[lib.fail_assert",),
    "neither musl nor this libpython has debug info": ("test_a_kept_index_",),
    "musl's default mutex records no owner": ("test_samples.py::test_deadlock", "test_a_deadlock_between_"),
}
_NOT_ON_AARCH64 = {
    "this CPU faults otherwise, and tests/aarch64 has its cases": (
        "test_each_fatal_signal*0x4141",
        "test_each_fatal_signal*lib.trap",
        "test_each_fatal_signal*lib.breakpoint",
        "test_cause[misaligned_access]",
    ),
    "a division never faults": ("test_each_fatal_signal*lib.divide", "test_cause[integer_division]"),
}
_SKIPPED = (_NOT_ON_MUSL if ON_MUSL else {}) | (_NOT_ON_AARCH64 if ON_AARCH64 else {})


def why_skipped(test: str) -> str | None:
    found = (why for why, parts in _SKIPPED.items() for part in parts if all(p in test for p in part.split("*")))
    return next(found, None)
