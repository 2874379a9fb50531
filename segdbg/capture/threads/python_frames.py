"""The interpreter's side of a capture: where it is, and each thread's Python frames from memory or from py-bt."""

import os
import stat
from functools import cached_property

import msgspec

from segdbg import debug_log
from segdbg.capture.cpython.builds.version import UnsupportedPython
from segdbg.capture.cpython.stack.frame_groups import FrameGroup
from segdbg.capture.cpython.state import PythonState, PythonThread, read_state
from segdbg.capture.gdb.unwinder import FRAME_LIMIT, Unwinder
from segdbg.capture.target import Target
from segdbg.capture.threads.merge import EVAL_SYMBOL, merge, places_by_anchor, places_by_count
from segdbg.frames.libraries import is_python_library, library_name
from segdbg.model.facts import Frame, Gap, Interpreter
from segdbg.model.options import PythonFrames
from segdbg.native.elf.images import Image
from segdbg.native.memory import read_available

# The eval loop jumps into its cold part some 200 times, and to any other function only a few times.
_JUMPS_INTO_COLD_PART = 10
# Bytes. The whole loop has tens of thousands, but in a tail-call build its function only calls the first handler.
_LONGEST_ENTRY = 4096
_PY_BT_REMEDY = "Use --python-frames memory, or an interpreter with debug info and its python-gdb.py, such as pyenv's."


