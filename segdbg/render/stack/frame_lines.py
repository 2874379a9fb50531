"""One row of a stack as lines: the language, the function and where it is."""

import re

from segdbg.frames import origins
from segdbg.model.facts import Frame
from segdbg.model.report import Report
from segdbg.native.symbols.demangle import language_of
from segdbg.render import places
from segdbg.render.fitted_names import fitted_name, telling_name
from segdbg.render.lines import ELLIPSIS, WIDTH, Line, Span, clean, columns, cut_end, cut_middle, pad, wrap
from segdbg.render.stack.folding import Role, Row

_INDENT = 7
_ROOM = WIDTH - _INDENT
_NAME_COLUMN = 38
_PLACE_COLUMN = _ROOM - _NAME_COLUMN - 2
_SHORTEST_PLACE = 26
_WIDEST_NAME_COLUMN = _ROOM - 2 - _SHORTEST_PLACE
_DETAIL = " " * (_INDENT + 2)
# numba mangles like C++, with a version and its flags as ABI tags.
_NUMBA_SYMBOL = re.compile(r"(?:__gufunc__\.)?_ZN.{1,1000}?B\dv\d+B\d")
_NO_VALUE = ("<optimized out>", "<not recorded>")
_TAGS = {"Cython": "Cy"}
_TAGS_BY_SUFFIX = {
    **dict.fromkeys(("cc", "cpp", "cxx", "hpp", "hh", "tcc"), "C++"),
    **dict.fromkeys(("f", "f90", "f95", "for"), "F"),
    "rs": "Rust",
    "pyx": "Cy",
    "s": "Asm",
    "py": "JIT",
}
_ROLE_STYLES = {Role.CULPRIT: "bold magenta", Role.LOCATION: "bold cyan"}


def aligned_lines(rows: list[Row], report: Report) -> list[Line]:
    """The short view. All places start in one column, which gives way to long names while the places still fit."""
    native = [row for row in rows if row.frame and row.frame.kind == "native" and row.frame.function]
    longest_name = max((columns(_name(row, _WIDEST_NAME_COLUMN)) for row in rows if row.frame), default=0)
    longest_place = max((columns(_places(row.frame)[0]) for row in native if row.frame), default=0)
    column = min(max(longest_name, min(_NAME_COLUMN, _ROOM - 2 - longest_place)), _WIDEST_NAME_COLUMN)
    return [line for row in rows for line in row_lines(row, report, everything=False, column=column)]


def row_lines(row: Row, report: Report, *, everything: bool, column: int = _NAME_COLUMN) -> list[Line]:
    frame = row.frame
    if frame is None:
        return [[Span(f"{' ' * _INDENT}{ELLIPSIS} {row.note}", "dim")]]
    if frame.kind == "gap":
        note = frame.note or "frames are missing here"
        texts = wrap(f"{ELLIPSIS} {note}", _ROOM - 2, None if everything else 1 + row.extra_line)
        return [[Span((_DETAIL if index else " " * _INDENT) + text, "yellow")] for index, text in enumerate(texts)]
    name, place = _in_full(frame) if everything else _in_short(row, frame, report, column)
    style = _ROLE_STYLES[row.role] if row.role else ("cyan" if frame.kind == "python" else "")
    padding = pad(name, column)[len(name) :]
    tag = Span(pad(f"  {_tag(frame)}", _INDENT), "dim")
    lines = [[tag, Span(name, style), Span(f"{padding}  {place}" if place else "", "dim")]]
    if row.extra_line:
        lines.append([Span(_DETAIL + clean((frame.source or "").strip()))])
    return lines + _locals(frame, row.locals)


def _tag(frame: Frame) -> str:
    """The frame's language. Any unmangled name is tagged `C`, since its real language cannot be told."""
    if frame.kind == "python":
        return "Py"
    if frame.symbol and not frame.module and _NUMBA_SYMBOL.match(frame.symbol):
        return "JIT"
    if language := language_of(frame.symbol, frame.function):
        return _TAGS.get(language, language)[:4]
    suffix = (frame.file or "").rpartition(".")[2].lower()
    return _TAGS_BY_SUFFIX.get(suffix, "C" if frame.function else "?")


