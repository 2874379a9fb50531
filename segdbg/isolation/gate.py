"""Answers for a job's system calls. It notes what the job is refused, and refuses what no namespace would."""

import errno
import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

from segdbg import debug_log
from segdbg.isolation import processes, seccomp
from segdbg.isolation.file_rules import FileRules
from segdbg.isolation.means import Kind, Means
from segdbg.isolation.refusals import Need, Refusal
from segdbg.isolation.seccomp import Call
from segdbg.isolation.socket_rules import SocketRules
from segdbg.isolation.system_calls import ON_A_PROCESS, ON_FILES, SHARED_IPC

_PRIORITY_OF_A_PROCESS = 0


def put_up(means: Means, line: socket.socket) -> None:
    """In the job. A call is held only where that is needed, since waiting changes the job's timing."""
    must_guard_network = not (means.own_network or means.reaches_out)
    names = ["connect", "sendto", *(ON_FILES if means.watches_files else ())]
    names += ["bind", "sendmsg", "sendmmsg"] if must_guard_network or means.kind is Kind.COPY else []
    names += ["kill"] if means.own_processes else ON_A_PROCESS
    names += () if means.own_mounts else SHARED_IPC
    is_strict = must_guard_network or not means.own_processes
    seccomp.install(names, line, is_strict=is_strict, holds_every_open=means.watches_reading)


class Gate:
    """`machine` is a descriptor of a /proc/PID folder outside the sandbox."""

    def __init__(
        self, means: Means, root: str, outlets: Sequence[str], variables: Mapping[str, str], machine: int
    ) -> None:
        self._means, self._machine = means, machine
        self.refused: list[Refusal] = []
        self.files = FileRules(means, [root, *outlets], self.refused)
        self.sockets = SocketRules(means, variables, machine, self.files, self.refused)

    def judge(self, call: Call) -> int | None:
        try:
            if call.name in ON_FILES:
                return self.files.judge(call)
            if call.name in ON_A_PROCESS:
                return self._judge_process(call)
            if call.name in SHARED_IPC:
                self.refused.append(Refusal(Need.OTHER, "the machine's System V IPC or message queues"))
                return errno.EACCES
            return self.sockets.judge(call)
        except (OSError, ValueError, OverflowError):  # a bad pointer, or a process whose memory is closed
            debug_log.note_failure(f"judging {call.name}")
            if self._means.own_processes and self._means.own_network:
                return None
            self.refused.append(Refusal(Need.OTHER, f"a call of {call.name} that segdbg could not read"))
            return errno.EACCES

    def _judge_process(self, call: Call) -> int | None:
        target = call.integer(ON_A_PROCESS[call.name])
        if call.name == "setpriority" and call.integer(0) != _PRIORITY_OF_A_PROCESS:
            return errno.EACCES
        if self._means.own_processes:
            if target > 0 and not os.path.exists(f"/proc/{target}") and self._is_running_outside(target):
                self.refused.append(Refusal(Need.OTHER, f"a signal to process {target}"))
            return None
        only_looks = (call.name, call.integer(1)) == ("kill", 0) or (call.name, call.arguments[2]) == ("prlimit64", 0)
        if only_looks or (processes.is_own(target) if target > 0 else processes.is_own_group(-target)):
            return None
        if target != -1 and not os.path.exists(f"/proc/{abs(target)}"):
            return errno.ESRCH
        what = "a signal to" if "kill" in call.name else "access to"
        self.refused.append(Refusal(Need.OTHER, f"{what} {f'process {abs(target)}' if target != -1 else 'all others'}"))
        return errno.EPERM

    def _is_running_outside(self, pid: int) -> bool:
        """The kernel's threads, which have the lowest ids as a sandbox's processes do, have no command line."""
        with suppress(OSError), open(os.open(f"../{pid}/cmdline", os.O_RDONLY, dir_fd=self._machine), "rb") as file:
            return bool(file.read(1))
        return False
