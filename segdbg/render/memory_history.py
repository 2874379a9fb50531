"""Where misused memory was freed and where it was made."""

from typing import NamedTuple

from segdbg.frames.origins import users_frame
from segdbg.frames.stacks import own_frames
from segdbg.model.facts import REFERENCE_COUNT, Frame, Loss, PastStack
from segdbg.model.report import Report
from segdbg.render import places
from segdbg.render.fitted_names import telling_name
from segdbg.render.lines import clean

_NAME_WIDTH = 44


class Moment(NamedTuple):
    label: str
    place: str
    """The user's line of Python if there is one, else the native function."""
    detail: str
    """That line's text, or the function's source line or library."""
    agent: str
    """Which native code did it for that line, and on which thread if not the one that crashed."""


def past_stacks(report: Report) -> dict[str, PastStack]:
    """By their labels."""
    error = report.memory_error
    if not error:
        return {}
    # An object that has lost a reference dies at an innocent line.
    freed = "Died at" if error.kind == REFERENCE_COUNT else "Freed at"
    stacks = {"Lost at": error.dropped, freed: error.freed, "Made at": error.allocated}
    return {label: stack for label, stack in stacks.items() if stack and stack.frames}


def moments(report: Report) -> list[Moment]:
    return [_moment(label, stack, report) for label, stack in past_stacks(report).items()]


def _moment(label: str, stack: PastStack, report: Report) -> Moment:
    pythons = [frame for frame in stack.frames if frame.kind == "python"]
    natives = [frame for frame in stack.frames if frame.kind == "native"]
    if not pythons:
        frame = (own_frames(natives, report) or natives or stack.frames)[0]
        source = frame.file and places.file_and_line(clean(frame.file), frame.line, _NAME_WIDTH)
        library = places.module_name(frame.module) if frame.module and frame.function else ""
        return Moment(label, _name(frame), source or library, _thread(stack, report))
    called = own_frames(stack.frames[: stack.frames.index(pythons[0])], report)
    agents = [f"by {clean(report.package_at(frame.module) or _name(frame))}" for frame in called[:1]]
    if isinstance(stack, Loss):
        agents = [f"by {_native_place(stack.frames[0], report)}"]
    frame = users_frame(pythons)
    place = places.file_and_line(places.python_file(frame.file or "?", report), frame.line, _NAME_WIDTH)
    agent = ", ".join(filter(None, [*agents, _thread(stack, report)]))
    return Moment(label, f"{place} in {clean(frame.function or '?')}", clean((frame.source or "").strip()), agent)


def _native_place(frame: Frame, report: Report) -> str:
    module = report.module_at(frame.module)
    source = frame.file and places.file_and_line(clean(frame.file), frame.line, _NAME_WIDTH)
    package = module and places.package_and_version(module.package, module.version)
    library = places.module_name(frame.module) if frame.module and frame.function and not source else ""
    return " · ".join(filter(None, [_name(frame), source, package or library]))


def _name(frame: Frame) -> str:
    if frame.function:
        return telling_name(frame.function, _NAME_WIDTH)
    return places.module_and_offset(frame.module, frame.offset, _NAME_WIDTH) if frame.module else "unnamed code"


def _thread(stack: PastStack, report: Report) -> str:
    thread = next((thread for thread in report.threads if thread.tid == stack.tid), None)
    if stack.tid is None or (thread and thread.crashed):
        return ""
    return f"in thread {stack.tid}" + (f' "{clean(thread.name)}"' if thread and thread.name else "")
