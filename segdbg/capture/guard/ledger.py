"""What the guard's audits have noted on one object, as preload/guard/audit.h lays it out."""

import struct
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

from msgspec.structs import asdict, replace

from segdbg import debug_log
from segdbg.analysis.balances import Audit, AuditedMisuse, History, Verdict
from segdbg.analysis.suspects import Act, Deed, Entry
from segdbg.analysis.wording import code_name
from segdbg.capture.guard.guard_records import Records
from segdbg.capture.target import Target
from segdbg.frames.libraries import FOREIGN_CALLERS, base_name, belongs_to
from segdbg.frames.plumbing import is_library_code
from segdbg.model.facts import Frame, Loss, MemoryMisuse, PastStack

_LEDGER, _ACCOUNT, _CHANGE = struct.Struct("<4Q4I3Q"), struct.Struct("<Q2I32x"), struct.Struct("<2I3i")
_AUDIT, _DEED = struct.Struct("<2Q6I"), struct.Struct("<Q6I")
_STATIC_ACCOUNTS = 1 << 15
_MOST_STACKS_READ, _MOST_NAMED = 60, 4

Past = Callable[[int, int], PastStack | None]
"""From a position in the guard's depot, and a thread's id."""


class Ledger:
    def __init__(self, records: Records, target: Target) -> None:
        self._records, self._target = records, target
        self._accounts, self._changes, self._audits, self._deeds, _, _, *counts = self._row(
            _LEDGER, records.header.ledger, 0
        )
        self._audit_count, self._deed_count, self._last_tick, self._followed, self._followed_until = counts

    def audited(self, error: MemoryMisuse, victim: int, past: Past) -> MemoryMisuse:
        """`victim` is the address of the object that died."""
        if not self._audit_count:
            return error
        followed_until = self._followed_until if self._followed == victim else 0
        history = History(list(self._audits_of(victim)), list(self._deeds_to(victim)), self._last_tick, followed_until)
        verdict = history.verdict()
        debug_log.note(f"the balance by tick, of {self._last_tick} (followed to {followed_until}): {history.outline()}")
        birth = next((block.birth for block in self._records.blocks_around(victim)), 0)
        found = AuditedMisuse(**asdict(error), birth=birth, windows=history.next_windows())
        if not verdict:
            return found
        found = replace(found, long_call=verdict.long_call)
        # Where only ctypes or cffi ran, the line of Python is at fault, whichever of their functions it was.
        suspects = verdict.suspects
        is_foreign = all(belongs_to(each[0].library, FOREIGN_CALLERS) for each in suspects)
        if verdict.may_be_an_owner or (suspects[1:] and not is_foreign):
            return replace(found, doubt=_doubt(verdict, past))
        return replace(found, dropped=_loss(verdict, past))

    def _audits_of(self, victim: int) -> Iterator[Audit]:
        first, latest = self._account(victim)
        changes = {}
        while latest:
            latest, audit, count, owners, pointers = self._row(_CHANGE, self._changes, latest)
            changes[audit] = owners - count, pointers, count
        state: tuple[int, int, int | None] = (0, 0, None)
        for index, (tick, nanoseconds, *rest) in enumerate(self._rows(_AUDIT, self._audits, self._audit_count)):
            site, visit, tid, depth, is_in_window, sees_calls = rest
            state = changes.get(index, (0, 0, 1) if index == first else state)
            yield Audit(tick, nanoseconds / 1e9, site, visit, tid, depth, is_in_window, sees_calls, *state)

    def _account(self, victim: int) -> tuple[int | None, int]:
        """The first audit that saw it, and its latest change."""
        if blocks := self._records.blocks_around(victim):
            accounts = [self._row(_ACCOUNT, self._accounts, blocks[0].account)]
        else:
            accounts = self._rows(_ACCOUNT, self._accounts, 1 + _STATIC_ACCOUNTS)
        return next(((first, latest) for address, first, latest in accounts if address == victim), (None, 0))

    def _deeds_to(self, victim: int) -> Iterator[Deed]:
        for its_object, act, audit, depth, stack, tid, entry in self._rows(_DEED, self._deeds, self._deed_count):
            if stack and its_object in (0, victim):
                address = self._records.innermost_address(stack)
                library = self._target.libraries.at(address)
                path = library.path if library else ""
                # ctypes and cffi only do as they are told.
                if act in (Act.CALL, Act.CUT) or not belongs_to(path, FOREIGN_CALLERS):
                    yield Deed(audit, depth, path, address, Act(act), stack, tid, entry)

    def _row(self, shape: struct.Struct, table: int, index: int) -> tuple[Any, ...]:
        return shape.unpack(self._target.memory.read(table + index * shape.size, shape.size))

    def _rows(self, shape: struct.Struct, table: int, count: int) -> list[tuple[Any, ...]]:
        return list(shape.iter_unpack(self._target.memory.read(table, count * shape.size))) if count else []


