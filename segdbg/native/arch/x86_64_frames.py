"""Works out unwind information from x86-64 code that has none, by following what it does to the stack pointer."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from segdbg.native.elf.unwind_table import FrameRule
from segdbg.native.memory import WORD

# DWARF's numbers for the registers.
_RBP, _RSP, RETURN_COLUMN = 6, 7, 16
_KEPT = {"%rbx": 3, "%rbp": _RBP, "%r12": 12, "%r13": 13, "%r14": 14, "%r15": 15}
_IN_UCONTEXT = (8, 9, 10, 11, 12, 13, 14, 15, 5, 4, _RBP, 3, 1, 0, 2, _RSP, RETURN_COLUMN)
_UCONTEXT_REGISTERS = 40

SIGNAL_RETURN = bytes.fromhex("48c7c00f000000 0f05")  # mov $15,%rax; syscall
SIGNAL_RULE = FrameRule(
    _RSP,
    _UCONTEXT_REGISTERS + WORD * _IN_UCONTEXT.index(_RSP),
    {register: _UCONTEXT_REGISTERS + WORD * index for index, register in enumerate(_IN_UCONTEXT)},
    is_signal=True,
)
OUTERMOST_RULE = FrameRule(_RSP, WORD, {})

# An older gdb puts a `q` after these mnemonics.
_PARTS = re.compile(r"(?:(?:repz?|bnd|notrack) )*(?:(ret|call|push|pop|jmp|leave)q|(\S+))(?: (\S+).*)?")
_ADDS = re.compile(r"(add|sub) \$(0x\w+),%rsp")
_COPIES = re.compile(r"(?:mov (%r[sb]p)|lea (-?0x\w+)?\((%r[sb]p)\)),(%r[sb]p)")
_WRITES = re.compile(r"(?!cmp|test|bt |push|call|j)\S+ (?:.*,)?%[re]?([sb]p)l?")
_DIRECT_CALL = 5  # bytes
_MOST_STEPS = 5000

Listing = Callable[[int], tuple[str, int] | None]
"""The instruction at an address, as gdb prints it, and its length."""


class _Place(NamedTuple):
    """An address on the stack, from the value that a register had where the walk began."""

    base: int
    offset: int

    def plus(self, more: int) -> "_Place":
        return _Place(self.base, self.offset + more)


class _State(NamedTuple):
    """None is a register whose value the walk has lost."""

    rsp: _Place | None = _Place(_RSP, 0)
    rbp: _Place | None = _Place(_RBP, 0)
    pushed: Mapping[str, _Place] = {}
    popped: Mapping[str, _Place] = {}


class _Step(NamedTuple):
    code: range
    mnemonic: str
    operands: str
    before: _State

    @property
    def target(self) -> int | None:
        """Where a direct call or jump goes."""
        is_direct = self.mnemonic.startswith(("call", "j")) and self.operands.startswith("0x")
        return int(self.operands, 16) if is_direct else None


class Walker:
    def __init__(self, listing: Listing, never_return: Collection[int]) -> None:
        """`never_return` are the starts of the functions that do not: what follows a call to one is other code."""
        self._listing, self._never_return = listing, never_return

    def rule_from_start(self, start: int, address: int) -> FrameRule | None:
        """By what the function that begins at `start` has pushed on its way to `address`."""
        state = next((step.before for step in self._walk(start) if address in step.code), None)
        if state is None:
            return None
        for register, place in ((_RSP, state.rsp), (_RBP, state.rbp)):
            if place and place.base == _RSP:
                saved = {_KEPT[name]: slot.offset - place.offset for name, slot in state.pushed.items()}
                return FrameRule(register, WORD - place.offset, saved | {RETURN_COLUMN: -place.offset})
        return None

    def rule_from_return(self, address: int) -> FrameRule | None:
        """By what the code at `address` will pop before it returns. That needs no symbol to tell where it began."""
        by_jump = None
        for step in self._walk(address):
            if step.mnemonic == "ret" and (rule := _rule_at_return(step.before)):
                return rule
            # It is a tail call if the frame has just been taken down, and otherwise a `switch`.
            is_indirect = step.mnemonic == "jmp" and step.target is None
            if is_indirect and (step.before.popped or "(%rip)" in step.operands):
                by_jump = by_jump or _rule_at_return(step.before)
        return by_jump

    def reached_from(self, start: int) -> set[int]:
        """The addresses of a function's code, and of those that it ends by jumping to."""
        return {address for step in self._walk(start) for address in step.code}

    def called_from(self, start: int) -> set[int | None]:
        return {step.target for step in self._walk(start) if step.mnemonic == "call"}

    def follows_last_call(self, address: int) -> bool:
        """Whether it is the return address of a call that never returns."""
        step = next(self._walk(address - _DIRECT_CALL), None)
        return step is not None and step.mnemonic == "call" and step.target in self._never_return

    def _walk(self, start: int) -> Iterator[_Step]:
        """Each instruction that can be reached, once. Compiled code has the same frame there by every path."""
        waiting = [(start, _State())]
        seen: set[int] = set()
        while waiting and len(seen) < _MOST_STEPS:
            address, state = waiting.pop()
            if address in seen or not (found := self._listing(address)) or not (parts := _PARTS.fullmatch(found[0])):
                continue
            seen.add(address)
            step = _Step(range(address, address + found[1]), parts[1] or parts[2], parts[3] or "", state)
            yield step
            if step.mnemonic.startswith("j") and step.target:
                waiting.append((step.target, state))
            # musl's failed checks are a `hlt`, which the compiler takes for an ordinary instruction.
            is_last = step.mnemonic in ("ret", "jmp", "ud2", "int3", "(bad)")
            if not is_last and step.target not in (self._never_return if step.mnemonic == "call" else ()):
                waiting.append((step.code.stop, _after(step.mnemonic, step.operands, state)))


