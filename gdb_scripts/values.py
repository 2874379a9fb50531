"""Variables as short text. Strings and containers are written as Python's are, so that redaction reads both alike."""

import contextlib
import itertools
import re
import struct
import time
from typing import Any, Dict, Iterable, Iterator, List, Optional, Tuple

import gdb

from . import printers, rust, threads, unwind

_MOST_VARIABLES = 50
_MOST_ITEMS = 10
_MOST_TEXT = 200  # characters of a string; a container takes no more items once its text is this long
_MOST_DEPTH = 3
_DEEPEST_FRAME = 128
_MORE = "..."
_POINTERS = (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)
_RECORDS = (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)
_CYTHON_VARIABLE = "__pyx_v_"
_GENERATED = re.compile(r"__pyx_|__Pyx|__for_|__closure$|__(?:range|begin|end)\d*$|__\w+__|_vptr|ob_base$")
_TEMPLATE_ARGUMENTS = re.compile(r"<.*>")


def of_frames(places: List[Dict[str, int]], follow: bool, seconds: float) -> List[Dict[str, Any]]:
    """Each place's `arguments` and `locals`, or neither if gdb does not find that frame."""
    printers.install(for_python=False)
    calls: Dict[Tuple[int, int], List[Any]] = {}
    last = places[-1]["pc"], places[-1]["sp"]
    with contextlib.suppress(gdb.error):
        for frame in unwind.walk(gdb.selected_thread(), _DEEPEST_FRAME):
            position = frame.pc(), threads.register(frame, "sp")
            calls.setdefault(position, []).insert(0, frame)
            if position == last and frame.type() != gdb.INLINE_FRAME:
                break
    found = [_frame_at(place, calls.get((place["pc"], place["sp"]), [])) for place in places]
    writer = _Writer(follow, time.monotonic() + seconds)
    return [writer.variables(frame) if frame else {} for frame in found]


def _frame_at(place: Dict[str, int], outermost_first: List[Any]) -> Any:
    frame = next(iter(outermost_first[place["depth"] :]), None)
    # gdb hides an inlined call whose first instruction is running, and may count a line differently.
    return frame if frame and (place["depth"] == 0 or unwind.line_of(frame).line == place["line"]) else None


def _symbols(frame: Any) -> Iterator[Any]:
    """The innermost scope's first. One that is declared further down holds only what was on the stack before."""
    line, block = unwind.line_of(frame).line, frame.block()
    while block:
        for symbol in block:
            if symbol.is_argument or (symbol.is_variable and symbol.line <= line):
                yield symbol
        block = None if block.function else block.superblock


class _Writer:
    def __init__(self, follow: bool, deadline: float) -> None:
        self._follow, self._deadline = follow, deadline

    def variables(self, frame: Any) -> Dict[str, Any]:
        arguments: Dict[str, str] = {}
        others: Dict[str, str] = {}
        try:
            symbols = list(_symbols(frame))
        except RuntimeError:  # it has line numbers and nothing more
            return {}
        frame.select()
        for symbol in symbols:
            name = symbol.name[len(_CYTHON_VARIABLE) :] if symbol.name.startswith(_CYTHON_VARIABLE) else symbol.name
            if _GENERATED.match(name) or name in arguments or name in others:
                continue
            if len(arguments) + len(others) == _MOST_VARIABLES or time.monotonic() > self._deadline:
                others[_MORE] = "the rest are not recorded"
                break
            try:
                text = self._text(symbol.value(frame), 0)
            except Exception as error:
                text = _why_not(error)
            (arguments if symbol.is_argument else others)[name] = text
        return {"arguments": arguments, "locals": others}

    def _text(self, value: Any, depth: int) -> str:
        try:
            return self._describe(value, depth) if isinstance(value, gdb.Value) else self._plain(value)
        except Exception as error:  # a printer may raise anything on damaged memory
            return _why_not(error)

    def _describe(self, value: Any, depth: int) -> str:
        kind = value.type.strip_typedefs()
        if kind.code not in (*_RECORDS, gdb.TYPE_CODE_ARRAY) and value.is_optimized_out:
            return "<optimized out>"
        if kind.code in _POINTERS:
            return self._pointer(value, kind, depth)
        if kind.code in _RECORDS:
            return self._record(value, kind, depth)
        if kind.code == gdb.TYPE_CODE_ARRAY:
            low, high = kind.range()
            if _is_character(kind.target()) and value.address is not None:
                return _string(int(value.address), high + 1 - low, ends_at_nul=True)
            items = (self._text(value[index], depth + 1) for index in range(low, high + 1))
            return "[{}]".format(_joined(items, depth))
        if kind.code == gdb.TYPE_CODE_FLT and kind.sizeof in (4, 8):
            return _number(float(value), kind.sizeof)
        if kind.code == gdb.TYPE_CODE_INT and kind.sizeof == 1 and not _is_character(kind):
            return str(int(value))
        return str(value)[:_MOST_TEXT].replace("<unavailable>", "<not recorded>")

    def _pointer(self, value: Any, kind: Any, depth: int) -> str:
        if kind.code != gdb.TYPE_CODE_PTR:
            target = value.referenced_value()
            return self._text(target, depth) if self._follow else "@{:#x}".format(int(target.address))
        if str(value).endswith("<synthetic pointer>"):  # optimised away, unlike its target
            return "-> " + self._text(value.dereference(), depth + 1)
        address, target = int(value), kind.target().strip_typedefs()
        if not address:
            return "NULL"
        with contextlib.suppress(gdb.error):
            if self._follow and _is_character(target):
                return _string(address, _MOST_TEXT + 1, ends_at_nul=True)
            python = self._follow and printers.python_repr(value)
            if python:
                return python
            if self._follow and depth == 0 and target.code == gdb.TYPE_CODE_STRUCT and target.fields():
                gdb.selected_inferior().read_memory(address, 1)
                return "{:#x} -> {}".format(address, self._text(value.dereference(), depth))
        return hex(address)

    def _record(self, value: Any, kind: Any, depth: int) -> str:
        printer = gdb.default_visualizer(value)
        if printer:
            return self._printed(printer, depth) if self._follow else "<{}>".format(_short_name(kind))
        sequence = rust.items_of(value) if self._follow else None
        if sequence:
            first, length = sequence
            if rust.is_text(kind):
                return _string(int(first), length)
            items = (self._text(first[index], depth + 1) for index in range(length))
            return "length {} [{}]".format(length, _joined(items, depth))
        python = self._follow and printers.python_repr(_unwrapped(value))
        if python:
            return python
        pairs = ("{} = {}".format(name, self._text(field, depth + 1)) for name, field in _fields(value, kind))
        return "{{{}}}".format(_joined(pairs, depth))

    def _printed(self, printer: Any, depth: int) -> str:
        title = printer.to_string() if hasattr(printer, "to_string") else None
        heading = "" if title is None else self._text(title, depth)
        if not hasattr(printer, "children"):
            return heading
        heading = _TEMPLATE_ARGUMENTS.sub("", re.sub(r", capacity -?\d+", "", heading)).replace("__cxx11::", "")
        items = (self._text(child, depth + 1) for _, child in printer.children())
        if hasattr(printer, "display_hint") and printer.display_hint() == "map":
            return "{} {{{}}}".format(heading, _joined((key + ": " + next(items) for key in items), depth)).lstrip()
        return "{} [{}]".format(heading, _joined(items, depth)).lstrip()

    def _plain(self, value: Any) -> str:
        """What a printer gives in place of a gdb.Value."""
        if not hasattr(value, "encoding"):
            return str(value)[:_MOST_TEXT]
        item = value.type.strip_typedefs().target()  # it is a lazy string
        return _string(value.address, value.length, width=item.sizeof)