def _loss(verdict: Verdict, past: Past) -> Loss | None:
    entry = verdict.suspects[0]
    act = {"released": Act.RELEASE, "unknown": None}.get(verdict.how, Act.TOUCH)
    frames = _common_caller(_stacks(entry[::-1], past, act)) or _first_function(entry, past)
    stack = past(entry[0].stack, entry[0].tid)
    if not (stack and frames):
        return None
    # The compiler may give the function a line of what it has inlined, such as Py_TYPE.
    if "/include/python3" in (frames[0].file or ""):
        frames = [replace(frames[0], file=None, line=None), *frames[1:]]
    if belongs_to(entry[0].library, FOREIGN_CALLERS):
        return Loss(tid=stack.tid, frames=frames, how="unknown")
    return Loss(tid=stack.tid, frames=frames, how=verdict.how, count=verdict.count, references=verdict.references)


def _doubt(verdict: Verdict, past: Past) -> str:
    calls = []
    for frames in filter(None, (_first_function(each, past) for each in verdict.suspects[:_MOST_NAMED])):
        lines = (f" at {base_name(each.file or '')}:{each.line}" for each in frames if each.kind == "python")
        calls.append(code_name(frames[0]) + next(lines, ""))
    if verdict.may_be_an_owner:
        return f"it may be {''.join(calls)}, but that keeps the object where no audit sees it, and may rightly own it"
    others = len(verdict.suspects) - len(calls)
    return f"it may be any of {', '.join(calls)}" + (f" and {others} more" if others else "")


def _stacks(deeds: Entry, past: Past, *acts: Act | None) -> Iterator[list[Frame]]:
    """Each without a binding tool's code at its top. One that has nothing else in that library is left out."""
    for position in list(dict.fromkeys(deed.stack for deed in deeds if deed.act in acts))[:_MOST_STACKS_READ]:
        frames = stack.frames if (stack := past(position, deeds[0].tid)) else []
        own = (index for index, each in enumerate(_in_library(frames)) if not is_library_code(each))
        if (first := next(own, None)) is not None:
            yield frames[first:]


def _in_library(frames: list[Frame]) -> list[Frame]:
    return list(takewhile(lambda each: each.module == frames[0].module, frames))


def _first_function(entry: Entry, past: Past) -> list[Frame]:
    outermost = past(entry[0].stack, entry[0].tid)
    return next(_stacks(entry, past, Act.CALL, Act.INNER_CALL), outermost.frames if outermost else [])


def _common_caller(stacks: Iterator[list[Frame]]) -> list[Frame]:
    """The first stack, from the innermost function that they all ran in. A helper of that may well be innocent."""
    frames = next(stacks, [])
    for other in stacks:
        calls, other_calls = _in_library(frames)[::-1], _in_library(other)[::-1]
        pairs = zip(calls[:-1], other_calls[:-1], strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: _site(pair[0]) == _site(pair[1]), pairs))
        while is_library_code(calls[shared]):
            shared += 1
        frames = frames[len(calls) - 1 - shared :]
    return frames


def _site(frame: Frame) -> tuple[str | None, int | str | None]:
    return frame.function, frame.line or frame.offset
