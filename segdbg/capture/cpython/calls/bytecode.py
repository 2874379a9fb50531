"""The instruction that a frame is at, and its operands. A running frame does not record how deep its stack is."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from segdbg.capture.cpython.code import INSTRUCTION

_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_ENDS |= {"JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}


class _Opcode(NamedTuple):
    name: str
    caches: int
    jump: str
    effect: list[int]
    effect_of_jump: list[int]


class Instruction(NamedTuple):
    name: str
    argument: int
    depth: int
    depth_after: int
    keywords: int | None
    """On 3.11 and 3.12: which constant has the names of a call's last arguments."""


@functools.cache
def _opcodes() -> dict[int, dict[int, _Opcode]]:
    table = Path(__file__).parent.parent / "builds" / "opcodes.json"
    return msgspec.json.decode(table.read_bytes(), type=dict[int, dict[int, _Opcode]])


def instruction_at(minor: int, code: bytes, offset: int, handlers: Iterable[tuple[int, int]]) -> Instruction | None:
    """It follows the code from its start and from each handler, which is given with its depth."""
    opcodes, unit = _opcodes().get(minor, {}), INSTRUCTION if minor >= 10 else 1
    ways, seen = [(0, 0), *handlers], set()
    found, in_finally = None, []
    while ways:
        at, depth = ways.pop()
        argument, keywords, start = 0, None, at
        while at not in seen and 0 <= at < len(code) - 1 and (opcode := opcodes.get(code[at])):
            seen.add(at)
            argument, end = argument << 8 | code[at + 1], at + INSTRUCTION * (1 + opcode.caches)
            if opcode.name != "EXTENDED_ARG":
                # A generator first drops a value that no instruction of its own has pushed.
                after = max(depth + _effect(opcode.effect, argument), 0)
                if start <= offset < end:
                    found = Instruction(opcode.name, argument, depth, after, keywords)
                if opcode.jump and opcode.name != "END_ASYNC_FOR":
                    target = {"to": 0, "on": end, "back": end - 2 * argument * unit}[opcode.jump] + argument * unit
                    ways.append((target, depth + _effect(opcode.effect_of_jump, argument)))
                in_finally += {"BEGIN_FINALLY": [(at, 1)], "END_FINALLY": [(at, 0)]}.get(opcode.name, [])
                if opcode.name in _ENDS:
                    break
                keywords = argument if opcode.name == "KW_NAMES" else keywords if opcode.name == "PRECALL" else None
                depth, argument, start = after, 0, end
            at = end
    # On 3.8, how deep a `finally` block runs depends on how it was entered.
    return None if max((each for each in in_finally if each[0] < offset), default=(0, 0))[1] else found


def _effect(row: list[int], argument: int) -> int:
    factor, *rest = row
    return factor * argument + rest[argument % len(rest)]
