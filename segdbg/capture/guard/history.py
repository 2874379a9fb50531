"""What the guard adds to a report: the misused block with its history, and what the guard could not check."""

from itertools import zip_longest

from msgspec.structs import replace

from segdbg.capture.gdb.unwinder import Unwinder
from segdbg.capture.guard.guard_records import Records, Shortfall, State
from segdbg.capture.guard.ledger import Ledger, Past
from segdbg.capture.guard.misuse import Misuse, find_misuse
from segdbg.capture.lost_references import with_object
from segdbg.capture.target import Target
from segdbg.capture.threads.python_frames import Python
from segdbg.capture.threads.thread_facts import Threads
from segdbg.frames.libraries import GUARD, belongs_to
from segdbg.model.facts import Facts, Frame, Gap, MemoryMisuse, PastStack
from segdbg.model.stop import Fault

_ONLY_CANARIES = "had no pages of their own, so a bad access to one is found late or not at all"
_SHORTFALLS = {
    Shortfall.TURNED_OFF: Gap(
        what="all checks by the guard",
        why="it needs much address space, and so stays off under a limit on that",
        remedy="Run it with `ulimit -v unlimited` and `ulimit -d unlimited`.",
    ),
    Shortfall.LIMITED_LATER: Gap(
        what="checks on newer blocks and mappings",
        why="the job has limited its own address space, so the guard took no more of it",
        remedy="Run it without its setrlimit of RLIMIT_AS or RLIMIT_DATA.",
    ),
    Shortfall.OUT_OF_PAGES: Gap(
        what="checks on some blocks",
        why=f"more were live than the guard has pages for. The rest {_ONLY_CANARIES}",
        remedy="Try a smaller input. Before Linux 6.13 the guard has pages for only 16,000 blocks.",
    ),
    Shortfall.UNCHECKED_BLOCKS: Gap(
        what="checks on some large blocks", why="they were too many, or were resized too often, and were left to glibc"
    ),
    Shortfall.OUT_OF_STACKS: Gap(what="the history of newer blocks", why="the guard's room for stacks was full"),
    Shortfall.COMMON_POOLED: Gap(
        what="checks on common blocks",
        why=f"most small blocks from lines that make very many {_ONLY_CANARIES}",
        remedy="--guard-all gives them pages, for as long as it has any.",
    ),
    Shortfall.IMPORTS_POOLED: Gap(
        what="checks on blocks from imports",
        why=f"most small blocks that packages made as they loaded {_ONLY_CANARIES}",
    ),
}


def with_history(
    facts: Facts,
    records: Records,
    target: Target,
    threads: Threads,
    unwinder: Unwinder,
    python: Python,
    fault: Fault | None,
) -> Facts:
    def past(position: int, own_tid: int) -> PastStack | None:
        if not position:
            return None
        frames = threads.past_frames(unwinder, *records.stack(position))
        return PastStack(tid=target.tid_known_as(own_tid) or own_tid, frames=_without_insides(frames))

    shortfalls, signal, thread = Shortfall(records.header.shortfalls), facts.signal, facts.crashed_thread
    if Shortfall.TURNED_OFF not in shortfalls:
        facts = replace(facts, guard="all" if records.header.covers_python else "native")
    misuse = find_misuse(records, signal, thread, target) if signal and thread else None
    facts = replace(facts, threads=[replace(each, frames=_without_insides(each.frames)) for each in facts.threads])
    # Nearly every job has some pooled blocks. That matters only if the guard did not see the access itself.
    if misuse and not misuse.found_later:
        shortfalls &= ~(Shortfall.IMPORTS_POOLED | Shortfall.COMMON_POOLED)
    if not records.header.ledger:
        target.gaps += [gap for shortfall, gap in _SHORTFALLS.items() if shortfall in shortfalls]
    error, block = facts.memory_error, misuse and misuse.block
    # Freeing a static class is a bad free, which only follows from its lost references.
    if misuse and (block or not error):
        error = _error(misuse, past)
    victim = int(error.address, 16) if error and error.address and not error.was_caught else None
    if error and block and block.type and block.state == State.FREED and fault and python.state:
        error, victim = with_object(error, block, target, python, fault), block.object
    if error and victim and records.header.ledger:
        error = Ledger(records, target).audited(error, victim, past)
    return replace(facts, memory_error=error)


def _error(misuse: Misuse, past: Past) -> MemoryMisuse:
    kind, address, block, found_later = misuse
    return MemoryMisuse(
        kind=kind,
        address=None if address is None else hex(address),
        size=block and block.size,
        offset=address - block.address if block and address is not None else None,
        allocated=block and past(block.made_stack, block.made_tid),
        freed=past(block.freed_stack, block.freed_tid) if block and block.state == State.FREED else None,
        found_later=found_later,
    )


def _without_insides(frames: list[Frame]) -> list[Frame]:
    """Of the guard's own frames, keep only the function that the job called, such as `free`."""
    pairs = zip_longest(frames, frames[1:])
    return [f for f, caller in pairs if not (caller and caller.module == f.module and belongs_to(f.module, GUARD))]
