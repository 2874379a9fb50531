"""A job launched under gdb, started through the trampoline so that gdb changes nothing that it inherits."""

import marshal
import os
import signal
import sys
import time
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

from segdbg.capture.gdb.invocation import start_mi
from segdbg.capture.gdb.session import Record, Session
from segdbg.errors import CommandFailed, SegdbgError, TracingRefused
from segdbg.launch.job import trampoline
from segdbg.launch.job.inheritance import Launch
from segdbg.launch.watch.leak_checkers import checks_leaks
from segdbg.linux import permission, proc
from segdbg.linux.memory_file import memory_file
from segdbg.linux.signals import STOP_SIGNALS
from segdbg.model.stop import FATAL_SIGNALS, Context, Fault, fault_from_fields
from segdbg.native.arch import cpus

_SILENCE_CHECK = 1.0
_STOP_ON = " ".join(number.name for number in (*FATAL_SIGNALS, *STOP_SIGNALS))
# A condition for gdb: this SIGCHLD says CLD_KILLED (2) or CLD_DUMPED (3), by a signal that is a crash.
_CHILD_CRASHED = "$_siginfo.si_code > 1 && $_siginfo.si_code < 4 && ({})".format(
    " || ".join(f"$_siginfo._sifields._sigchld.si_status == {number:d}" for number in FATAL_SIGNALS)
)
_SET_UP = (
    "set startup-with-shell off",
    "set mi-async on",
    "set libthread-db-search-path /dev/null",
    "handle all nostop noprint pass",
    "handle SIGINT nostop noprint pass",
    f"handle {_STOP_ON} stop print",
    "handle SIGSTOP stop print nopass",
    "catch exec",
)
_AFTER_EXEC = (
    "delete",
    "catch exec",
    "catch load /libc[.-]",
    "catch signal SIGCHLD",
    f"condition $bpnum {_CHILD_CRASHED}",
)


class Why(Enum):
    ENDED = auto()
    SIGNAL = auto()
    BREAKPOINT = auto()
    CHILD_CRASHED = auto()
    LIBC_LOADED = auto()
    CLONING = auto()


class Halt(NamedTuple):
    """Why the job is not running."""

    why: Why
    number: int = 0
    """The signal, or the breakpoint's address. Once the job has ended: its exit status, or minus its signal."""


