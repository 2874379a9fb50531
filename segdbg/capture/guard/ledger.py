"""What the guard's audits have noted on one object, as preload/guard/audit.h lays it out."""

import struct
from collections.abc import Callable, Iterator
from itertools import dropwhile
from typing import Any

from msgspec.structs import asdict, replace

from segdbg import debug_log
from segdbg.analysis.balances import Act, Audit, AuditedMisuse, Deed, History, Verdict
from segdbg.capture.guard.guard_records import Records
from segdbg.capture.target import Target
from segdbg.frames.libraries import FOREIGN_CALLERS, belongs_to
from segdbg.frames.plumbing import is_library_code
from segdbg.model.facts import Loss, MemoryMisuse, PastStack

_LEDGER, _ACCOUNT, _CHANGE = struct.Struct("<4Q4IQ"), struct.Struct("<Q2I32x"), struct.Struct("<2I3i")
_AUDIT, _DEED = struct.Struct("<2Q6I"), struct.Struct("<Q5I4x")
_STATIC_ACCOUNTS = 1 << 15
_MOST_STACKS_READ = 60

Past = Callable[[int, int], PastStack | None]
"""From a position in the guard's depot, and a thread's id."""


class Ledger:
    def __init__(self, records: Records, target: Target) -> None:
        self._records, self._target = records, target
        self._accounts, self._changes, self._audits, self._deeds, _, _, *counts = self._row(
            _LEDGER, records.header.ledger, 0
        )
        self._audit_count, self._deed_count, self._last_tick = counts

    def audited(self, error: MemoryMisuse, victim: int, past: Past) -> MemoryMisuse:
        """`victim` is the address of the object that died."""
        if not self._audit_count:
            return error
        history = History(list(self._audits_of(victim)), list(self._deeds_to(victim)), self._last_tick)
        verdict = history.verdict()
        debug_log.note(f"the balance by tick, of {self._last_tick}: {history.outline()}")
        error = replace(error, dropped=verdict and _loss(verdict, past))
        return AuditedMisuse(**asdict(error), windows=history.next_windows())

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
        for its_object, act, audit, depth, stack, tid in self._rows(_DEED, self._deeds, self._deed_count):
            if stack and its_object in (0, victim):
                address = self._records.innermost_address(stack)
                library = self._target.libraries.at(address)
                path = library.path if library else ""
                # ctypes and cffi only do as they are told.
                if act == Act.CALL or not belongs_to(path, FOREIGN_CALLERS):
                    yield Deed(audit, depth, path, address, Act(act), stack, tid)

    def _row(self, shape: struct.Struct, table: int, index: int) -> tuple[Any, ...]:
        return shape.unpack(self._target.memory.read(table + index * shape.size, shape.size))

    def _rows(self, shape: struct.Struct, table: int, count: int) -> list[tuple[Any, ...]]:
        return list(shape.iter_unpack(self._target.memory.read(table, count * shape.size))) if count else []


def _loss(verdict: Verdict, past: Past) -> Loss | None:
    """Where it last released or held the object, or else its first function. A binding tool's code is passed over."""
    act = Act.RELEASE if verdict.how == "released" else Act.TOUCH
    latest = [deed for deed in reversed(verdict.deeds) if deed.act is act][:_MOST_STACKS_READ]
    calls = [deed for deed in verdict.deeds if deed.act in (Act.CALL, Act.INNER_CALL)][:_MOST_STACKS_READ]
    for deed in (each for each in [*latest, *calls] if not belongs_to(each.library, FOREIGN_CALLERS)):
        stack = past(deed.stack, deed.tid)
        frames = list(dropwhile(is_library_code, stack.frames)) if stack else []
        if stack and frames and frames[0].module == stack.frames[0].module:
            break
    else:
        deed = (calls or verdict.deeds)[0]
        stack = past(deed.stack, deed.tid)
        frames = stack.frames if stack else []
    if not (stack and frames):
        return None
    return Loss(tid=stack.tid, frames=frames, how=verdict.how, count=verdict.count, references=verdict.references)
