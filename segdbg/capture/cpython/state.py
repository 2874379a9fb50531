"""The state of a stopped CPython: its threads, their frames, and what the interpreter was doing."""

from msgspec import Struct

from segdbg.capture.cpython.builds.layout import layout_of
from segdbg.capture.cpython.builds.version import Build, Lookup, identify, unreadable
from segdbg.capture.cpython.cached_sources import Sources
from segdbg.capture.cpython.calls.native_call import native_call
from segdbg.capture.cpython.objects import Objects
from segdbg.capture.cpython.reprs import Reprs
from segdbg.capture.cpython.runtime import Gil, Runtime, ThreadState
from segdbg.capture.cpython.stack.frame_groups import FrameGroup, describe
from segdbg.capture.cpython.stack.frame_objects import FrameObjects
from segdbg.capture.cpython.stack.interpreter_frames import InterpreterFrames
from segdbg.capture.cpython.stack.links import Activation, Call, Links
from segdbg.capture.cpython.sys_module import SysModule
from segdbg.errors import UnreadableMemory
from segdbg.model.facts import NativeCall
from segdbg.native.memory import Memory


class PythonThread(Struct, frozen=True, kw_only=True):
    """One thread of the process, whatever the number of interpreters that it has entered."""

    thread_id: int
    """Its `pthread_t`."""
    native_id: int | None
    """From 3.11, its id as seen from its own PID namespace."""
    holds_gil: bool
    groups: list[FrameGroup]
    """Innermost first."""
    call: NativeCall | None = None
    """What its innermost frame is calling."""


class PythonState(Struct, frozen=True, kw_only=True):
    version: str
    """The full version. On 3.8 to 3.10 it is only major and minor once `sys` is gone."""
    free_threaded: bool
    finalizing: bool | None
    in_atexit: bool | None
    """Whether atexit handlers are being run, which comes before finalizing. Known from 3.12."""
    collecting: bool | None
    gil_addresses: list[range]
    """The bytes of each GIL, its mutexes and conditions included."""
    has_gil: bool
    threads: list[PythonThread]
    sys_path: list[str]


def read_state(memory: Memory, lookup: Lookup, *, with_locals: bool, with_calls: bool = False) -> PythonState:
    """Raises UnsupportedPython and nothing else: damage further in gives gap frames and unknown values."""
    version = None
    try:
        build = identify(memory, lookup)
        version = build.version
        return _read_build(memory, build, with_locals=with_locals, with_calls=with_calls)
    except UnreadableMemory as error:
        raise unreadable(str(error), version) from error


def _read_build(memory: Memory, build: Build, *, with_locals: bool, with_calls: bool) -> PythonState:
    objects = Objects(memory, layout_of(build.name, memory, build.runtime))
    runtime = Runtime(objects, build.runtime)
    if runtime.is_damaged:
        raise unreadable("its list of interpreters was overwritten", build.version)
    sys_module = SysModule(objects, runtime.interpreters[-1] if runtime.interpreters else 0)
    gils = runtime.gils()
    threads = _threads(
        objects, runtime, gils, Sources(objects, sys_module), with_locals=with_locals, with_calls=with_calls
    )
    finalizing = runtime.is_finalizing()
    free_threaded = bool(objects.layout.free_threaded)
    return PythonState(
        version=_full_version(build, sys_module),
        free_threaded=free_threaded,
        finalizing=finalizing,
        in_atexit=runtime.is_exiting() and not finalizing and not any(map(_is_joining_threads, threads)),
        collecting=runtime.is_collecting(),
        gil_addresses=[gil.extent for gil in gils],
        has_gil=not free_threaded or any(gil.enabled for gil in gils),
        threads=threads,
        sys_path=sys_module.path(),
    )


def _full_version(build: Build, sys_module: SysModule) -> str:
    version = sys_module.version() if build.version == build.name else None
    return version if version and version.startswith(f"{build.name}.") else build.version


def calls_of(links: Links, state: ThreadState) -> list[Activation]:
    stack = FrameObjects if links.objects.layout.minor <= 10 else InterpreterFrames
    return stack(links, state.address).activations()


def _threads(
    objects: Objects, runtime: Runtime, gils: list[Gil], sources: Sources, *, with_locals: bool, with_calls: bool
) -> list[PythonThread]:
    links = Links(objects)
    reprs = Reprs(objects) if with_locals else None
    holders = {gil.holder for gil in gils}
    states_by_thread: dict[int, list[ThreadState]] = {}
    for state in runtime.thread_states():
        states_by_thread.setdefault(state.thread_id, []).append(state)
    threads = []
    for thread_id, states in states_by_thread.items():
        activations = _interleaved([calls_of(links, each) for each in states])
        innermost = next((call for activation in activations for call in activation.calls), None)
        thread = PythonThread(
            thread_id=thread_id,
            native_id=states[0].native_id,
            holds_gil=any(state.address in holders for state in states),
            groups=describe(activations, sources, reprs),
            call=native_call(objects, innermost, reprs) if with_calls and isinstance(innermost, Call) else None,
        )
        threads.append(thread)
    return threads


def _interleaved(stacks: list[list[Activation]]) -> list[Activation]:
    """One thread's stacks in several interpreters, in the order of the C stack. Without anchors, newest first."""
    in_use = [stack for stack in stacks if stack]
    if len(in_use) == 1:
        return in_use[0]
    placed = []
    for stack in in_use:
        depth = 0
        for activation in stack:
            depth = activation.anchor or depth
            placed.append((depth, activation))
    return [activation for _, activation in sorted(placed, key=lambda pair: pair[0])]


def _is_joining_threads(thread: PythonThread) -> bool:
    """Shutdown first waits for the other threads. That does not count as exiting: a job may do all its work then."""
    outermost = next((group.frames[-1] for group in reversed(thread.groups) if group.frames), None)
    return (
        outermost is not None and outermost.function == "_shutdown" and (outermost.file or "").endswith("threading.py")
    )
