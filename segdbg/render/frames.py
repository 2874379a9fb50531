"""One row of a stack as lines: the language, the function and where it is."""

from segdbg.model.facts import Frame
from segdbg.model.report import Report
from segdbg.render import places
from segdbg.render.folding import Row
from segdbg.render.lines import ELLIPSIS, WIDTH, Line, Span, clean, columns, cut_end, cut_middle, pad
from segdbg.symbols.names import language_of
from segdbg.symbols.shorten import bare_name, short_name

_INDENT = 7
_ROOM = WIDTH - _INDENT
_NAME_COLUMN = 38
_DETAIL = " " * (_INDENT + 2)
_TAGS = {"Cython": "Cy"}
_TAGS_BY_SUFFIX = {
    **dict.fromkeys(("cc", "cpp", "cxx", "hpp", "hh", "tcc"), "C++"),
    **dict.fromkeys(("f", "f90", "f95", "for"), "F"),
    "rs": "Rust",
    "pyx": "Cy",
    "s": "Asm",
    "py": "JIT",
}
_ROLE_STYLES = {"culprit": "bold magenta", "location": "bold cyan"}


def row_lines(row: Row, report: Report, *, everything: bool) -> list[Line]:
    frame = row.frame
    if frame is None:
        return [[Span(f"{' ' * _INDENT}{ELLIPSIS} {row.note}", "dim")]]
    if frame.kind == "gap":
        return [[Span(f"{' ' * _INDENT}{ELLIPSIS} {clean(frame.note or 'frames are missing here')}", "yellow")]]
    name, place = _in_full(frame) if everything else _in_short(frame, report)
    style = _ROLE_STYLES.get(row.role) or ("cyan" if frame.kind == "python" else "")
    padding = pad(name, min(_NAME_COLUMN, _NAME_COLUMN if everything else _ROOM - 2 - columns(place)))[len(name) :]
    tag = Span(pad(f"  {_tag(frame)}", _INDENT), "dim")
    lines = [[tag, Span(name, style), Span(f"{padding}  {place}" if place else "", "dim")]]
    if row.source:
        lines.append([Span(_DETAIL + clean((frame.source or "").strip()))])
    return lines + _locals(frame, row.locals)


def _tag(frame: Frame) -> str:
    """`C` stands for any plain name, which is all that a symbol with C linkage tells."""
    if frame.kind == "python":
        return "Py"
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


def _in_short(frame: Frame, report: Report) -> tuple[str, str]:
    if not frame.function and frame.kind != "python":
        return places.module_and_offset(frame.module, frame.offset, _ROOM) if frame.module else frame.pc or "?", ""
    function = frame.function or "?"
    name = clean(function if frame.kind == "python" else short_name(function))
    place = _place(frame, report, max(_ROOM - 2 - max(columns(name), _NAME_COLUMN), 26))
    if frame.kind == "python" or place.startswith(ELLIPSIS) or ELLIPSIS + "so" in place:
        place = _place(frame, report, max(_ROOM - 2 - columns(name), 26))
    room = _ROOM - 2 - columns(place) if place else _ROOM
    if columns(name) > room and frame.kind != "python":
        name = clean(bare_name(function))
    return cut_middle(name, room), place


def _place(frame: Frame, report: Report, width: int) -> str:
    if frame.kind == "python":
        return places.file_and_line(places.python_file(frame.file, report), frame.line, width) if frame.file else ""
    if frame.file and frame.line:
        return places.file_and_line(places.base_name(frame.file), frame.line, width)
    return places.module_and_offset(frame.module, frame.offset, width) if frame.module else ""


def _locals(frame: Frame, room: int) -> list[Line]:
    if not room or not frame.locals:
        return []
    texts = [f"{name} = {value}" for name, value in frame.locals.items()]
    if len(texts) > room:
        texts[room - 1 :] = [cut_end(f"{ELLIPSIS} locals: {', '.join(list(frame.locals)[room - 1 :])}", WIDTH)]
    return [[Span(_DETAIL + "  " + clean(text), "dim")] for text in texts]