class Python:
    """Reads memory at once, so that a live process can be let go before gdb starts its work."""

    def __init__(self, target: Target, source: PythonFrames, *, with_locals: bool) -> None:
        self._target, self._source = target, source
        self.image = find_interpreter(target)
        self.state: PythonState | None = None
        self.version: str | None = None
        self.threads: dict[int | None, PythonThread] = {}
        self.strays: list[PythonThread] = []
        """Python threads whose native threads could not be stopped, or have gone."""
        self._py_bt_loaded: bool | None = None
        if self.image:
            self._read_memory(with_locals=with_locals)

    @property
    def needs_py_bt(self) -> bool:
        has_no_other_way = self._source is PythonFrames.auto and not self.state
        return self.image is not None and (self._source is PythonFrames.py_bt or has_no_other_way)

    @property
    def gil_holder(self) -> int | None:
        return next((tid for tid, thread in self.threads.items() if thread.holds_gil), None)

    def lookup(self, name: str) -> int | None:
        """The address of one of the interpreter's symbols."""
        return self._target.libraries.address_of(name, [*self._target.executable, *filter(None, [self.image])])

    def interpreter(self) -> Interpreter | None:
        if self.image is None or self.state is None:
            return self.image and Interpreter(module=self.image.path)
        return Interpreter(
            module=self.image.path,
            free_threaded=self.state.free_threaded,
            finalizing=self.state.in_atexit or self.state.finalizing,
            collecting=self.state.collecting,
            gil_holder=self.gil_holder,
        )

    def merged(self, tid: int, native: list[Frame], unwinder: Unwinder | None) -> tuple[list[Frame], str | None]:
        """A thread's whole stack, and where its Python frames came from. Without `unwinder`, py-bt is not asked."""
        module = self.image.path if self.image else None
        groups = self.threads[tid].groups if tid in self.threads and self._source is not PythonFrames.py_bt else []
        if any(group.frames for group in groups):
            if (self.version or "").split(".")[:2] in (["3", "8"], ["3", "9"]):
                places = places_by_count(native, groups, self._is_eval_loop)
            else:
                places = places_by_anchor(native, groups, module)
            return self._merge(native, groups, places), PythonFrames.memory.value
        may_ask = self._source is not PythonFrames.memory and any(map(self._is_eval_loop, native))
        if unwinder and may_ask and self._load_py_bt(unwinder):
            groups = msgspec.convert(unwinder.ask("py_bt.groups", tid=tid, limit=FRAME_LIMIT) or [], list[FrameGroup])
            if any(group.frames for group in groups):
                return self._merge(native, groups, places_by_anchor(native, groups, module)), PythonFrames.py_bt.value
        return native, None

    def merged_by_count(self, native: list[Frame], groups: list[FrameGroup]) -> list[Frame]:
        return self._merge(native, groups, places_by_count(native, groups, self._is_eval_loop))

    def _merge(self, native: list[Frame], groups: list[FrameGroup], places: list[int | None]) -> list[Frame]:
        return merge(native, groups, places, has_handlers=0 < len(self._eval_loop or ()) < _LONGEST_ENTRY)

    def _is_eval_loop(self, frame: Frame) -> bool:
        if not self.image or frame.module != self.image.path or not frame.pc:
            return False
        if frame.function:
            return frame.function.startswith(EVAL_SYMBOL)
        extent = self._target.libraries.function_at(int(frame.pc, 16) - 1)
        return extent is not None and extent in self._eval_loop_parts

    @cached_property
    def _eval_loop(self) -> range | None:
        start = self.image and self._target.libraries.address_of(EVAL_SYMBOL, [self.image])
        return self._target.libraries.function_at(start) if start else None

    @cached_property
    def _eval_loop_parts(self) -> set[range]:
        """An optimised build has the loop's rare paths in a function of their own, which it jumps into."""
        libraries, loop = self._target.libraries, self._eval_loop
        if loop is None:
            return set()
        targets = self._target.cpu.jump_targets(read_available(self._target.memory, loop.start, len(loop)), loop.start)
        extents = [libraries.function_at(target) for target in set(targets) if target not in loop]
        return {loop} | {extent for extent in extents if extent and extents.count(extent) >= _JUMPS_INTO_COLD_PART}

    def _read_memory(self, *, with_locals: bool) -> None:
        target = self._target
        try:
            is_crash = target.stop.reason.is_crash
            self.state = read_state(target.memory, self.lookup, with_locals=with_locals, with_calls=is_crash)
        except UnsupportedPython as error:
            debug_log.note_failure("reading Python frames from memory")
            self.version = error.version
            target.gaps.append(Gap(what="Python frames from memory", why=error.cause, remedy=error.remedy))
            return
        self.version = self.state.version
        for thread in self.state.threads:
            tid = target.tid_of(thread.thread_id) or target.tid_known_as(thread.native_id) or self._by_stack(thread)
            if tid is None or tid in self.threads:
                self.strays.append(thread)
            else:
                self.threads[tid] = thread

    def _by_stack(self, thread: PythonThread) -> int | None:
        """For a thread with no thread pointer among its registers. Its descriptor tops its stack, unless it is main."""
        target, region = self._target, self._target.region_at(thread.thread_id)
        unknown = {tid: c.sp for tid, c in target.stop.contexts.items() if not target.cpu.thread_descriptor(c)}
        below = [tid for tid, sp in unknown.items() if region and region.start <= sp < thread.thread_id]
        is_main = not thread.native_id and target.stop.pid in unknown
        return max(below, key=unknown.__getitem__, default=target.stop.pid if is_main else None)

    def _load_py_bt(self, unwinder: Unwinder) -> bool:
        if self._py_bt_loaded is None:
            helper = py_bt_helper(self._target, self.image)
            self._py_bt_loaded = bool(helper and unwinder.ask("py_bt.load", path=helper))
            if not self._py_bt_loaded and self.needs_py_bt:
                why = "the interpreter has no debug info" if helper else "the interpreter's gdb helper was not found"
                self._target.gaps.append(Gap(what="Python frames from py-bt", why=why, remedy=_PY_BT_REMEDY))
        return self._py_bt_loaded


def find_interpreter(target: Target) -> Image | None:
    libraries = target.libraries
    # library_name takes off the hash that a wheel adds to a libpython that it bundles.
    named = [image for image in libraries.images if is_python_library(library_name(image.path))]
    likely = named + target.executable
    found = next((image for image in likely if libraries.address_of("Py_Initialize", [image])), None)
    if found is None:
        target.gaps += libraries.gaps({image.path for image in named})
    return found


def py_bt_helper(target: Target, interpreter: Image | None) -> str | None:
    """gdb runs this file, so it must be on our own file system, where no other user could have written it."""
    if interpreter is None or target.root != "/":
        return None
    paths = [path for path in (target.process.executable, interpreter.path) if path]
    for candidate in (
        f"{folder}{path}-gdb.py" for folder in ("", "/usr/share/gdb/auto-load", "/usr/lib/debug") for path in paths
    ):
        if os.path.isfile(candidate):
            found = os.stat(candidate)
            if found.st_uid in (0, os.geteuid()) and not found.st_mode & stat.S_IWOTH:
                return candidate
    return None
