"""`--locals`: the arguments and locals of the innermost native frames.

They are read by a gdb of their own. The one that unwinds has C++ names turned off for speed, and would take a signal
handler's floating-point registers for those of the code that it interrupted. And if this one hangs, no stack is lost.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from segdbg import debug_log
from segdbg.capture.cpython.builds.layout import layout_of
from segdbg.capture.cpython.builds.version import UnsupportedPython, identify
from segdbg.capture.cpython.objects import DAMAGE, Objects
from segdbg.capture.cpython.reprs import Reprs
from segdbg.capture.gdb.invocation import connect_commands, start_mi
from segdbg.capture.gdb.locate import gdb_path
from segdbg.capture.gdb.session import Session
from segdbg.capture.gdb.stub import Values, served
from segdbg.capture.target import Target
from segdbg.capture.threads.python_frames import find_interpreter
from segdbg.errors import GdbError
from segdbg.frames.libraries import FOREIGN_CALLERS, belongs_to
from segdbg.frames.plumbing import is_library_code, is_plumbing
from segdbg.frames.stacks import main_thread, native_frames
from segdbg.model.facts import Facts, Frame, Gap
from segdbg.model.stop import Fault
from segdbg.native.elf.images import Image

if TYPE_CHECKING:
    from segdbg.native.debug_info.debug_files import DebugFiles

_MOST_FRAMES = 5
_DEEPEST = 64
_PATIENCE = 15  # seconds for one answer, which may mean reading a large library's debug info
_SECONDS_FOR_VALUES = 5


def with_values(
    facts: Facts, fault: Fault | None, target: Target, debug_files: "DebugFiles | None", gdb: str | None
) -> Facts:
    """For the crashed thread, or else the main one."""
    thread = facts.crashed_thread or main_thread(facts)
    frames = native_frames(thread)[:_DEEPEST]
    wanted = list(islice(_worth_reading(frames, facts), _MOST_FRAMES))
    if not (thread and thread.tid and wanted and target.cpu.is_supported):
        return facts
    context = fault.context if fault else target.stop.contexts[thread.tid]
    modules = {frame.module for frame in frames[: wanted[-1] + 1]}
    # A process that has not crashed is running again by now. Only its stack was copied, so no pointer is followed.
    follow = fault is not None or not target.is_live
    found: dict[int, Frame] = {}
    try:
        with (
            closing(Session(start_mi(gdb_path(gdb), for_values=True), _PATIENCE)) as session,
            served({thread.tid: context}, target, stub_values(target, fault)) as device,
        ):
            for file in files_to_load(target, (i for i in target.libraries.images if i.path in modules), debug_files):
                session.call("libraries.load", **file)
            for command in connect_commands(target.cpu.gdb_architecture, device):
                session.console(command)
            places = [_place(frames, index) for index in wanted]
            answers = session.call("values.of_frames", places=places, follow=follow, seconds=_SECONDS_FOR_VALUES)
            found = {id(frames[i]): replace(frames[i], **each) for i, each in zip(wanted, answers, strict=True)}
    except GdbError as error:
        debug_log.note_failure("native variables")
        target.gaps.append(Gap(what="native variables", why=error.cause))
    return facts.with_frames(lambda frame: found.get(id(frame), frame))


def files_to_load(target: Target, images: Iterable[Image], debug_files: "DebugFiles | None") -> list[dict[str, Any]]:
    """The arguments for gdb_scripts' `libraries.load`."""
    return [{"path": path, "bias": 0} for path in target.unwind_files] + [
        {"path": file.path, "bias": image.bias, "debug_file": debug_files and debug_files.of_module(image.path)}
        for image in images
        if (file := target.libraries.file(image))
    ]


def stub_values(target: Target, fault: Fault | None) -> Values:
    @cache
    def reprs() -> Reprs | None:
        interpreter = find_interpreter(target)
        exporters = [*target.executable, *filter(None, [interpreter])]
        with suppress(UnsupportedPython, *DAMAGE):
            build = identify(target.memory, lambda name: target.libraries.address_of(name, exporters))
            return Reprs(Objects(target.memory, layout_of(build.name, target.memory, build.runtime)))
        return None

    def python_repr(address: int) -> str:
        reader = reprs()
        return reader.repr(address) if reader else ""

    return Values({fault.tid: fault.floats} if fault else {}, python_repr)


def _worth_reading(frames: list[Frame], facts: Facts) -> Iterator[int]:
    for index, frame in enumerate(frames):
        is_passing_on = is_plumbing(frame, facts) or belongs_to(frame.module, FOREIGN_CALLERS)
        if frame.line and not (is_passing_on or is_library_code(frame)):
            yield index


def _place(frames: list[Frame], index: int) -> dict[str, Any]:
    """Inlined calls share their pc and sp, so the line and the number of calls around it tell which is meant."""
    frame = frames[index]
    depth = next((count for count, outer in enumerate(frames[index:]) if not outer.inlined), 0)
    return {"pc": int(frame.pc or "0", 16), "sp": int(frame.sp or "0", 16), "depth": depth, "line": frame.line}
