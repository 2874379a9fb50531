"""What was observed. Enumerations are plain strings, so that an older reader accepts a newer value."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from segdbg import __version__
from segdbg.model.environment import Environment

F = TypeVar("F", bound="Facts")
S = TypeVar("S", "Thread", "PastStack")

SCHEMA_VERSION = 1
Hex = Annotated[str, Meta(pattern=r"^0x[0-9a-f]{1,16}$")]
"""An address or offset as `hex()` writes it. JSON numbers lose 64-bit values in many readers."""

SIGNAL_FRAME = "<signal handler called>"
"""The function of the frame that a signal handler returns to, as gdb names it."""
GUESSED_STACK = "proof of the stack"
"""The gap of a log whose stack is in an unknown format."""
NO_NATIVE_STACK = "native frames"
"""The gap of a capture whose gdb was missing or failed."""


class Process(Struct, frozen=True, kw_only=True):
    pid: int | None = None
    parent_pid: int | None = None
    argv: list[str] = []
    job_argv: list[str] = []
    """The command that `segdbg run` was given or, for a worker or a notebook's kernel, the one that runs its job."""
    executable: str | None = None
    cwd: str | None = None
    python_version: str | None = None
    host: str | None = None
    uptime: float | None = None
    """Seconds since the process started."""
    job: str | None = None
    rank: int | None = None
    test: str | None = None
    earlier_tests: list[str] = []
    """The pytest ids that it ran before that one, the latest last."""
    is_child: bool | None = None
    """Whether it is a descendant of the job's first process."""
    forked: bool | None = None
    """Whether it was forked and has not called exec since."""
    parent_threads: int | None = None
    """How many threads a forked process's parent has."""
    oom_killed: bool | None = None
    """For a SIGKILL: whether the cgroup's count of out-of-memory kills rose with it."""
    killed_from_outside: bool | None = None
    """For a SIGKILL: true if no process of the job was running when it was sent."""
    resident_bytes: int | None = None
    silent_for: float | None = None
    """For a report that `--stall` made: its limit, in seconds."""
    worker_signal: str | None = None
    """For the `hang` report of a worker: the signal that was about to end or interrupt it."""
    supervisor: str | None = None
    """With that signal: `gunicorn`, `Celery` or `uWSGI`, if its parent's command line says so."""


class Signal(Struct, frozen=True, kw_only=True):
    name: str | None = None
    code: str | None = None
    address: Hex | None = None
    """The address that was really used: under SI_KERNEL it is worked out from the instruction."""
    access: str | None = None
    """`read`, `write` or `execute`."""
    instruction: str | None = None
    """In AT&T syntax."""
    registers: dict[str, Hex] | None = None
    sender_pid: int | None = None
    """For a signal that a process sent. It equals `process.pid` for abort() and raise()."""
    handler: str | None = None
    """What the job's own handler did next: `re-raised`, `exited`, `exec` or `hung`."""

    @property
    def register_values(self) -> dict[str, int]:
        return {name: int(value, 16) for name, value in (self.registers or {}).items()}


class Frame(Struct, frozen=True, kw_only=True):
    kind: str
    """`native`, `python`, or `gap` for frames that were lost or left out."""
    function: str | None = None
    file: str | None = None
    line: int | None = None
    symbol: str | None = None
    module: str | None = None
    offset: Hex | None = None
    """The program counter as an address in the module's ELF file; in a caller it is a return address."""
    inlined: bool = False
    """Whether it was inlined into the next native frame."""
    pc: Hex | None = None
    sp: Hex | None = None
    source: str | None = None
    arguments: dict[str, str] | None = None
    """Of a native function. A Python function's are among its locals."""
    locals: dict[str, str] | None = None
    note: str | None = None
    """For a gap: what is missing."""

    @property
    def variables(self) -> dict[str, str]:
        return (self.arguments or {}) | (self.locals or {})