def _after(mnemonic: str, operands: str, state: _State) -> _State:
    text, rsp = f"{mnemonic} {operands}", state.rsp
    if mnemonic == "leave":
        return _after("pop", "%rbp", state._replace(rsp=state.rbp))
    if mnemonic == "push" and rsp:
        saves = {operands: rsp.plus(-WORD)} if operands in _KEPT else {}
        return state._replace(rsp=rsp.plus(-WORD), pushed={**saves, **state.pushed})
    if mnemonic == "pop" and rsp:
        # Popping what the walk saw pushed only gives a register back the value that it had.
        pushed = {name: place for name, place in state.pushed.items() if (name, place) != (operands, rsp)}
        loads = {operands: rsp} if operands in _KEPT and pushed == state.pushed else {}
        return _State(rsp.plus(WORD), None if operands == "%rbp" else state.rbp, pushed, {**state.popped, **loads})
    if (adds := _ADDS.fullmatch(text)) and rsp:
        size = int.from_bytes(int(adds[2], 16).to_bytes(WORD, "big"), "big", signed=True)
        return state._replace(rsp=rsp.plus(size if adds[1] == "add" else -size))
    value = None
    if copies := _COPIES.fullmatch(text):
        source = rsp if "%rsp" in (copies[1], copies[3]) else state.rbp
        value = source and source.plus(int(copies[2] or "0", 16))
    if writes := _WRITES.fullmatch(text):
        return state._replace(rsp=value) if writes[1] == "sp" else state._replace(rbp=value)
    return state


def _rule_at_return(state: _State) -> FrameRule | None:
    slot = state.rsp
    if slot is None or slot.offset < 0:
        return None
    saved = {_KEPT[name]: place.offset for name, place in state.popped.items() if place.base == slot.base}
    return FrameRule(slot.base, slot.offset + WORD, saved | {RETURN_COLUMN: slot.offset})