def _in_full(frame: Frame) -> tuple[str, str]:
    source = frame.file and places.file_and_line(frame.file, frame.line)
    address = frame.module + (f"+{frame.offset}" if frame.offset else "") if frame.module else frame.pc
    parts = [frame.function, source, address] if frame.function else [address or "?", source]
    name, *where = (clean(part) for part in (*parts, "(inlined)" if frame.inlined else None) if part)
    return name, "  ".join(where)


def _in_short(row: Row, frame: Frame, report: Report, column: int) -> tuple[str, str]:
    room = _ROOM - 2 - column
    if frame.kind == "python":
        return _name(row, column), _python_place(frame, report, room)
    if not frame.function:
        return places.module_and_offset(frame.module, frame.offset, _ROOM) if frame.module else frame.pc or "?", ""
    choices = _places(frame, room)
    return _name(row, column), next((place for place in choices if columns(place) <= room), choices[-1])


def _python_place(frame: Frame, report: Report, room: int) -> str:
    """A package's name says more than the folders inside it."""
    file = places.python_file(frame.file, report) if frame.file else ""
    whole, (package, _, inside) = places.file_and_line(file, frame.line), file.partition("/")
    if columns(whole) > room and origins.package_path(frame.file) and "/" in inside:
        place = f"{package}/{ELLIPSIS}/{whole.rpartition('/')[2]}"
        if columns(place) <= room:
            return place
    return file and places.file_and_line(file, frame.line, room)


def _name(row: Row, width: int) -> str:
    """Parameters are shown only where they fit the usual column, so that they never cost the places room."""
    function = (row.frame and row.frame.function) or "?"
    if row.frame and row.frame.kind == "python":
        return cut_middle(clean(function), width)
    if row.role and "<lambda in " in (telling := telling_name(function, width)):
        return telling
    name = fitted_name(function, min(width, _NAME_COLUMN))
    return fitted_name(function, width) if name.startswith(ELLIPSIS) or (ELLIPSIS in name and "(" not in name) else name


def _places(frame: Frame, room: int = _PLACE_COLUMN) -> list[str]:
    """Ways to say where the frame is, the longest first."""
    if frame.file and frame.line:
        return [places.file_and_line(places.shown_name(frame.file), frame.line, room)]
    if not frame.module:
        return [""]
    # When room is short, the offset goes before the library's name is cut.
    return [
        places.module_and_offset(frame.module, frame.offset, _PLACE_COLUMN + 6),
        places.module_name(frame.module, room),
    ]


def _locals(frame: Frame, room: int) -> list[Line]:
    if not room or not frame.variables:
        return []
    # Where some must be left out, those that the line uses come first.
    used = set(re.findall(r"\w+", frame.source or "")) if len(frame.variables) > room else set()
    variables = dict(sorted(frame.variables.items(), key=lambda item: (item[1] in _NO_VALUE, item[0] not in used)))
    texts = [f"{name} = {value}" for name, value in variables.items()]
    if len(texts) > room:
        texts = _packed(variables, room)
    return [[Span(_DETAIL + "  " + clean(text), "dim")] for text in texts]


def _packed(variables: dict[str, str], room: int) -> list[str]:
    """Short values share a line, since the one that decides is often a small number. The rest are only named."""
    width, lines, left = _ROOM - 4, [""] * room, []
    short = {name for name, value in variables.items() if columns(f"{name} = {value}") <= width // 2}
    for names in (short, variables.keys() - short):
        for name in (each for each in variables if each in names):
            text = f"{name} = {variables[name]}"
            fitting = (at for at, line in enumerate(lines[:-1]) if not line or columns(f"{line}   {text}") <= width)
            if (at := next(fitting, None)) is not None and variables[name] not in _NO_VALUE:
                lines[at] += f"   {text}" if lines[at] else text
            else:
                left.append(text if name in short and variables[name] not in _NO_VALUE else name)
    lines[-1] = cut_end(f"{ELLIPSIS} locals: {', '.join(left)}", WIDTH) if left else ""
    return list(filter(None, lines))