class Argument(Struct, frozen=True, kw_only=True):
    name: str | None = None
    """Its keyword, if it was given with one."""
    type: str
    length: int | None = None
    """Of a string, bytes, a list, a tuple, a set or a dict."""
    shape: list[int] | None = None
    """Of a numpy array, a torch tensor or a pandas table."""
    dtype: str | None = None
    strides: list[int] | None = None
    """As its library counts them: numpy in bytes, and torch in items."""
    value: str | None = None
    """Only with `--locals`."""


class NativeCall(Struct, frozen=True, kw_only=True):
    """The call by which Python entered native code."""

    function: str
    arguments: list[Argument] = []
    """A method's object is the first."""


LOCK_NAMES = {"Lock": "a Lock", "RLock": "an RLock", "file": "a file's lock"}
"""The words for each `Wait.lock`."""


class Wait(Struct, frozen=True, kw_only=True):
    """What a blocked thread is waiting for."""

    on: str
    """`gil`, `mutex`, `thread` (a join), `futex` (any other lock), `sleep`, `io`, `child`, `signal` or `other`."""
    call: str | None = None
    """The system call."""
    address: Hex | None = None
    owner: int | None = None
    """The thread that holds the GIL, the mutex or Python's lock, or that is being joined."""
    timed: bool = False
    """Whether the wait gives up by itself."""
    lock: str | None = None
    """`Lock`, `RLock` or `file` (an open file's buffer), where the futex is one of Python's own locks."""
    taken_at: Frame | None = None
    """The owner's `with` statement for that lock."""
    abandoned: bool = False
    """Whether the lock records its owner, and that is no thread of this process."""


class Thread(Struct, frozen=True, kw_only=True):
    tid: int | None = None
    name: str | None = None
    python_name: str | None = None
    """The `threading.Thread`'s."""
    crashed: bool = False
    gil: str | None = None
    """`held`, `waiting` or `released`; null without a GIL, or for a thread that Python does not know."""
    frames: list[Frame] = []
    """Innermost first."""
    wait: Wait | None = None
    """Null if it was running, or if that is unknown."""
    stack_start: Hex | None = None
    """The lowest address of its stack."""
    stack_end: Hex | None = None
    moving: bool | None = None
    """For a thread in a collective: whether its Python code was seen to go on a moment later."""


class Task(Struct, frozen=True, kw_only=True):
    """A suspended asyncio task or greenlet."""

    kind: str
    """`asyncio` or `greenlet`."""
    name: str | None = None
    id: Hex | None = None
    """Its address. Names need not be unique."""
    tid: int | None = None
    """The thread that runs it."""
    awaits: str | None = None
    """The names of the tasks that it waits for, or else the call that it waits in, such as `Queue.get`."""
    blocked_by: list[Hex] = []
    """The ids of the tasks that must all act before it can go on. Empty if the wait has a time limit."""
    may_be_cancelled: bool = False
    """Whether code that is going to run has the means to cancel it. That is looked for only if tasks form a cycle."""
    frames: list[Frame] = []
    """Innermost first."""
    count: int = 1
    """With the tasks like it that a very large report leaves out."""

    @property
    def is_on_lock(self) -> bool:
        awaits = self.awaits or ""
        return awaits.endswith(".acquire") and "Semaphore" not in awaits


class Peers(Struct, frozen=True, kw_only=True):
    """The processes of a distributed job that were at one line when all were looked at."""

    ranks: list[int] = []
    pids: list[int] = []
    call: str | None = None
    """The collective or the transfer that they were in, such as `all_reduce`."""
    place: Frame | None = None
    moving: bool = False
    """Whether one of them was seen to go on a moment later."""


class PastStack(Struct, frozen=True, kw_only=True):
    """A thread's stack at an earlier moment."""

    tid: int | None = None
    frames: list[Frame] = []
    """Innermost first, with native and Python frames merged like a thread's."""


class Loss(PastStack, frozen=True, kw_only=True):
    """The call of native code in which an object's count fell behind the references to it."""

    how: str
    """`released`: the function lowered the count. `handed-over`: the object got a new owner and no higher count.
    `kept`: the function stored a pointer to it. `unknown`: the call could not be followed to its end."""
    count: int | None = None
    """After the call. Null if the object has owners that could not be found."""
    references: int | None = None


