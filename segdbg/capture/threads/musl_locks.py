"""What a futex means in musl, whose locks are laid out differently from glibc's."""

import struct

from segdbg.capture.target import Target
from segdbg.native.memory import WORD, read_available, read_words

_MUTEX = struct.Struct("<II")  # its type, and the lock word
_RECORDS_OWNER = 0xF  # the bits of a type that is recursive, checks errors, is robust or inherits priority
_IS_SHARED = 0x80
_OWNER_BITS = 0x3FFFFFFF
_DESCRIPTOR_SIZE = 200  # that of `struct pthread`
_FUTEX_IN_WAITER = 20
_MOST_WAITERS = 10_000


def mutex_owner(address: int, target: Target) -> int | None:
    """The id by which the owner knows itself. A mutex of the default type records none."""
    data = read_available(target.memory, address - 4, _MUTEX.size)
    kind, lock = _MUTEX.unpack(data) if len(data) == _MUTEX.size else (0, 0)
    return lock & _OWNER_BITS if 0 < kind & ~_IS_SHARED <= _RECORDS_OWNER else None


def is_in_descriptor(address: int, tid: int, target: Target) -> bool:
    """It is much smaller than glibc's, and any data may lie beside it. One of its ends is at the thread pointer."""
    return abs(address - (target.cpu.tls_vector_slot(target.stop.contexts[tid]) or 0)) < _DESCRIPTOR_SIZE - WORD


def waits_on_condition_in(holder: range, address: int, target: Target) -> bool:
    """Each waiter has a futex of its own, in a record on its stack. The condition points to the first of their list."""
    waiter = address - _FUTEX_IN_WAITER
    inside = read_words(target.memory, holder.start, len(holder) // WORD)
    for _ in range(_MOST_WAITERS):
        previous = read_words(target.memory, waiter, 1)
        if not any(previous) or read_words(target.memory, previous[0] + WORD, 1) != (waiter,):
            break
        waiter = previous[0]
    return waiter in inside
