"""The tests that are skipped when they run on musl, as under `make test-musl`."""

import sys

ON_MUSL = "musl" in getattr(sys.implementation, "_multiarch", "")
# Why, and parts of the tests' ids.
_SKIPPED = {
    "the guard needs glibc": ("tests/guard/", "test_with_the_guard"),
    "these tools or their libraries are built for glibc": (
        "test_sanitizer.py",
        "test_real_crashes.py*sanitizer",
        "environment/*nvcc",
        "test_samples.py::test_after_fork",
    ),
    "musl never unloads a library": ("test_cause[bad_jump]",),
    "musl keeps no copy of a failed assert's words": ("stderr_is_lost[*fail_assert",),
    "libgcc cannot unwind through a signal frame there, even without segdbg": ("can_unwind_and_return",),
    "it waits for glibc's tgkill": ("one_that_is_dying_beside_it",),
    "musl's raise leaves no sign of the signal in a handler's frame": ("beneath_faulthandler[lib.fail_assert",),
    "neither musl nor this libpython has debug info": ("test_a_kept_index_",),
    "musl's default mutex records no owner": ("test_samples.py::test_deadlock", "test_a_deadlock_between_"),
}


def why_skipped(test: str) -> str | None:
    found = (why for why, parts in _SKIPPED.items() for part in parts if all(p in test for p in part.split("*")))
    return next(found, None) if ON_MUSL else None