REFERENCE_COUNT = "reference-count"


class MemoryMisuse(Struct, frozen=True, kw_only=True):
    """What a memory checker caught, and the history of the block of memory."""

    kind: str
    """`use-after-free`, `double-free`, `invalid-free`, `overflow`, `underflow` or `reference-count`."""
    address: Hex | None = None
    """Null if only a pointer that was read from the block is known."""
    size: int | None = None
    """Of the block, in bytes."""
    offset: int | None = None
    """From the start of the block to the address. It is negative for an underflow."""
    allocated: PastStack | None = None
    freed: PastStack | None = None
    found_later: bool = False
    """Whether only the damage was seen, so that the crashed thread's stack is not that of the bad write."""
    object_type: str | None = None
    """If the memory is a Python object's: the name of its type, or `type[NAME]` for a class."""
    held_by: str | None = None
    """For `reference-count`: the type of a live object that still holds it, or `frame`."""
    dropped: Loss | None = None
    """For `reference-count`, once `investigate` has found it. `freed` is then only the last release."""

    @property
    def was_caught(self) -> bool:
        """Whether a checker saw it happen. Otherwise a dead object was only found after the crash."""
        return self.kind != REFERENCE_COUNT or self.size is not None

    @property
    def stacks(self) -> dict[str, PastStack]:
        """Those that are known, by their fields' names."""
        stacks = {"dropped": self.dropped, "freed": self.freed, "allocated": self.allocated}
        return {name: stack for name, stack in stacks.items() if stack}


class Interpreter(Struct, frozen=True, kw_only=True):
    module: str | None = None
    """The path of libpython, or of the executable that holds the interpreter."""
    free_threaded: bool | None = None
    finalizing: bool | None = None
    """Whether it is shutting down. Before Python 3.12 that does not include running atexit handlers."""
    collecting: bool | None = None
    """Whether a garbage collection is in progress."""
    gil_holder: int | None = None
    """The thread that holds the GIL."""
    lost_threads: list[str] = []
    """In a forked child: the names of Python threads that it knows of and does not have."""


class Module(Struct, frozen=True, kw_only=True):
    path: str
    build_id: str | None = None
    package: str | None = None
    version: str | None = None
    installer: str | None = None
    """Whose package it is: `pip` (any Python distribution), `conda`, `dpkg` or `rpm`."""
    tracker: str | None = None
    """Where the package takes bug reports, from its metadata."""
    built_for: str | None = None
    """The GPU toolkit that it was built with, such as `CUDA 12.4` or `ROCm 6.2.4`."""
    requires: list[str] | None = None
    """The packages with a loaded library that its own package asks for. Read only for a library on a stack."""
    editable: bool = False
    """Whether its package is installed from a checkout, as by `pip install -e`."""
    conda_package: str | None = None
    """If both conda and pip have installed its package here: conda's, as `shapely=1.8.0`."""


class Mismatch(Struct, frozen=True, kw_only=True):
    """A library on the crashed stack that runs with a version of something that it was not made for."""

    module: str
    needs: str
    """A distribution's name, or `Python`."""
    wanted: str
    """The versions that would suit, as pip writes them: `<2`."""
    installed: str
    source: str
    """What tells so: the package's `metadata`, or the `file` itself."""


class Binding(Struct, frozen=True, kw_only=True):
    """A function that a library on the crashed stack got from a library that it was not linked with."""

    function: str
    module: str
    provider: str
    own_copy: str
    """The library that would have supplied it, had `provider` not been loaded first."""
    is_running: bool = False
    """Whether the provider's copy is on the stack."""
    is_split: bool = False
    """Whether the caller also uses methods of the same C++ class that come from elsewhere."""


