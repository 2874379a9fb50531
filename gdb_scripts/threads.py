"""Threads, their registers and their instructions."""

import contextlib
from typing import Any, Dict, List, Optional

import gdb

_WORD_MASK = (1 << 64) - 1  # gdb gives some registers as signed numbers.


def by_tid() -> Dict[int, Any]:
    """A native target has the id in the second place of a ptid, and a remote one in the second or third."""
    return {thread.ptid[1] or thread.ptid[2] or thread.ptid[0]: thread for thread in gdb.selected_inferior().threads()}


def register(frame: Any, name: str) -> int:
    return int(frame.read_register(name)) & _WORD_MASK


def context(thread: Any, names: List[str]) -> Dict[str, Any]:
    thread.switch()
    frame = gdb.newest_frame()
    registers = {}
    for name in names:
        try:
            registers[name] = register(frame, name)
        except (ValueError, gdb.error):
            continue  # this CPU has no such register
    return {"tid": thread.ptid[1], "pc": frame.pc(), "sp": register(frame, "sp"), "registers": registers}


def contexts(names: List[str]) -> List[Dict[str, Any]]:
    selected = gdb.selected_thread()
    found = []
    for thread in by_tid().values():
        try:
            found.append(context(thread, names))
        except gdb.error:
            continue  # it is exiting
    selected.switch()
    return found


def current(names: List[str]) -> Dict[str, Any]:
    """The thread that caused the stop, with its signal."""
    siginfo = gdb.parse_and_eval("$_siginfo")
    fields = siginfo["_sifields"]
    found = context(gdb.selected_thread(), names)
    found["code"] = int(siginfo["si_code"])
    found["sender"] = int(fields["_kill"]["si_pid"])
    found["address"] = int(fields["_sigfault"]["si_addr"]) & _WORD_MASK
    found["child_status"] = int(fields["_sigchld"]["si_status"])
    return found


def vectors(names: List[str]) -> List[int]:
    """The bytes of these 128-bit registers, in the thread that caused the stop."""
    frame = gdb.newest_frame()
    try:
        as_bytes = gdb.lookup_type("unsigned char").array(15)
        values = [frame.read_register(name).cast(as_bytes) for name in names]
        return [int(value[index]) for value in values for index in range(16)]
    except (ValueError, gdb.error):
        return []


def instruction(address: int) -> Optional[Dict[str, Any]]:
    try:
        (found,) = gdb.newest_frame().architecture().disassemble(address)
    except gdb.error:
        return None
    return {"text": " ".join(found["asm"].split()), "length": found["length"]}


def select_signalled(numbers: List[int]) -> Optional[int]:
    """Select a thread that has stopped at one of these signals, and return which."""
    selected = gdb.selected_thread()
    for thread in by_tid().values():
        with contextlib.suppress(gdb.error):  # it is exiting
            thread.switch()
            number = int(gdb.parse_and_eval("$_siginfo")["si_signo"])
            if number in numbers:
                return number
    selected.switch()
    return None
