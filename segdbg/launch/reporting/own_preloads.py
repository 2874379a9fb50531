"""A sanitizer or an allocator that is preloaded for the job is often in segdbg's own process too."""

import ctypes
import os
from contextlib import suppress
from functools import cache


@cache
def skip_own_leak_check() -> None:
    """LeakSanitizer would list Python's leaks as segdbg exits, and put its own exit status in place of the job's."""
    process = ctypes.CDLL(None)
    if hasattr(process, "__lsan_do_leak_check") and hasattr(process, "on_exit"):
        # Exit handlers run newest first, and this one is given the status. Python has flushed its files by then.
        process.on_exit(process["_exit"], None)


@cache
def demangle_with_own_free() -> None:
    """cxxfilt gives each name to libc's `free`, which aborts if a preloaded `malloc` made it."""
    if os.environ.get("LD_PRELOAD"):
        import cxxfilt

        with suppress(cxxfilt.LibraryNotFound):  # then it demangles nothing
            whole_process = ""
            cxxfilt.default_demangler = cxxfilt.Demangler(whole_process, cxxfilt.find_any_library("stdc++", "c++"))
