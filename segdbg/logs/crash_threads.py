"""Turns the stacks that a log lists for one crash into threads."""

from dataclasses import dataclass, field
from itertools import takewhile

from msgspec.structs import replace

from segdbg.frames import functions, libraries
from segdbg.frames.functions import is_named
from segdbg.frames.idle_threads import is_idle
from segdbg.frames.plumbing import is_blank, is_python_api
from segdbg.frames.stacks import native_frames, passes_through
from segdbg.logs.clues import Trait, tid_among
from segdbg.logs.frames_and_signals import lost
from segdbg.logs.joining import Crash
from segdbg.logs.parsing import Stack
from segdbg.model.facts import Frame, Thread

APART = "the Python stack follows; the log does not interleave the two"
# How many innermost frames are searched for a crash handler, and for a sign that a thread is the one that died.
_DEPTH_OF_A_HANDLER = 12
_DEPTH_OF_DYING = 20
_DYING = (functions.ABORT, functions.RAISE, functions.SIGNAL_TRAMPOLINES)


@dataclass
class _Listed:
    """Every listing of one thread."""

    ids: frozenset[str] = frozenset()
    stacks: list[Stack] = field(default_factory=list)


def threads_of(crash: Crash, *, crashed: bool = True) -> list[Thread]:
    """The crashed thread is first, and is there even if the text only gives its id."""
    main, others = _by_thread(crash)
    threads = [_thread(listed, crashed=False) for listed in others]
    # ROOT repeats a part of the crashed thread's stack after all the threads.
    only_repeated = all(stack.heading.sketch and not stack.headed for stack in main.stacks)
    if only_repeated and crashed and (found := _evident(others, threads, crash)) is not None:
        main = others[found]
        del threads[found]
    if lacks_its_top(crash):
        crashed = False
    has_main = main.stacks or tid_among(main.ids) is not None
    return [_thread(main, crashed=crashed), *threads] if has_main else threads


def lacks_its_top(crash: Crash) -> bool:
    """Whether the paste starts in the middle of the stack, past the place of the crash. Handlers skip their own."""
    stacks = crash.trusted_stacks
    if not stacks or crash.has(Trait.STACK_FOLLOWS) or any(stack.format.survivable for stack in stacks):
        return False
    frames = [entry.frame for stack in stacks for entry in stack.entries]
    is_cut = all(_starts_midway(stack, crash) for stack in stacks)
    return is_cut and not passes_through(frames, *_DYING, *functions.ENDINGS)


def _starts_midway(stack: Stack, crash: Crash) -> bool:
    top = stack.entries[0]
    if stack.heading.outermost_first or top.at_fault:
        return False
    if top.number is not None:
        return top.number > 1
    # Most of a deep stack is the interpreter's, so that is where a cut falls. A whole one has its signal above it.
    has_no_heading = stack.first_line == crash.first_line and (stack.format.guessed or not stack.headed)
    in_python = libraries.is_python_library(top.frame.module) or is_python_api(top.frame.function)
    return has_no_heading and in_python and not crash.has(Trait.GUESSED)


def _by_thread(crash: Crash) -> tuple[_Listed, list[_Listed]]:
    main = _Listed(crash.thread)
    by_id: dict[str, _Listed] = {}
    others: list[_Listed] = []
    for stack in crash.trusted_stacks:
        heading = stack.heading
        if heading.crashed or (heading.crashed is None and (not heading.thread or heading.thread & main.ids)):
            listed = main
        elif known := next((by_id[name] for name in heading.thread if name in by_id), None):
            listed = known
        else:
            listed = _Listed()
            others.append(listed)
        listed.stacks.append(stack)
        listed.ids |= heading.thread
        by_id.update(dict.fromkeys(listed.ids, listed))
    return main, others


def _evident(others: list[_Listed], threads: list[Thread], crash: Crash) -> int | None:
    """Which thread crashed, where the log marks none: the only one, or the only one that is dying or not waiting."""
    unmarked = [index for index, listed in enumerate(others) if all(s.heading.crashed is None for s in listed.stacks)]
    if len(others) == 1 and tid_among(crash.thread) is None and not any(name[0] == "#" for name in crash.thread):
        return next(iter(unmarked), None)
    if crash.thread:
        return None
    dying = [index for index in unmarked if passes_through(threads[index].frames[:_DEPTH_OF_DYING], *_DYING)]
    busy = [index for index in unmarked if not is_idle(threads[index]) and native_frames(threads[index])]
    all_told = crash.signal.name is not None and all(native_frames(thread) for thread in threads)
    candidates = dying or (busy if all_told else [])
    return candidates[0] if len(candidates) == 1 else None


