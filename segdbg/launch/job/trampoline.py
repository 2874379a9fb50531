"""The last step before a job starts: undo all that segdbg, Python and gdb changed, then exec.

`watch` calls `become` in a forked child. gdb runs this file as a script, so it imports nothing of segdbg.
"""

import ctypes
import marshal
import os
import resource
import signal
import sys
from types import SimpleNamespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from segdbg.launch.job.inheritance import Launch


def become(launch: "Launch", failure_pipe: int) -> "NoReturn":
    """Turn into the job. If that fails, the errno goes to `failure_pipe`; else the exec closes it."""
    for name in os.listdir("/proc/self/fd"):
        if os.path.exists(f"/proc/self/fd/{name}"):  # listdir's own descriptor is in the list, but is closed by now
            os.set_inheritable(int(name), False)
    for number, holder in launch.descriptors.items():
        if holder != number:
            os.dup2(holder, number)
        os.set_inheritable(number, True)
    resource.setrlimit(resource.RLIMIT_NOFILE, launch.open_files_limit)
    if os.getpgrp() != launch.process_group:
        os.setpgid(0, launch.process_group)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN if number in launch.ignored_signals else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, launch.blocked_signals)
    # libc's, since os.execvpe rebuilds the environment from a dict and cannot run a script that has no #! line.
    ctypes.CDLL(None, use_errno=True).execvpe(launch.argv[0], c_strings(launch.argv), c_strings(launch.environment))
    os.write(failure_pipe, str(ctypes.get_errno()).encode())
    os._exit(127)


def c_strings(strings: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(strings) + 1))(*strings, None)


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as _source:
        _launch: "Any" = SimpleNamespace(**marshal.load(_source))
    # execvpe searches this process's PATH, which is gdb's.
    os.environb.pop(b"PATH", None)
    for _entry in reversed(_launch.environment):
        if _entry.startswith(b"PATH="):
            os.environb[b"PATH"] = _entry.removeprefix(b"PATH=")
    become(_launch, int(sys.argv[2]))
