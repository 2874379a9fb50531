"""Names, lines and inlined calls for a stripped library's frames, from its debug file."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from segdbg import debug_log
from segdbg.model.facts import SIGNAL_FRAME, Facts, Frame, PastStack, Thread
from segdbg.native.debug_info.dwarf import Dwarf, Source
from segdbg.native.elf.elf_file import Elf, ElfFile
from segdbg.native.symbols.demangle import readable_name

S = TypeVar("S", Thread, PastStack)
F = TypeVar("F", bound=Facts)
Key = tuple[str, int]
"""A build id, and the address of an instruction in that file."""

_SIGNAL_FRAMES = (SIGNAL_FRAME, "__restore_rt", "__kernel_rt_sigreturn")


class Place(NamedTuple):
    symbols: list[str]
    """The function's names, public ones first."""
    sources: list[Source]
    """Innermost inlined function first."""


def addresses_in(facts: Facts, build_ids: dict[str, str]) -> dict[str, set[int]]:
    """The instructions that the frames are at, by build id. `build_ids` is by the modules' paths."""
    wanted = defaultdict(set)
    for build_id, address in (key for stack in facts.stacks for _, key in _calls(stack, build_ids) if key):
        wanted[build_id].add(address)
    return dict(wanted)


def with_places(facts: F, places: dict[Key, Place], build_ids: dict[str, str]) -> F:
    def named(stack: S) -> S:
        calls = (_named(frames, places[key]) if key in places else frames for frames, key in _calls(stack, build_ids))
        return replace(stack, frames=[frame for frames in calls for frame in frames])

    error = facts.memory_error
    error = error and replace(error, **{name: named(stack) for name, stack in error.stacks.items()})
    return replace(facts, threads=[named(thread) for thread in facts.threads], memory_error=error)


def _calls(stack: Thread | PastStack, build_ids: dict[str, str]) -> Iterator[tuple[list[Frame], Key | None]]:
    """Each frame together with those inlined into it, and the instruction that it was at."""
    interrupted = isinstance(stack, Thread)
    frames: list[Frame] = []
    for frame in stack.frames:
        frames.append(frame)
        if frame.kind != "native":
            yield frames, None
        elif frame.inlined:
            continue
        else:
            in_signal_frame = frame.function in _SIGNAL_FRAMES or frame.symbol in _SIGNAL_FRAMES
            key = None
            if frame.module in build_ids and frame.offset and not in_signal_frame:
                # A return address may lie in the next line or function, so the byte before it is looked up.
                key = build_ids[frame.module], int(frame.offset, 16) - (0 if interrupted else 1)
            yield frames, key
            interrupted = in_signal_frame
        frames = []
    yield frames, None


def _named(frames: list[Frame], place: Place) -> list[Frame]:
    physical = frames[-1]
    symbol = physical.symbol if physical.symbol in place.symbols else next(iter(place.symbols), physical.symbol)
    from_symbol = readable_name(symbol) if symbol and place.symbols else physical.function
    if not place.sources:
        known = physical.function if symbol == physical.symbol else None
        return [*frames[:-1], replace(physical, symbol=symbol, function=known or from_symbol)]
    if physical.source or physical.arguments is not None or physical.locals:
        return frames  # it had debug info at the crash, and naming it again would lose its values
    *inlined, outer = place.sources
    named = []
    for source in inlined:
        function = readable_name(source.name) if source.name else None
        named.append(
            replace(physical, function=function, symbol=None, inlined=True, file=source.file, line=source.line)
        )
    # The symbol is the better name (DWARF leaves a static C++ function unqualified), except in C's `f.part.0`.
    unclear = symbol is None or not place.symbols or ("." in symbol and not symbol.startswith(("_Z", "_R")))
    function = readable_name(outer.name) if outer.name and unclear else from_symbol
    return [*named, replace(physical, function=function, symbol=symbol, file=outer.file, line=outer.line)]


def worth_of(file: Elf) -> int:
    """Higher for a file that tells more: DWARF counts for more than a symbol table."""
    return 2 * _has_dwarf(file) + (file.section(".symtab") is not None)


def look_up(path: str, addresses: set[int]) -> tuple[dict[int, Place], str | None]:
    """What could be found, and what is wrong with the file if anything is."""
    symbols: dict[int, list[str]] = {}
    sources: dict[int, list[Source]] = {}
    problem = None
    try:
        with closing(ElfFile(path)) as file:
            symbols = file.function_names(addresses)
            if _has_dwarf(file):
                dwarf = Dwarf(file)
                for address in sorted(addresses):
                    sources[address] = dwarf.sources_at(address)
            elif not worth_of(file):
                problem = "has the right build id, but is stripped too"
    except Exception as error:  # pyelftools raises many kinds on damaged input
        debug_log.note_failure(f"reading {path}")
        problem = f"could not be read to its end ({type(error).__name__}: {error})"
    places = {address: Place(symbols.get(address, []), sources.get(address, [])) for address in addresses}
    return {address: place for address, place in places.items() if any(place)}, problem


def _has_dwarf(file: Elf) -> bool:
    return any(map(file.section, (".debug_info", ".zdebug_info")))
