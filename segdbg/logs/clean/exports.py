"""Take the lines out of a notebook's arrays, logfmt records and CSV tables."""

import csv
import json
import re
from collections import Counter

from segdbg.logs.clean.shapes import opens

_STRING = r'(?<!\\)"[^"\\]*(?:\\.[^"\\]*)*"'
_ELEMENT = re.compile(rf"\s*({_STRING}),?\s*")
_LINE_ELEMENT_ENDS = ('\\n",', '\\n"')
_BETWEEN_LINE_ELEMENTS = re.compile(r'\\n", ?"')
_PAIR = re.compile(rf'([\w.-]{{1,80}})=({_STRING}|[^\s"]*)(?:\s+|$)')
_AWS_TEXT = re.compile(r"EVENTS\t\d{13}\t(.*)\t\d{13}")
_MESSAGE_KEYS = ("msg", "message", "log")
_SIGN_OF_A_TABLE = re.compile(r'(?:^|,)(?:"|@?(?i:message|msg|log|line)(?:,|$))')
"""A quoted cell, or the heading of the messages."""
_REGULAR = 0.8
"""The share of a table's records that have the same number of cells. The rest may be prose, or cut off."""


def messages(lines: list[str]) -> list[list[str]]:
    """For each line of the file, the lines of the log that it holds."""
    held = []
    in_array = False
    for line in _from_table(lines):
        element = _ELEMENT.fullmatch(line)
        if element and (in_array or line.rstrip().endswith(_LINE_ELEMENT_ENDS)):
            held.append(_decoded(element[1]))
            in_array = line.rstrip().endswith(",")
            continue
        in_array = line.rstrip().endswith("[")
        if '["' in line and _BETWEEN_LINE_ELEMENTS.search(line):
            strings = re.findall(_STRING, line[line.index('["') :])
            held.append([inner for string in strings for inner in _decoded(string)])
        elif event := _AWS_TEXT.fullmatch(line):
            held.append([event[1]])
        else:
            held.append(_from_logfmt(line) or [line])
    return held


def _decoded(string: str) -> list[str]:
    try:
        text: str = json.loads(string, strict=False)
    except ValueError:  # an escape that JSON lacks, such as Go's \x1b
        text = string[1:-1].replace('\\"', '"').replace("\\t", "\t").replace("\\n", "\n")
    return text.removesuffix("\n").split("\n")


def _from_logfmt(line: str) -> list[str] | None:
    """The whole line must be `key=value` pairs, because a frame's arguments may have a `msg` too."""
    if "=" not in line:
        return None
    values, position = {}, 0
    while pair := _PAIR.match(line, position):
        values[pair[1]], position = pair[2], pair.end()
    message = next((values[key] for key in _MESSAGE_KEYS if key in values), None)
    if message is None or position < len(line) or message.endswith((",", ")")):
        return None
    return _decoded(message) if message.startswith('"') else [message]


def _from_table(lines: list[str]) -> list[str]:
    """If the lines are CSV, keep only the column that holds the log. Each line keeps its number."""
    if not any(_SIGN_OF_A_TABLE.search(line) for line in lines):
        return lines
    reader = csv.reader((f"{line}\n" for line in lines), strict=True)
    try:
        records = [(reader.line_num, cells) for cells in reader if cells]
    except csv.Error:
        return lines
    width, regular = Counter(len(cells) for _, cells in records).most_common(1)[0]
    if width < 2 or regular < _REGULAR * len(records):
        return lines
    records = [(end, cells) for end, cells in records if len(cells) == width]
    known = Counter(
        column for _, cells in records for column, cell in enumerate(cells) for line in cell.split("\n") if opens(line)
    )
    if not known:
        return lines
    column = known.most_common(1)[0][0]
    if column == 0 and not any(_SIGN_OF_A_TABLE.match(line) for line in lines):
        return lines  # frames with commas in them
    result = list(lines)
    for end, cells in records:
        start = end - 1 - sum(cell.count("\n") for cell in cells)
        inner = cells[column].split("\n")
        result[start:end] = inner + [""] * (end - start - len(inner))
    return result
