"""A file in memory through which `segdbg attach` asks a running segdbg for snapshots of its job.

The file has no name but /proc/PID/fd/N, which the kernel opens only for that process's own user and for root. So
segdbg listens on nothing and checks no credentials. The first byte is the state, the rest of the first line is the
request, and each further line is a report.
"""

import os
from functools import cache

from segdbg.linux.memory_file import memory_descriptor

NAME = "segdbg-requests"
ASKED, AT_WORK, ANSWERED = b"?", b".", b"!"
_LONGEST_REQUEST = 1 << 16


class Mailbox:
    def __init__(self) -> None:
        self._descriptor = memory_descriptor(NAME)

    def take_request(self) -> bytes | None:
        try:
            if os.pread(self._descriptor, 1, 0) != ASKED:
                return None
            os.pwrite(self._descriptor, AT_WORK, 0)
            return os.pread(self._descriptor, _LONGEST_REQUEST, 1)
        except OSError:  # the file could not be made, or a limit forbids writing to it
            return None

    def add(self, line: bytes) -> None:
        """Several workers may do this at once."""
        with open(f"/proc/self/fd/{self._descriptor}", "ab", buffering=0) as file:
            file.write(line + b"\n")

    def finish(self) -> None:
        os.pwrite(self._descriptor, ANSWERED, 0)


@cache
def mailbox_of(_pid: int) -> Mailbox:
    """One for each process, however many runs it makes."""
    return Mailbox()
