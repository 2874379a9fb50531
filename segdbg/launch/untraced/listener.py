"""Where the handlers in a job's processes reach segdbg."""

import _socket as socket  # `socket` would slow the start of every job
import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress

from segdbg.launch.job.preloading import own_library, with_library
from segdbg.model.light_typing import TYPE_CHECKING

if TYPE_CHECKING:
    from segdbg.launch.untraced.handover import Handover

_SET_SIGNAL = 10  # F_SETSIG
_MOST_AT_ONCE = 256
"""Each takes descriptors. Further processes wait to be accepted."""
_PATIENCE = 5.0
"""Seconds for a connection to say all that it has to."""


class Listener:
    """It outlasts a run, because a job's descendants may.

    The socket is abstract, so it leaves no file, and a worker that has changed its user or its root can reach it.
    Any local user can too, so only a connection that knows the token in the job's environment is heard.
    """

    def __init__(self) -> None:
        self._library = own_library("handler")
        self._token, self._name = os.urandom(8).hex(), f"segdbg-{os.urandom(8).hex()}"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind(f"\0{self._name}")
        self._socket.listen(socket.SOMAXCONN)
        _wake_loop_for(self._socket)
        self.arriving: list[Handover] = []

    def added_to(self, environment: list[bytes]) -> list[bytes]:
        return with_library(environment, self._library, {"SEGDBG_HANDLER": self._token + self._name})

    def handovers(self, held: int) -> Iterator["Handover"]:
        """Those that are complete now. `held` is how many earlier ones are still open."""
        from segdbg.launch.untraced.handover import Handover

        with suppress(OSError):
            while len(self.arriving) + held < _MOST_AT_ONCE:
                line = socket.socket(fileno=self._socket._accept()[0])  # type: ignore[attr-defined]
                line.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
                _wake_loop_for(line)
                self.arriving.append(Handover(line))
        for handover in list(self.arriving):
            try:
                handover.take(self._token.encode())
            except OSError as error:
                if not isinstance(error, BlockingIOError) or time.monotonic() > handover.opened_at + _PATIENCE:
                    self.arriving.remove(handover)
                    handover.close()
            else:
                self.arriving.remove(handover)
                yield handover

    def close(self) -> None:
        """Processes that crash from now on die as they would without segdbg."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # side processes that were forked have the socket too
        self._socket.close()
        for handover in self.arriving:
            handover.close()


def _wake_loop_for(line: socket.socket) -> None:
    """The wait loop sleeps until a signal comes, and SIGCHLD is the one that it keeps for itself."""
    fcntl.fcntl(line, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(line, _SET_SIGNAL, signal.SIGCHLD)
    fcntl.fcntl(line, fcntl.F_SETFL, os.O_ASYNC)
    line.setblocking(False)
