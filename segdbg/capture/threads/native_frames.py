"""Turns gdb's frames into the report's. On a damaged stack gdb makes up frames, so those are replaced by a gap."""

from collections.abc import Iterator

from msgspec.structs import replace

from segdbg.capture.gdb.unwinder import FRAME_LIMIT, FrameKind, RawFrame, RawStack, StackEnd
from segdbg.capture.target import Target
from segdbg.model.facts import SIGNAL_FRAME, Frame
from segdbg.native.symbols.demangle import readable_name

_BROKEN = "the native stack cannot be followed further: it is damaged, or has no unwind information"
_ENDINGS = {
    StackEnd.LIMIT: f"native frames beyond the innermost {FRAME_LIMIT:,} are left out",
    StackEnd.NO_GDB: "the native stack could not be unwound",
    StackEnd.NOT_COPIED: "outer native frames are left out, to keep the pause short",
}
_GENERATED = "the native stack ends in code that was generated at run time, as by a JIT, with no unwind information"
_UNREADABLE = "the native stack cannot be followed without the process's memory"
_OUTERMOST = ("_start", "clone", "clone3", "__clone", "__clone3")
_GUESSED = "frames may be missing: the code above has no unwind information"


def gap(note: str) -> Frame:
    return Frame(kind="gap", note=note)


def believable_frames(stack: RawStack, target: Target) -> list[Frame]:
    frames: list[Frame] = []
    broken = _BROKEN if target.regions else _UNREADABLE
    callee_has_unwind_info, callee_is_guessed = True, False
    for position, physical in _physical_frames(stack.frames):
        outer, address = physical[-1], stack.code_address(position)
        was_interrupted = address == outer.pc and outer.kind is not FrameKind.SIGNAL
        is_code = target.is_code(address)
        if not was_interrupted and not is_code:
            return [*frames, gap(broken)]
        if not callee_has_unwind_info and outer.kind is not FrameKind.SIGNAL:
            if not target.cpu.may_be_return_address(target.memory, outer.pc):
                return [*frames, gap(broken)]
            if callee_is_guessed:
                frames.append(gap(_GUESSED))
        if outer.kind is not FrameKind.TRAMPOLINE or position == 0:
            frames += (_frame(raw, address, target) for raw in physical)
        is_generated = is_code and target.libraries.at(address) is None
        is_registered_jit = is_generated and outer.symbol is not None
        if target.regions:
            broken = _GENERATED if is_generated and not is_registered_jit else _BROKEN
        has_unwind_info = (
            is_registered_jit or outer.kind is not FrameKind.CALL or target.libraries.function_at(address) is not None
        )
        callee_has_unwind_info = is_code and has_unwind_info
        # After a call to a bad address, the caller is certain: nothing else was pushed.
        callee_is_guessed = is_code and not outer.is_worked_out
    ending = broken if stack.end is StackEnd.BROKEN else _ENDINGS.get(stack.end)
    return [*frames, gap(ending)] if ending else frames


def recorded_frames(calls: list[RawFrame], target: Target) -> list[Frame]:
    """Frames of which only the return addresses were kept. They seldom reach to the start of the thread."""
    frames = [replace(_frame(raw, raw.pc - 1, target), sp=None) for raw in calls]
    is_whole = any(frame.function in _OUTERMOST for frame in frames[-1:])
    return frames if is_whole else [*frames, gap("outer native frames were not recorded")]


def _physical_frames(frames: list[RawFrame]) -> Iterator[tuple[int, list[RawFrame]]]:
    """Each real frame, after the calls that were inlined into it, with the position of the first of them."""
    start = 0
    for position, frame in enumerate(frames, 1):
        if frame.kind is not FrameKind.INLINE or position == len(frames):
            yield start, frames[start:position]
            start = position


def _frame(raw: RawFrame, address: int, target: Target) -> Frame:
    image = target.libraries.at(address)
    is_named = _owns_name(raw, address, target)
    symbol = raw.symbol if is_named else None
    return Frame(
        kind="native",
        function=SIGNAL_FRAME if raw.kind is FrameKind.SIGNAL else symbol and readable_name(symbol, trusted=True),
        symbol=symbol,
        file=raw.file if is_named else None,
        line=raw.line if is_named else None,
        module=image.path if image else None,
        offset=hex(raw.pc - image.bias) if image else None,
        inlined=raw.kind is FrameKind.INLINE,
        pc=hex(raw.pc),
        sp=hex(raw.sp),
    )


def _owns_name(raw: RawFrame, address: int, target: Target) -> bool:
    """Whether gdb's name is this function's own. It gives a sizeless symbol's name to the stripped code after it."""
    image = target.libraries.at(address)
    if image is None:
        return target.is_code(address)
    file = target.libraries.file(image)
    if file is None or raw.symbol is None:
        return file is not None
    extent = target.libraries.function_at(address)
    if raw.symbol_start is None or extent is None or raw.symbol_start >= extent.start:
        return True
    exported = file.exported(raw.symbol)
    return exported is not None and address < raw.symbol_start + exported.size
