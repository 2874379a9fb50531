"""Native stacks."""

import contextlib
import re
from types import SimpleNamespace
from typing import Any, Dict, Iterator, List, Tuple

import gdb

from . import console, threads, trampolines

_DWARF_4_COMPILER = re.compile(r"GNU \S+ ([4-9]|10)\.")
_IS_GDB_8 = re.search(r"(^|\s)8\.\d", gdb.VERSION) is not None  # RHEL puts its own name first
_KINDS = {gdb.INLINE_FRAME: "inline", gdb.SIGTRAMP_FRAME: "signal", gdb.TAILCALL_FRAME: "tail"}


def walk(thread: Any, limit: int) -> Iterator[Any]:
    thread.switch()
    frame = gdb.newest_frame()
    for _ in range(limit):
        yield frame
        frame = frame.older()
        if frame is None:
            return


def stacks(tids: List[int], limit: int, unloaded: List[Tuple[int, int]]) -> List[Dict[str, Any]]:
    """Each thread's frames or, if it runs into code whose file is not loaded yet, the address that it `needs`."""
    known = threads.by_tid()
    verdicts: Dict[int, bool] = {}

    def is_unloaded(address: int) -> bool:
        if address not in verdicts:
            verdicts[address] = any(start <= address < end for start, end in unloaded)
        return verdicts[address]

    found = []
    for tid in tids:
        frames = []
        stack: Dict[str, Any] = {"tid": tid, "end": "broken"}
        try:
            for frame in walk(known[tid], limit + 1):
                if is_unloaded(frame.pc()):
                    stack["needs"] = frame.pc()
                    break
                frames.append(frame)
            else:
                stack["end"] = "limit" if len(frames) > limit else _ending(frames[-1])
        except (KeyError, gdb.error):
            pass  # what was unwound so far stands
        if "needs" not in stack:
            stack["frames"] = list(_described(frames[:limit]))
        found.append(stack)
    return found


def calls_at(addresses: List[int]) -> List[Dict[str, Any]]:
    """Frames for return addresses that are on no stack now."""
    frames = []
    for address in addresses:
        calls: List[Dict[str, Any]] = [{}]
        with contextlib.suppress(RuntimeError, UnicodeError):  # a frame without its name is still a frame
            calls = _calls_with_debug_info(address - 1) or [_call_without(address - 1)]
        calls[-1]["kind"] = "call"
        frames += [dict({"pc": address, "sp": 0, "kind": "inline"}, **call) for call in calls]
    return frames


def _calls_with_debug_info(address: int) -> List[Dict[str, Any]]:
    calls = []
    place = gdb.find_pc_line(address)
    block = gdb.block_for_pc(address) if place.symtab else None
    while block:
        if block.function:
            calls.append(dict(_source(place), symbol=block.function.linkage_name))
            place = block.function  # that of an inlined function is where it was called
        block = block.superblock
    return calls


def _call_without(address: int) -> Dict[str, Any]:
    symbol, start = _nearest_symbol(address)
    return {"symbol": symbol, "symbol_start": start} if symbol else {}


def _ending(frame: Any) -> str:
    return "outermost" if frame.unwind_stop_reason() == gdb.FRAME_UNWIND_OUTERMOST else "broken"


def _described(frames: List[Any]) -> Iterator[Dict[str, Any]]:
    for frame in frames:
        try:
            described = {
                "pc": frame.pc(),
                "sp": threads.register(frame, "sp"),
                "kind": "trampoline" if frame.pc() in trampolines.followed else _KINDS.get(frame.type(), "call"),
            }
        except gdb.error:
            return
        with contextlib.suppress(gdb.error, UnicodeError):  # a frame without its name is still a frame
            described.update(_names(frame))
        yield described


def _names(frame: Any) -> Dict[str, Any]:
    function = frame.function()
    names = {"symbol": function.linkage_name if function else frame.name()}
    if function is None and names["symbol"]:
        names["symbol_start"] = _nearest_symbol(_code_address(frame))[1]
    elif function and frame.type() == gdb.NORMAL_FRAME and "(" in names["symbol"]:
        # Debug info has no symbol for an extern "C" or a static function, so gdb has made up a C++ name.
        symbol, start = _nearest_symbol(_code_address(frame))
        if start == int(function.value().address):
            names["symbol"] = symbol
    return dict(names, **_source(line_of(frame)))


def line_of(frame: Any) -> Any:
    function, place = frame.function(), frame.find_sal()
    in_other_file = function and place.symtab and place.symtab.filename != function.symtab.filename
    if in_other_file and _code_address(frame) == frame.pc():
        return _line_around(function, frame.pc()) or place
    return place


def _line_around(function: Any, address: int) -> Any:
    """gdb may give the line of an inlined call that left no code, in the middle of the line that made the call."""
    rows = sorted((row.pc, row.line) for row in function.symtab.linetable() or () if row.line)
    before, after = [line for pc, line in rows if pc <= address], [line for pc, line in rows if pc > address]
    return SimpleNamespace(symtab=function.symtab, line=after[0]) if after and before[-1:] == after[:1] else None


def _source(place: Any) -> Dict[str, Any]:
    if not (place.symtab and place.line):
        return {}
    if not _knows_file(place.symtab):
        return {"line": place.line}
    file = place.symtab.filename
    return {"file": file, "path": file if file.startswith("/") else place.symtab.fullname(), "line": place.line}


def _knows_file(symtab: Any) -> bool:
    """gdb 8 numbers DWARF 5's files wrongly, and so gives another file's name."""
    producer = symtab.producer or ""
    return not _IS_GDB_8 or bool(_DWARF_4_COMPILER.match(producer) and "-gdwarf-5" not in producer)


def _code_address(frame: Any) -> int:
    newer = frame.newer()
    is_caller = newer is not None and newer.type() != gdb.SIGTRAMP_FRAME and frame.type() != gdb.SIGTRAMP_FRAME
    address: int = frame.pc() - is_caller
    return address


def _nearest_symbol(address: int) -> Tuple[str, int]:
    """The ELF symbol before the address, and where it begins, so that segdbg can tell a neighbour's name."""
    words = console.output_of("info symbol {:#x}".format(address)).partition(" in section ")[0].split()
    if words[0] == "No":
        return "", 0
    return words[0], address - int(words[-1]) if words[-2:-1] == ["+"] else address
