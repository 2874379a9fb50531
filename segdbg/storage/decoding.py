"""The bytes of a report.json become a report, or an error that says what is wrong with them."""

import codecs
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from segdbg.errors import SegdbgError
from segdbg.model.facts import SCHEMA_VERSION, Frame, Mapping, Thread
from segdbg.model.report import Report

MAX_NESTING = 32
MAX_CONTAINERS = 1_000_000
MAX_ENTRIES = 1_000_000
MAX_STRING_BYTES = 8 << 20

_AS_PARENTHESES = bytes.maketrans(b"[{]}", b"(())")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}",'))
_LINE_BREAKS = (rb"\n", rb"\u000a", rb"\u000A")
_FIELDS = {f'"{name}":'.encode() for numerous in (Frame, Mapping, Thread) for name in numerous.__struct_fields__}
_LONG_STRING = re.compile(rb'"[^"]{%d}' % (MAX_STRING_BYTES + 1))
_CHUNK = 1 << 20
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Versioned(msgspec.Struct, kw_only=True):
    schema_version: Any = None


S = TypeVar("S", bound=Versioned | Report)


def as_utf8(data: bytes) -> bytes:
    """Notepad and PowerShell's `>` save JSON with a byte order mark, or in UTF-16."""
    if not data.startswith(_BYTE_ORDER_MARKS):
        return data
    import webencodings

    text: str = webencodings.decode(data, "utf-8")[0]
    return text.encode()


def decode_report(data: bytes, path: Path) -> Report:
    """`path` is only for messages."""
    decode_part(data, path, Versioned)
    _check_nesting(data, path)
    return _decode(data, path, Report)


def decode_part(data: bytes, path: Path, part: type[S]) -> S:
    """Decode only the fields that `part` has. The syntax of the rest is still checked."""
    if len(data) > 2 * MAX_ENTRIES and data.lstrip().startswith(b"{"):  # an entry takes at least two bytes
        _check_counts(data, path)
    return _decode(data, path, part)


def _decode(data: bytes, path: Path, part: type[S]) -> S:
    try:
        decoded = msgspec.json.decode(data, type=part)
    except RecursionError:
        raise _too_deep(path) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if data.strip() and not data.lstrip().startswith(b"{"):
            raise _not_a_report(path) from None
        if part is not Versioned:
            _decode(data, path, Versioned)  # if the format is newer, that is the error to give
        raise _damaged(path, str(error) if data.strip() else "it is empty") from None
    _check_version(decoded.schema_version, path)
    return decoded


def _check_version(version: object, path: Path) -> None:
    if version is None:
        raise _not_a_report(path)
    if type(version) is not int or version < 1:
        raise _damaged(path, "its schema_version is not a version number")
    if version > SCHEMA_VERSION:
        raise SegdbgError(
            f"{path} is in report format {version}, which is newer than this segdbg reads (format {SCHEMA_VERSION})",
            "Upgrade segdbg, or read the report.txt that came with it.",
        )


def _without_escaped_quotes(data: bytes) -> bytes:
    return data.replace(rb"\\", b"").replace(rb"\"", b"")


def _structure(data: bytes) -> bytes:
    """The brackets, as parentheses, and the commas that are outside strings. `data` has no escaped quotes."""
    parts, in_string = [], 0
    for start in range(0, len(data), _CHUNK):
        marks = data[start : start + _CHUNK].translate(_AS_PARENTHESES, _NOT_STRUCTURE)
        pieces = marks.replace(b'""', b"").split(b'"')
        parts.append(b"".join(pieces[in_string::2]))
        in_string = (in_string + len(pieces) - 1) % 2
    return b"".join(parts)


def _check_counts(data: bytes, path: Path) -> None:
    """Refuse JSON that would take far more memory than its size, before any of it is built."""
    data = _without_escaped_quotes(data)
    structure = _structure(data)
    if structure.count(b"(") > MAX_CONTAINERS:
        raise _too_many(path, f"{MAX_CONTAINERS:,} objects and lists")
    entries = structure.count(b",") + sum(map(data.count, _LINE_BREAKS))
    # The format's own fields cost little, and the limit on objects bounds them. They are slow to count, so come last.
    excess = entries - MAX_ENTRIES
    if excess > 0 and (excess > data.count(b":") or excess > sum(map(data.count, _FIELDS))):
        raise _too_many(path, f"{MAX_ENTRIES:,} lines, list items and keys")
    if _LONG_STRING.search(data):
        raise _too_many(path, f"{MAX_STRING_BYTES >> 20} MB in one string")


def _too_many(path: Path, limit: str) -> SegdbgError:
    return SegdbgError(f"{path} has more than the limit of {limit}", "Read the report.txt that came with it.")


def _check_nesting(data: bytes, path: Path) -> None:
    structure = _structure(_without_escaped_quotes(data)).replace(b",", b"")
    for _ in range(MAX_NESTING):  # each round takes off the innermost level
        structure = structure.replace(b"()", b"")
    if structure:
        raise _too_deep(path)


def _too_deep(path: Path) -> SegdbgError:
    return SegdbgError(
        f"{path} is nested deeper than the limit of {MAX_NESTING} levels",
        "segdbg does not write such reports. Ask for one made by `segdbg bundle`.",
    )


def _not_a_report(path: Path) -> SegdbgError:
    return SegdbgError(
        f"{path} is not a segdbg report",
        "Name a report folder, a report.json or a bundle. For a crash log, use `segdbg explain FILE`.",
    )


def _damaged(path: Path, why: str) -> SegdbgError:
    return SegdbgError(
        f"{path} is damaged: {why[:200]}",
        "Copy it again from where it was made, or read the report.txt that came with it.",
    )


def with_changes(data: bytes, saved: Report, changed: Report) -> Any:
    """The JSON in `data`, which decodes to `saved`, brought up to date. The fields of a later segdbg are kept."""
    as_saved = msgspec.json.Decoder(float_hook=float).decode(data)
    return _updated(as_saved, msgspec.to_builtins(saved), msgspec.to_builtins(changed))


def _updated(raw: Any, before: Any, after: Any) -> Any:
    if before == after:
        return raw
    if all(isinstance(value, dict) for value in (raw, before, after)):
        return raw | {key: _updated(raw.get(key, value), before.get(key), value) for key, value in after.items()}
    if all(isinstance(value, list) for value in (raw, before, after)) and len(raw) == len(before) == len(after):
        return [_updated(*values) for values in zip(raw, before, after, strict=True)]
    return after
