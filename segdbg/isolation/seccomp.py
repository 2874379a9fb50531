"""A seccomp filter that holds chosen system calls until another process has answered for them. It needs Linux 5.5."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from segdbg.isolation import kernel, system_calls
from segdbg.isolation.system_calls import NUMBERS

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK, _MISSING = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_FILTER, _WITH_LISTENER, _CONTINUE = 1, 8, 1
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
# A signal that comes while a call is held makes it fail. These two leave the least time for that.
_DEAF_TO_SIGNALS, _WAKE_AT_ONCE = 32, 1
_OPENS = ("open", "openat")
_STEP, _QUESTION, _ANSWER = struct.Struct("HBBI"), struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_HANDING_OVER = socket.MSG_EOR | socket.MSG_NOSIGNAL | socket.MSG_DONTROUTE
"""The flags of the one `sendmsg` that cannot wait for an answer, since it hands the listener over."""
_EVERY_BIT = 0xFFFFFFFF
_PAGE = 4096
_NAMES = {number: name for name, number in NUMBERS.items()}
Step = tuple[int, int, int, int]


class Call(NamedTuple):
    """A thread waits in it."""

    name: str
    tid: int
    arguments: tuple[int, ...]

    def integer(self, position: int) -> int:
        return ctypes.c_int(self.arguments[position]).value

    def memory(self, address: int, size: int) -> bytes:
        descriptor = os.open(f"/proc/{self.tid}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, address)
        finally:
            os.close(descriptor)

    def text(self, position: int) -> str:
        address = self.arguments[position]
        return os.fsdecode(self.memory(address, _PAGE).partition(b"\0")[0]) if address else ""


def install(names: Collection[str], line: socket.socket, *, is_strict: bool, holds_every_open: bool) -> None:
    """In this process and its descendants. The listener goes down `line`. Strictly, unknown calls fail."""
    rules = {name: [(_RETURN, 0, 0, _ASK)] if holds_every_open and name in _OPENS else _rule(name) for name in names}
    code = ctypes.create_string_buffer(b"".join(_STEP.pack(*step) for step in _program(rules, is_strict)))
    program = struct.pack("HP", len(code) // _STEP.size, ctypes.addressof(code))
    try:
        listener = kernel.call("syscall", NUMBERS["seccomp"], _SET_FILTER, _WITH_LISTENER | _DEAF_TO_SIGNALS, program)
    except OSError:  # before Linux 5.19
        listener = kernel.call("syscall", NUMBERS["seccomp"], _SET_FILTER, _WITH_LISTENER, program)
    with suppress(OSError):  # before Linux 6.6
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_AT_ONCE)
    line.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))], _HANDING_OVER)
    os.close(listener)


def answer_one(listener: int, judge: Callable[[Call], int | None]) -> None:
    """`judge` gives an errno, 0 if it has done the call's work itself, or None to let the call go on."""
    with suppress(FileNotFoundError, InterruptedError):  # a signal has taken the thread out of its call
        fcntl.ioctl(listener, _RECEIVE, question := bytearray(_QUESTION.size))
        key, tid, _, number, _, _, *arguments = _QUESTION.unpack(question)
        error = judge(Call(_NAMES[number], tid, tuple(arguments)))
        fcntl.ioctl(listener, _SEND, _ANSWER.pack(key, 0, -(error or 0), _CONTINUE if error is None else 0))


def _program(rules: dict[str, list[Step]], is_strict: bool) -> list[Step]:
    otherwise = (_RETURN, 0, 0, _MISSING if is_strict else _ALLOW)
    architecture = system_calls.AUDIT_ARCHITECTURES[os.uname().machine]
    steps = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, architecture), otherwise]
    steps += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_AT_LEAST, 0, 1, system_calls.FIRST_UNKNOWN), otherwise]
    rules = rules | {name: [otherwise] for name in system_calls.UNREADABLE}
    for name in rules.keys() & NUMBERS.keys():
        steps += [(_IF_EQUAL, 0, len(rules[name]), NUMBERS[name]), *rules[name]]
    return [*steps, (_RETURN, 0, 0, _ALLOW)]


def _rule(name: str) -> list[Step]:
    """The commonest calls are harmless by one of their arguments, and are not held."""
    if name in _OPENS:
        return _by_argument(1 if name == "open" else 2, [(_IF_ANY_BIT, system_calls.WRITING)], _ASK, _ALLOW)
    if name == "ioctl":
        return _by_argument(1, [(_IF_EQUAL, each) for each in system_calls.FILE_ATTRIBUTE_REQUESTS], _ASK, _ALLOW)
    if name == "flock":
        return _by_argument(1, [(_IF_ANY_BIT, fcntl.LOCK_EX)], _ASK, _ALLOW)
    if name == "sendto":  # the length of its address
        return _by_argument(5, [(_IF_ANY_BIT, _EVERY_BIT)], _ASK, _ALLOW)
    if name == "sendmsg":
        return _by_argument(2, [(_IF_EQUAL, _HANDING_OVER)], _ALLOW, _ASK)
    if name in system_calls.ON_A_PROCESS:  # 0 is the caller, or its own group
        return _by_argument(system_calls.ON_A_PROCESS[name], [(_IF_EQUAL, 0)], _ALLOW, _ASK)
    return [(_RETURN, 0, 0, _ASK)]


def _by_argument(position: int, tests: list[tuple[int, int]], if_any: int, if_none: int) -> list[Step]:
    jumps = [(test, len(tests) - index, 0, value) for index, (test, value) in enumerate(tests)]
    return [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * position), *jumps, (_RETURN, 0, 0, if_none), (_RETURN, 0, 0, if_any)]
