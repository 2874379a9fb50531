"""Every finding that segdbg can make, declared once. Its rule is in `analysis/rules/`."""

from enum import Enum, Flag, IntEnum, auto


class Confidence(IntEnum):
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3

    def __str__(self) -> str:
        """As a report spells it."""
        return self.name.lower()


POSSIBLE, LIKELY, CERTAIN = Confidence


class Trait(Flag):
    FAULT = auto()
    """It says what the fault was, and not what led to it. The first confident one replaces all the others."""
    SYMPTOM = auto()
    """It says only that a pointer was bad, so its advice is dropped once another finding `EXPLAINS` why."""
    EXPLAINS = auto()
    FROM_OUTSIDE = auto()
    """The stack shows only where the process happened to be, so the signature ignores it."""
    HAS_MESSAGE = auto()
    """The dying words tell one such bug from another, so the signature includes them."""
    FOUND_LATE = auto()
    """The damage was done earlier, so the signature ignores the Python line that ran into it."""


class Cause(Enum):
    """A finding's id, its words in the headline (None keeps it out), and its traits.

    The order is the rank. Specific faults come before general ones, because a stack can overflow inside malloc, and a
    fault inside malloc is at a wild address too. Equally confident findings are shown in this order.
    """

    SENT_BY_PROCESS = "sent-by-process", "sent by another process", Trait.FAULT | Trait.FROM_OUTSIDE
    OUT_OF_MEMORY = "out-of-memory", "out of memory", Trait.FAULT | Trait.FROM_OUTSIDE
    REFERENCE_COUNT = "reference-count", "a reference count ran out", Trait.EXPLAINS | Trait.FOUND_LATE
    USE_AFTER_FREE = "use-after-free", "use after free", Trait.FAULT
    DOUBLE_FREE = "double-free", "double free", Trait.FAULT
    INVALID_FREE = "invalid-free", "invalid free", Trait.FAULT
    BUFFER_OVERFLOW = "buffer-overflow", "buffer overflow", Trait.FAULT
    STACK_OVERFLOW = "stack-overflow", "stack overflow", Trait.FAULT
    BAD_JUMP = "bad-jump", "jump to an invalid address", Trait.FAULT | Trait.SYMPTOM
    TRUNCATED_POINTER = "truncated-pointer", "pointer cut to 32 bits", Trait.FAULT
    HEAP_CORRUPTION = "heap-corruption", "heap corruption detected", Trait.FAULT | Trait.FOUND_LATE
    FATAL_PYTHON_ERROR = "fatal-python-error", "fatal Python error", Trait.FAULT | Trait.HAS_MESSAGE
    UNCAUGHT_EXCEPTION = "uncaught-exception", "std::terminate was called", Trait.FAULT | Trait.HAS_MESSAGE
    FAILED_CHECK = "failed-check", "a check failed", Trait.FAULT | Trait.HAS_MESSAGE
    TRUNCATED_MAPPING = "truncated-mapping", "a mapped file cannot be accessed", Trait.FAULT
    INTEGER_DIVISION = "integer-division", "integer division fault", Trait.FAULT
    ILLEGAL_INSTRUCTION = "illegal-instruction", "illegal instruction", Trait.FAULT
    WRITE_TO_READ_ONLY = "write-to-read-only", "write to read-only memory", Trait.FAULT
    MISALIGNED_ACCESS = "misaligned-access", "misaligned access", Trait.FAULT
    NULL_DEREFERENCE = "null-dereference", "null pointer dereference", Trait.FAULT | Trait.SYMPTOM
    WILD_ADDRESS = "wild-address", None, Trait.FAULT | Trait.SYMPTOM

    DEADLOCK = "deadlock", "deadlock"
    COLLECTIVE_MISMATCH = "collective-mismatch", "the ranks wait in different calls"
    COLLECTIVE_TIMEOUT = "collective-timeout", "timed out waiting for other ranks"
    PEER_LOST = "peer-lost", "it had lost another rank"
    LATE_RANK = "late-rank", "ranks wait for another"
    MISSING_GIL = "missing-gil", None, Trait.EXPLAINS
    MIXED_INSTALL = "mixed-install", None, Trait.EXPLAINS
    SYMBOL_CLASH = "symbol-clash", None, Trait.EXPLAINS
    ABI_MISMATCH = "abi-mismatch", None, Trait.EXPLAINS
    TOOLKIT_MISMATCH = "toolkit-mismatch", None, Trait.EXPLAINS
    PRELOADED_LIBRARY = "preloaded-library", None, Trait.EXPLAINS
    DUPLICATE_RUNTIME = "duplicate-runtime", None, Trait.EXPLAINS
    AFTER_FORK = "after-fork", None, Trait.EXPLAINS
    RESOURCE_LIMIT = "resource-limit", "out of a resource"
    CONCURRENT_ENTRY = "concurrent-entry", None
    DURING_IMPORT = "during-import", None
    DURING_SHUTDOWN = "during-shutdown", None
    DURING_GC = "during-gc", None, Trait.EXPLAINS | Trait.FOUND_LATE
    GPU_RUNTIME = "gpu-runtime", None

    def __init__(self, id: str, headline: str | None, traits: Trait | None = None) -> None:
        self.id, self.headline, self.traits = id, headline, traits or Trait(0)
