"""`--symbols`: names and source lines for a stripped library's frames, from debug files with its build id."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from segdbg.errors import SegdbgError
from segdbg.model.facts import SIGNAL_FRAME, Facts, Frame, Gap, Thread
from segdbg.model.printable import storable
from segdbg.native.debug_info.debug_symbols import Place, look_up, worth_of
from segdbg.native.elf.elf_file import ElfFile

F = TypeVar("F", bound=Facts)
Key = tuple[str, int]
"""A build id, and the address of an instruction in that file."""

_GAP = "names from --symbols"
_SIGNAL_FRAMES = (SIGNAL_FRAME, "__restore_rt", "__kernel_rt_sigreturn")
_KEEP_DEBUG_FILES = "Use the unstripped or debug files of the very build that crashed: a rebuild gets another build id."


def name_frames(facts: F, folder: Path, demangle: Callable[[str], str]) -> F:
    """Only files in `folder` are opened, never one that the report or a debug link names."""
    if not folder.exists():
        raise SegdbgError(f"{folder} does not exist", "Point --symbols at a folder of unstripped or debug files.")
    build_ids = {module.path: module.build_id.lower() for module in facts.modules if module.build_id}
    calls = [list(_calls(thread, build_ids)) for thread in facts.threads]
    wanted = defaultdict(set)
    for build_id, address in (key for thread in calls for _, key in thread if key):
        wanted[build_id].add(address)

    gaps = [gap for gap in facts.gaps if gap.what != _GAP]
    places: dict[Key, Place] = {}
    matches = _index(folder, set(wanted))
    for build_id, path in matches.items():
        found, problem = look_up(path, wanted[build_id])
        places |= {(build_id, address): place for address, place in found.items()}
        if problem:
            gaps.append(Gap(what=_GAP, why=storable(f"{path} {problem}"), remedy=_KEEP_DEBUG_FILES))
    if not matches:
        why = storable(f"no file in {folder} has the build id of a library on the stack")
        gaps.append(Gap(what=_GAP, why=why, remedy=_KEEP_DEBUG_FILES))

    threads = []
    for thread, its_calls in zip(facts.threads, calls, strict=True):
        named = (_named(frames, places[key], demangle) if key in places else frames for frames, key in its_calls)
        threads.append(replace(thread, frames=[frame for frames in named for frame in frames]))
    return replace(facts, threads=threads, gaps=gaps)


def _calls(thread: Thread, build_ids: dict[str, str]) -> Iterator[tuple[list[Frame], Key | None]]:
    """Each frame together with those inlined into it, and the instruction that it was at."""
    interrupted = True
    frames: list[Frame] = []
    for frame in thread.frames:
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


def _named(frames: list[Frame], place: Place, demangle: Callable[[str], str]) -> list[Frame]:
    physical = frames[-1]
    symbol = physical.symbol if physical.symbol in place.symbols else next(iter(place.symbols), physical.symbol)
    from_symbol = demangle(symbol) if symbol and place.symbols else physical.function
    if not place.sources:
        known = physical.function if symbol == physical.symbol else None
        return [*frames[:-1], replace(physical, symbol=symbol, function=known or from_symbol)]
    *inlined, outer = place.sources
    named = []
    for source in inlined:
        function = demangle(source.name) if source.name else None
        named.append(
            replace(physical, function=function, symbol=None, inlined=True, file=source.file, line=source.line)
        )
    # The symbol is the better name (DWARF leaves a static C++ function unqualified), except in C's `f.part.0`.
    unclear = symbol is None or not place.symbols or ("." in symbol and not symbol.startswith(("_Z", "_R")))
    function = demangle(outer.name) if outer.name and unclear else from_symbol
    return [*named, replace(physical, function=function, symbol=symbol, file=outer.file, line=outer.line)]


def _index(folder: Path, wanted: set[str]) -> dict[str, str]:
    """The best file for each build id, since the stripped library often lies beside its debug file."""
    best: dict[str, tuple[int, str]] = {}
    for path in _files_in(folder) if wanted else ():
        with suppress(OSError), closing(ElfFile(path)) as file:
            if file.build_id in wanted:
                candidate = worth_of(file), path
                best[file.build_id] = max(candidate, best.get(file.build_id, candidate))
    return {build_id: path for build_id, (_, path) in best.items()}


def _files_in(folder: Path) -> Iterator[str]:
    if folder.is_file():
        yield str(folder)
    for parent, _, names in os.walk(folder):
        paths = (os.path.join(parent, name) for name in names if not name.endswith((".o", ".dwo")))
        yield from filter(os.path.isfile, paths)