class Inferior:
    def __init__(self, gdb: str, launch: Launch, failure_pipe: int) -> None:
        source = memory_file({0: marshal.dumps(launch._asdict())})
        if source is None:
            raise SegdbgError("no memory file could be made to start the job with", "Use --launcher watch.")
        self._launch_file = int(os.path.basename(source))
        with open(trampoline.__file__, "rb") as script:
            script_path = f"/proc/self/fd/{script.fileno()}"
            self.session = Session(start_mi(gdb, [script.fileno(), failure_pipe, *launch.descriptors.values()]))
        for command in _SET_UP:
            self.session.console(command)
        with suppress(CommandFailed):  # a gdb that lacks the setting leaves ASLR alone
            self.session.console("set disable-randomization off")
        # Without a shell gdb splits arguments at spaces, so the script is named by its descriptor.
        self.session.console(f"set args -I -S {script_path} {source} {failure_pipe}")
        # gdb itself runs without LD_LIBRARY_PATH, but a cluster's Python may need it.
        library_path = os.environ.get("LD_LIBRARY_PATH", "")
        self.session.call("libraries.set_program", path=os.path.realpath(sys.executable), library_path=library_path)
        self.session.call("libraries.drop_breakpoints_at_exec")
        try:
            self.session.command("-exec-run")
        except CommandFailed as failure:
            self.session.close()
            raise _refusal(failure) from None
        self.pid = int(self.session.command("-list-thread-groups")["groups"][0]["pid"])
        self._next_check, self._was_dead = 0.0, False
        self.has_breakpoints = self.is_detached = False

    def close(self) -> None:
        self.session.close()
        os.close(self._launch_file)

    def wait(self, timeout: float) -> Halt | None:
        record = self.session.next_stop(timeout)
        if record and record.get("reason") == "exec":
            self.reset_breakpoints()
            if checks_leaks(self.pid) and (clone := cpus.of_kernel().call_numbers.get("clone")):
                self.session.console(f"catch syscall {clone}")
            self.resume()
            return None
        return self._halt_that_gdb_missed() if record is None else _halt(record)

    def resume(self, *, drop_signal: bool = False) -> None:
        with suppress(CommandFailed):  # SIGKILL has taken it meanwhile, and its exit comes next
            if drop_signal:
                self.session.console("queue-signal 0")
            self.session.command("-exec-continue")

    def detach(self) -> None:
        """The job stays gdb's child, and gdb leaves it a zombie when it ends."""
        self.session.command("-target-detach")
        self.is_detached = True

    def untold_signal(self) -> int | None:
        """gdb tells of one thread's stop at a time. If another's is at a crash's signal, that thread is selected."""
        number: int | None = self.session.call("threads.select_signalled", numbers=[*FATAL_SIGNALS - {signal.SIGTRAP}])
        return number

    def pass_trap(self) -> None:
        """gdb keeps SIGTRAP for itself unless it is told that this one is the job's."""
        self.session.console("signal SIGTRAP&")

    def interrupt(self) -> None:
        """Stop it with SIGSTOP. gdb's own interrupt sends SIGINT, which gdb has been told to pass on to the job."""
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGSTOP)

    def break_at(self, address: int) -> None:
        self.session.command(f"-break-insert *{address:#x}")
        self.has_breakpoints = True

    def stopped_thread(self) -> Any:
        """The thread that caused the halt: its `tid`, its registers and the fields of its siginfo."""
        return self.session.call("threads.current", names=cpus.of_kernel().wanted_registers)

    def fault(self, number: int) -> Fault:
        found = self.stopped_thread()
        fault = fault_from_fields(found["tid"], _context(found), number, found["code"], found["address"])
        floats = self.session.call("threads.vectors", names=cpus.of_kernel().float_registers)
        return fault._replace(floats=cpus.of_kernel().floats_from_gdb(bytes(floats)))

    def contexts(self) -> dict[int, Context]:
        found = self.session.call("threads.contexts", names=cpus.of_kernel().wanted_registers)
        return {thread["tid"]: _context(thread) for thread in found}

    def _halt_that_gdb_missed(self) -> Halt | None:
        """When threads die while gdb is resuming them, it may give up and never collect the process."""
        if time.monotonic() < self._next_check and not self.is_detached:
            return None
        self._next_check = time.monotonic() + _SILENCE_CHECK
        status = proc.zombie_status(self.pid)
        was_dead, self._was_dead = self._was_dead, status is not None
        if status is None or not was_dead:
            return None
        return Halt(Why.ENDED, os.waitstatus_to_exitcode(status))

    def reset_breakpoints(self) -> None:
        """Also before the process ends: gdb loses its exit if it has a breakpoint's stop left to tell of."""
        self.has_breakpoints = False
        for command in _AFTER_EXEC:
            self.session.console(command)


def _context(found: dict[str, Any]) -> Context:
    return Context(found["pc"], found["sp"], found["registers"])


def _halt(record: Record) -> Halt:
    reason = record.get("reason")
    if reason in ("exited", "exited-normally"):
        return Halt(Why.ENDED, int(record.get("exit-code", "0"), 8))
    if reason == "breakpoint-hit":
        return Halt(Why.BREAKPOINT, int(record["frame"]["addr"], 16))
    if reason in ("syscall-entry", "syscall-return"):
        return Halt(Why.CLONING)
    if reason == "solib-event":
        return Halt(Why.LIBC_LOADED)
    if "signal-name" not in record:
        return Halt(Why.CHILD_CRASHED)  # a signal catchpoint gives no reason
    name = record["signal-name"]
    number = int(name[3:]) if name[3:].isdigit() else getattr(signal, name, 0)
    return Halt(Why.ENDED, -number) if reason == "exited-signalled" else Halt(Why.SIGNAL, number)


def _refusal(failure: CommandFailed) -> TracingRefused:
    own = proc.status("self")
    refusal = permission.diagnose(own, own, permission.yama_scope(), is_child=True)
    return TracingRefused(f"{refusal.cause} ({failure.cause})", refusal.remedy)
