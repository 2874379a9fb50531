"""One connection from the handler, which ends as a held process."""

import _socket as socket  # `socket` would slow the start of every job
import struct
import time
from contextlib import suppress

from segdbg.launch.crash_policy import CrashPolicy
from segdbg.launch.untraced.messages import GREETING_SIZE, MOMENT_SIZE, Greeting, read_greeting, read_moment
from segdbg.linux import proc
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.stop import Context, Reason, Stop
from segdbg.native.arch import cpus
from segdbg.native.arch.cpu import EINTR, SystemCall

_STAY, _GO = b"s", b"g"
_HEALTHY = (Reason.HANDLER_STUCK, Reason.WAITS_FOR_WORKER)
_CREDENTIALS, _DESCRIPTOR = struct.Struct("=iII"), struct.Struct("=i")
_ROOM_FOR_BOTH = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(_DESCRIPTOR.size)


class Handover:
    """The handler greets, is told to stay, stops the other threads, and waits until `close`.

    On a line that does not block, `take` raises BlockingIOError until all has come, and can be tried again.
    Any other OSError means that the process has gone, or is no part of the job.
    """

    def __init__(self, line: socket.socket) -> None:
        self._line = line
        self.opened_at, self._time = time.monotonic(), time.time()
        self.greeting: Greeting | None = None
        self.pid = 0
        self._passed_memory: ProcessMemory | None = None
        self._tids: dict[int, int] = {}
        self._blocked: dict[int, proc.Blocked] = {}
        self._contexts: dict[int, Context] = {}

    def take(self, token: bytes | None) -> None:
        """Read all that the handler has to say. `token` is None on a line that nobody else can reach."""
        if (self.greeting or self._greet(token)).reason not in _HEALTHY:
            self._await_threads()

    def _greet(self, token: bytes | None) -> Greeting:
        data, extras, _, _ = self._line.recvmsg(GREETING_SIZE, _ROOM_FOR_BOTH, socket.MSG_CMSG_CLOEXEC)
        for _, kind, value in extras:
            if kind == socket.SCM_CREDENTIALS:
                self.pid = _CREDENTIALS.unpack(value)[0]  # the kernel's word, and as segdbg's /proc has it
            elif kind == socket.SCM_RIGHTS:
                for (descriptor,) in _DESCRIPTOR.iter_unpack(value):
                    self._keep_memory(ProcessMemory.already_open(descriptor))
        greeting = read_greeting(data)
        if greeting is None or token not in (None, greeting.token):
            raise ConnectionError
        self.greeting, self.pid = greeting, self.pid or greeting.pid
        if greeting.reason not in _HEALTHY:
            self._tids = proc.threads_by_own_id(self.pid)
            self._note_waits()
            self.keep_waiting()
        return greeting

    @property
    def is_of_crash(self) -> bool:
        return self.greeting is not None and self.greeting.reason not in _HEALTHY

    def keep_waiting(self) -> None:
        self._line.send(_STAY, socket.MSG_NOSIGNAL)

    def _await_threads(self) -> None:
        while len(data := self._line.recv(MOMENT_SIZE)) == MOMENT_SIZE:
            moment = read_moment(data)
            if moment.tid not in self._tids:  # it was started after the greeting
                self._tids = proc.threads_by_own_id(self.pid)
            if tid := self._tids.get(moment.tid):
                self._contexts[tid] = self._in_its_call(tid, moment.context)
        if not data:
            raise ConnectionError

    def held(self, policy: CrashPolicy) -> tuple[Stop, ProcessMemory] | None:
        """None if the process is leaving with no fault's handler on its stack."""
        assert self.greeting
        own, reason = self.greeting.own, self.greeting.reason
        tid = self._tids.get(own.tid, self.pid)
        memory, self._passed_memory = self._passed_memory or ProcessMemory(tid), None
        for moment in self.greeting.handled:
            if moment.tid in self._tids:  # a fork inherits its parent's
                policy.remember(fault := moment.fault(self._tids[moment.tid], memory))
                if moment.was_told:
                    policy.reported += (fault,)
        contexts = dict(sorted({**self._contexts, tid: own.context}.items()))
        with policy.reading(memory):
            if reason is Reason.FATAL:
                return policy.fatal_stop(self.pid, self._time, contexts, own.fault(tid, memory)), memory
            if suspects := policy.unfinished(tid, own.context.sp):
                return Stop(self.pid, reason, self._time, contexts, None, suspects, policy.reported), memory
        memory.close()
        return None

    @property
    def threads(self) -> list[int]:
        return list(self._tids.values())

    def close(self) -> None:
        """Closing alone would not let the process go, since captures that were forked meanwhile have the line too."""
        with suppress(OSError):
            self._line.send(_GO, socket.MSG_NOSIGNAL)
        self._line.close()
        self._keep_memory(None)

    def _keep_memory(self, memory: ProcessMemory | None) -> None:
        if self._passed_memory:
            self._passed_memory.close()
        self._passed_memory = memory

    def _note_waits(self) -> None:
        """The signal that stops a thread also ends its system call, and leaves no trace of which one that was."""
        for tid in self._tids.values():
            with suppress(OSError):
                if (blocked := proc.blocked_at(tid)) and blocked.arguments:
                    self._blocked[tid] = blocked

    def _in_its_call(self, tid: int, context: Context) -> Context:
        cpu, blocked = cpus.of_kernel(), self._blocked.get(tid)
        if blocked and blocked.sp == context.sp and (name := cpu.call_name(blocked.call)):
            return cpu.in_call(context, SystemCall(name, blocked.arguments, -EINTR))
        return context