def _fields(value: Any, kind: Any) -> Iterator[Tuple[str, Any]]:
    """With those of its bases, and without static ones."""
    for field in kind.fields():
        if hasattr(field, "bitpos") and not _GENERATED.match(field.name or ""):
            inner = field.type.strip_typedefs()
            if field.is_base_class and gdb.default_visualizer(value[field]):
                yield _short_name(inner), value[field]
            elif (field.is_base_class or not field.name) and inner.code in _RECORDS:
                yield from _fields(value[field], inner)
            elif field.name:
                yield field.name, value[field]


def _unwrapped(value: Any) -> Any:
    """What is inside structs of one field, such as the handles of pybind11, nanobind and PyO3."""
    kind = value.type.strip_typedefs()
    fields = _fields(value, kind) if kind.code == gdb.TYPE_CODE_STRUCT else ()
    filled = [field for _, field in fields if field.type.sizeof]
    return _unwrapped(filled[0]) if len(filled) == 1 else value


def _joined(parts: Iterable[str], depth: int) -> str:
    if depth >= _MOST_DEPTH:
        return _MORE
    shown: List[str] = []
    try:
        for part in itertools.islice(parts, _MOST_ITEMS + 1):
            is_full = len(shown) == _MOST_ITEMS or sum(map(len, shown)) >= _MOST_TEXT
            shown.append(_MORE if is_full else part)
            if is_full or part == "<unreadable>":
                break
    except Exception as error:
        shown.append(_why_not(error))
    return ", ".join(shown)


def _string(address: int, length: int, ends_at_nul: bool = False, width: int = 1) -> str:
    size = (min(length, _MOST_TEXT + 1) if length >= 0 else _MOST_TEXT + 1) * width
    data = b""
    while len(data) < size and not (ends_at_nul and b"\0" in data):
        position = address + len(data)  # page by page, since the next may not be there
        data += bytes(gdb.selected_inferior().read_memory(position, min(size - len(data), 4096 - position % 4096)))
    data = data.partition(b"\0")[0] if ends_at_nul else data
    text = data.decode({2: "utf-16-le", 4: "utf-32-le"}.get(width, "utf-8"), "replace")
    return repr(text[:_MOST_TEXT]) + (_MORE if len(data) > _MOST_TEXT * width else "")


def _number(number: float, size: int) -> str:
    """With the fewest digits that give the same bits."""
    for digits in range(1, 10) if size == 4 else ():
        short = float("{:.{}g}".format(number, digits))
        with contextlib.suppress(OverflowError):
            if struct.pack("f", short) == struct.pack("f", number):
                return repr(short)
    return repr(number)


def _is_character(kind: Any) -> bool:
    """Only plain `char`: the signed and unsigned ones mostly hold numbers."""
    name: Optional[str] = kind.strip_typedefs().unqualified().name
    return name == "char"


def _short_name(kind: Any) -> str:
    return _TEMPLATE_ARGUMENTS.sub("", kind.tag or "struct").replace("__cxx11::", "")


def _why_not(error: Exception) -> str:
    said = str(error)
    return "<optimized out>" if "optimized out" in said else "<not recorded>" if "available" in said else "<unreadable>"