class Mapping(Struct, frozen=True, kw_only=True):
    start: Hex
    end: Hex
    permissions: str
    """As in /proc/PID/maps: `r-xp`."""
    offset: Hex = "0x0"
    path: str | None = None
    file_size: int | None = None
    """The file's size now. Like `free_space`, it is taken only for the mapping that a SIGBUS was in."""
    free_space: int | None = None

    def holds(self, address: int) -> bool:
        return int(self.start, 16) <= address < int(self.end, 16)

    @property
    def readable(self) -> bool:
        return "r" in self.permissions

    @property
    def writable(self) -> bool:
        return "w" in self.permissions


class Repeats(Struct, frozen=True, kw_only=True):
    count: int = 0
    ranks: list[int] = []


class Private(Struct, frozen=True, kw_only=True):
    """What redaction must hide, noted at capture."""

    home: str | None = None
    user: str | None = None
    secrets: list[str] = []


class Gap(Struct, frozen=True, kw_only=True):
    """Something that could not be collected."""

    what: str
    why: str
    remedy: str | None = None


class Facts(Struct, frozen=True, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    segdbg_version: str = __version__
    time: str | None = None
    kind: str
    """`crash`, `hang`, `snapshot`, `log` or `killed`."""
    process: Process = field(default_factory=Process)
    signal: Signal | None = None
    message: str | None = None
    call: NativeCall | None = None
    """For a crash: what the innermost Python frame was calling."""
    threads: list[Thread] = []
    tasks: list[Task] = []
    peers: list[Peers] = []
    """Where the job's ranks were, this one included, the smallest group last."""
    memory_error: MemoryMisuse | None = None
    guard: str | None = None
    """What the guard was checking: `native` memory, or `all`."""
    python_frames_from: str | None = None
    interpreter: Interpreter | None = None
    repeats: Repeats | None = None
    last_repeat: str | None = None
    """The time of the latest of those."""
    private: Private | None = None
    modules: list[Module] = []
    mismatches: list[Mismatch] = []
    bindings: list[Binding] = []
    mappings: list[Mapping] = []
    environment: Environment = field(default_factory=Environment)
    output_tail: list[str] = []
    gaps: list[Gap] = []

    @property
    def crashed_thread(self) -> Thread | None:
        return next((thread for thread in self.threads if thread.crashed), None)

    @property
    def is_of_live_process(self) -> bool:
        return self.kind in ("hang", "snapshot")

    @property
    def is_redacted(self) -> bool:
        """As in a bundle. Every capture notes what is private, and redaction drops that note."""
        return self.private is None

    @property
    def caught_misuse(self) -> MemoryMisuse | None:
        return self.memory_error if self.memory_error and self.memory_error.was_caught else None

    @property
    def stacks(self) -> list[Thread | PastStack]:
        """The threads, and where misused memory was allocated and freed."""
        return [*self.threads, *(self.memory_error.stacks.values() if self.memory_error else ())]

    @property
    def all_frames(self) -> list[Frame]:
        stacks: list[Thread | PastStack | Task] = [*self.stacks, *self.tasks]
        return [frame for stack in stacks for frame in stack.frames]

    def with_frames(self: F, change: Callable[[Frame], Frame]) -> F:
        """A copy with each frame of its `stacks` changed."""

        def changed(stack: S) -> S:
            return replace(stack, frames=list(map(change, stack.frames)))

        error = self.memory_error
        error = error and replace(error, **{name: changed(stack) for name, stack in error.stacks.items()})
        return replace(self, threads=list(map(changed, self.threads)), memory_error=error)

    @property
    def fault_address(self) -> int | None:
        return int(self.signal.address, 16) if self.signal and self.signal.address else None

    def mapping_at(self, address: int | None) -> Mapping | None:
        if address is None:
            return None
        return next((mapping for mapping in self.mappings if mapping.holds(address)), None)

    def package_at(self, path: str | None) -> str | None:
        module = self.module_at(path)
        return module.package if module else None

    def module_at(self, path: str | None) -> Module | None:
        return next((module for module in self.modules if module.path == path), None)
