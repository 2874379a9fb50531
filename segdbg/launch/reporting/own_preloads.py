"""A sanitizer that is preloaded for the job is often in segdbg's own process too."""

import ctypes
from functools import cache


@cache
def skip_own_leak_check() -> None:
    """LeakSanitizer would list Python's leaks as segdbg exits, and put its own exit status in place of the job's."""
    process = ctypes.CDLL(None)
    if hasattr(process, "__lsan_do_leak_check") and hasattr(process, "on_exit"):
        # Exit handlers run newest first, and this one is given the status. Python has flushed its files by then.
        process.on_exit(process["_exit"], None)