def _thread(listed: _Listed, *, crashed: bool) -> Thread:
    natives = [(stack, _frames(stack)) for stack in listed.stacks if stack.has_native]
    pythons = [(stack, _frames(stack)) for stack in listed.stacks if not stack.has_native]
    native = _with_details(_best(natives), [frame for _, frames in natives for frame in frames])
    python = _best(pythons)
    # gdb shows a Python frame only where one was not optimised away, so `py-bt` is the better of the two.
    may_skip = any(stack.format.skips_python_frames for stack, _ in natives)
    is_merged = not may_skip and any(frame.kind == "python" for frame in native)
    if native and python and not is_merged:
        native = [frame for frame in native if frame.kind != "python"]
        frames = [*native, lost(APART), *python]
    else:
        frames = native or python
    headings = [stack.heading for stack in listed.stacks]
    return Thread(
        tid=tid_among(listed.ids),
        name=next((heading.name for heading in headings if heading.name), None),
        crashed=crashed,
        gil=next((heading.gil for heading in headings if heading.gil), None),
        frames=frames,
    )


def _best(listings: list[tuple[Stack, list[Frame]]]) -> list[Frame]:
    """The first listing of a thread that has names, unless a later one has the same frames and more."""
    best: list[Frame] = []
    for _, frames in sorted(listings, key=lambda listing: _shortcomings(*listing)):
        places = [(frame.pc, frame.function) for frame in best if frame.kind != "gap"]
        if len(frames) > len(best) and [(frame.pc, frame.function) for frame in frames[: len(places)]] == places:
            best = frames
    return best


def _shortcomings(stack: Stack, frames: list[Frame]) -> tuple[bool, ...]:
    return stack.heading.sketch, all(map(is_blank, frames)), stack.block is None or stack.block.size is None


def _with_details(frames: list[Frame], listed: list[Frame]) -> list[Frame]:
    """One listing may have the library and another the name. Some print a return address less one."""
    with_module = {int(frame.pc, 16): frame for frame in listed if frame.pc and frame.module}
    bases = {f.module: int(f.pc, 16) - int(f.offset, 16) for f in listed if f.module and f.pc and f.offset}
    detailed = []
    for frame in frames:
        if frame.pc:
            pc = int(frame.pc, 16)
            other = with_module.get(pc) or with_module.get(pc - 1) or with_module.get(pc + 1) or frame
            module = frame.module or other.module
            offset = hex(pc - bases[module]) if module in bases and 0 <= pc - bases[module] < 2**32 else None
            frame = replace(
                frame, function=frame.function or other.function, module=module, offset=frame.offset or offset
            )
        detailed.append(frame)
    return detailed


def _frames(stack: Stack) -> list[Frame]:
    entries = stack.entries[::-1] if stack.heading.outermost_first else stack.entries
    frames: list[Frame] = []
    expected = None
    for entry in entries:
        if entry.number is not None and not stack.heading.outermost_first:
            if expected is not None and entry.number > expected and frames[-1].kind != "gap":
                frames.append(lost(f"the log leaves out {entry.number - expected} of the frames"))
            expected = entry.number + 1
        frames.append(entry.frame)
    if entries[0].at_fault:
        return _after_the_fault(frames[0], frames[1:])
    # Handlers borrow the frames of debuggers and crash reports, but not their headings.
    printed_by_a_handler = not (stack.format.from_outside and stack.headed) and not stack.format.survivable
    return frames[_past_trampoline(frames) :] if printed_by_a_handler else frames


def _after_the_fault(fault: Frame, frames: list[Frame]) -> list[Frame]:
    """The stack under a `PC:` line starts in the handler, and may or may not repeat that frame."""
    top = frames[:_DEPTH_OF_A_HANDLER]
    if fault.pc in (addresses := [frame.pc for frame in top]):
        return [fault, *frames[addresses.index(fault.pc) + 1 :]]
    handling = (functions.GLOG_HANDLERS, functions.SIGNAL_TRAMPOLINES)
    start = max((index + 1 for index, frame in enumerate(top) if is_named(frame, *handling)), default=0)
    return [fault, *frames[start + any(_is_aligned_and_nameless(frame) for frame in frames[start : start + 1]) :]]


def _past_trampoline(frames: list[Frame]) -> int:
    """Where the interrupted code starts, under the handler that printed the stack."""
    for index, frame in enumerate(frames[: min(_DEPTH_OF_A_HANDLER, len(frames) - 1)]):
        if is_named(frame, functions.SIGNAL_TRAMPOLINES):
            return index + 1
        after_a_handler = index > 0 and is_named(frames[index - 1], functions.POSSIBLE_HANDLERS) and not frame.function
        if _in_c_library(frame) and (after_a_handler or _is_aligned_and_nameless(frame)):
            # The C library's start-up code is nameless too.
            beneath = takewhile(lambda later: "libc_start" not in (later.function or ""), frames[index + 1 :])
            return index + 1 if not all(map(_in_c_library, beneath)) else 0
    return 0


def _in_c_library(frame: Frame) -> bool:
    """The vDSO counts, since on some CPUs it holds the trampoline."""
    return libraries.is_c_library(frame.module) or libraries.belongs_to(frame.module, libraries.VDSO)


def _is_aligned_and_nameless(frame: Frame) -> bool:
    """The trampoline is returned to at its very start, which is aligned; a true return address seldom is."""
    return frame.function is None and (frame.pc or "").endswith("0")
