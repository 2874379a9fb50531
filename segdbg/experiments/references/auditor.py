"""Starts the guard's audits in each of the job's threads, and answers what only Python can. See guard/audit.h."""

from __future__ import annotations

import dis
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_LONG_TURN = 5.0
_depths: dict[int, tuple[CodeType, dict[int, int]]] = {}
_usual_turn = sys.getswitchinterval()


def stack_depth(code: CodeType, offset: int) -> int:
    """How many values a frame has on its stack just before this instruction."""
    if id(code) not in _depths:
        _depths[id(code)] = code, _follow(code)
    return _depths[id(code)][1].get(offset, 0)


def _follow(code: CodeType) -> dict[int, int]:
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    index_at = {each.offset: index for index, each in enumerate(instructions)}
    ways = [
        (0, 0),
        *((each.target, each.depth + 1 + each.lasti) for each in vars(bytecode).get("exception_entries", ())),
    ]
    depths: dict[int, int] = {}
    while ways:
        offset, depth = ways.pop()
        for index in range(index_at[offset], len(instructions)):
            each = instructions[index]
            if each.offset in depths:
                break
            # On 3.11 a call's arguments count as gone since PRECALL, though they are still there.
            depths[each.offset] = depth + (each.argval if (each.opname, sys.version_info[1]) == ("CALL", 11) else 0)
            if each.opcode in _JUMPS:
                ways.append((each.argval, depth + dis.stack_effect(each.opcode, each.arg, jump=True)))
            if each.opname.startswith(_ENDS):
                break
            # A generator first drops a value that no instruction of its own has pushed.
            depth = max(depth + dis.stack_effect(each.opcode, each.arg, jump=False), 0)
    return depths


def keep_the_gil(is_on: bool) -> None:
    sys.setswitchinterval(_LONG_TURN if is_on else _usual_turn)


# From 3.13 a frame reports its instructions only if it has something in f_trace.
_SETTINGS = ("f_trace", True, "f_trace_opcodes", True, "f_trace_lines", False)
_ARGUMENTS = (stack_depth, keep_the_gil, *_SETTINGS)


def _audit_from(frame: FrameType) -> None:
    """The guard gives later frames their settings. 3.12 must have seen them before any tracing starts."""
    for name, value in zip(_SETTINGS[::2], _SETTINGS[1::2]):  # noqa: B905 (3.8 has no `strict`)
        setattr(frame, str(name), value)
    sys.audit("segdbg.audit", *_ARGUMENTS)


def _in_a_new_thread(frame: FrameType, *_: object) -> None:
    sys.setprofile(None)
    _audit_from(frame)


def start() -> None:
    threading.setprofile(_in_a_new_thread)
    _audit_from(sys._getframe())
