"""A macOS `.ips` crash report is JSON. It is put in the text form, as Console.app would show it."""

import json
import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from segdbg import debug_log

_BODY = re.compile(r'^\{\s{1,8}"(?:uptime|procLaunch|procRole|modelCode)"', re.MULTILINE)


class _Frame(Struct, rename="camel"):
    image_index: int = -1
    image_offset: int = 0
    symbol: str | None = None
    symbol_location: int = 0
    source_file: str | None = None
    source_line: int | None = None


class _Thread(Struct):
    name: str = ""
    triggered: bool = False
    frames: list[_Frame] = []


class _Image(Struct):
    base: int = 0
    name: str = "???"
    path: str | None = None


class _Exception(Struct):
    type: str = "EXC_CRASH"
    signal: str = ""
    subtype: str = ""


class _Report(Struct, rename="camel"):
    threads: list[_Thread]
    used_images: list[_Image]
    exception: _Exception = field(default_factory=_Exception)
    pid: int | None = None
    cpu_type: str = ""
    proc_path: str | None = None
    asi: dict[str, list[str]] = {}


def translated(text: str) -> str:
    """`text`, with the first such report in it translated. If the text form is there already, the JSON is dropped."""
    body = _BODY.search(text) if '"usedImages"' in text else None
    if not body:
        return text
    try:
        value, end = json.JSONDecoder().raw_decode(text, body.start())
        report = msgspec.convert(value, _Report)
    except (ValueError, RecursionError, msgspec.ValidationError):
        debug_log.note_failure("reading a macOS .ips report")
        return text
    lines = [] if "Exception Type:" in text[: body.start()] else _lines(report)
    return text[: body.start()] + "\n".join(lines) + text[end:]


def _lines(report: _Report) -> Iterator[str]:
    yield f"Process: [{report.pid}]"
    yield f"Code Type: {report.cpu_type}"
    if report.proc_path:
        yield f"Path: {report.proc_path}"
    yield f"Exception Type: {report.exception.type} ({report.exception.signal})"
    yield f"Exception Codes: {report.exception.subtype}"
    for messages in report.asi.values():
        yield from messages
    images = dict(enumerate(report.used_images))
    for number, thread in enumerate(report.threads):
        yield f"\nThread {number}{' Crashed' * thread.triggered}:: {thread.name}"
        for depth, frame in enumerate(thread.frames):
            yield f"{depth} {_frame(frame, images.get(frame.image_index, _Image()))}"
    for image in report.used_images:
        if image.path:
            yield f"0x0 - 0x0 {image.name} (*) <0> {image.path}"


def _frame(frame: _Frame, image: _Image) -> str:
    name, into = (frame.symbol, frame.symbol_location) if frame.symbol else (hex(image.base), frame.image_offset)
    source = f" ({frame.source_file}:{frame.source_line})" if frame.source_file and frame.source_line else ""
    return f"{image.name} {image.base + frame.image_offset:#x} {name} + {into}{source}"
