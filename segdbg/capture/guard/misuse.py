"""Which block a crash under the guard has misused, and how."""

from typing import NamedTuple

from segdbg.capture.guard.guard_records import Block, Records, State
from segdbg.capture.target import Target
from segdbg.frames.libraries import GUARD, belongs_to
from segdbg.model.facts import REFERENCE_COUNT, Signal, Thread

# As enum misuse in guard.h.
_KINDS = (None, "use-after-free", "double-free", "invalid-free", "overflow", "underflow", REFERENCE_COUNT)
_DAMAGE = ("use-after-free", "overflow", "underflow")
_WIDEST_ACCESS = 64


class Misuse(NamedTuple):
    kind: str
    address: int | None
    """None if only a pointer that was read from the block is known."""
    block: Block | None
    found_later: bool = False


def find_misuse(records: Records, signal: Signal, thread: Thread, target: Target) -> Misuse | None:
    misuse = _misuse(records, signal, thread, target)
    if not (misuse and misuse.block and misuse.kind == "use-after-free"):
        return misuse
    is_object = records.was_used_as_object(misuse.block, misuse.address, list(signal.register_values.values()))
    return misuse._replace(kind=REFERENCE_COUNT) if is_object else misuse


def _misuse(records: Records, signal: Signal, thread: Thread, target: Target) -> Misuse | None:
    header = records.header
    if header.misuse and target.tid_known_as(header.misuse_tid) == thread.tid:
        kind = str(_KINDS[header.misuse])
        block = records.block(header.misused_block) if header.misused_block else None
        if kind == "invalid-free" and (poisoned := records.source_of_poison(header.misused_address)):
            return Misuse("use-after-free", None, poisoned)
        return Misuse(kind, header.misused_address, block, found_later=kind in _DAMAGE)
    if signal.name != "SIGSEGV" or signal.address is None or _is_guards_own_fault(thread):
        return None
    address = int(signal.address, 16)
    pointers = target.cpu.pointers_to(address, target.cpu.decode(signal.instruction or ""), signal.register_values)
    # A field's offset or an index may have taken the address far from the poison itself.
    if poisoned := next(filter(None, map(records.source_of_poison, pointers or [address])), None):
        return Misuse("use-after-free", None, poisoned)
    block = records.unmapped_at(address) or _block_meant(records, address, pointers, target.page_size)
    if block is None:
        return None
    if block.state == State.FREED:
        return Misuse("use-after-free", address, block)
    return Misuse("underflow" if address < block.address else "overflow", address, block)


def _block_meant(records: Records, address: int, pointers: list[int], page_size: int) -> Block | None:
    """None if the address may as well be a wild one, or if the job has protected a block of its own."""
    around = records.blocks_around(address)
    if any(block.state == State.LIVE and not block.distance_to(address) for block in around):
        return None
    # A large index may lead anywhere, even into a freed block. The pointer that it was added to says which is meant.
    for pointer in pointers:
        for block in records.blocks_around(pointer):
            if not block.distance_to(pointer):
                return block
    reach = {State.LIVE: 2 * page_size, State.FREED: _WIDEST_ACCESS}
    near = [block for block in around if block.distance_to(address) <= reach[State(block.state)]]
    return min(near, key=lambda block: block.distance_to(address), default=None)


def _is_guards_own_fault(thread: Thread) -> bool:
    return any(belongs_to(frame.module, GUARD) for frame in thread.frames[:1])
