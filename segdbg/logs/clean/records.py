"""Take the log out of a JSON export, such as those of CloudWatch, Google Cloud and Loki, and put it oldest first."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_MESSAGE_KEYS = ("log", "message", "MESSAGE", "msg", "textPayload", "text", "line", "@message")
_WRAPPERS = ("jsonPayload", "_source", "attributes")
_TIME_KEYS = ("timestamp", "@timestamp", "time", "ts")
_SIGN_OF_AN_EXPORT = re.compile(r'"(?:@?timestamp|time|ts|values|field)" ?:')
_MESSAGE_KEY = re.compile(rf'"(?:{"|".join(_MESSAGE_KEYS)})": ?"')
_OBJECT = re.compile(r'\{\s*"')
_PUNCTUATION = ",[]{} \t\r\n"
_MOST_FAILURES = 50
"""A cut-off export is read record by record, but each failure costs a pass over the text."""
_STAMPED = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.]+")


class _Record(NamedTuple):
    time: str
    message: str


class Export(NamedTuple):
    text: str
    was_newest_first: bool


def is_unread(line: str) -> bool:
    """Whether a cleaned line is still a JSON record, as one that is not valid would be."""
    return '":' in line and _MESSAGE_KEY.search(line) is not None


def message_of(record: dict[str, object]) -> str | None:
    holders = [record, *(inner for name in _WRAPPERS if isinstance(inner := record.get(name), dict))]
    return next((text for holder in holders for key in _MESSAGE_KEYS if isinstance(text := holder.get(key), str)), None)


def unpacked(text: str) -> Export | None:
    """None if the text is no export, or has one record on each line and is in order already."""
    records: list[_Record] = []
    is_one_a_line = True
    end = 0
    for start, value, value_end in _objects(text) if _SIGN_OF_AN_EXPORT.search(text) else ():
        if found := list(_records(value)):
            between = text[end:start].strip(_PUNCTUATION)
            records += [_Record("", between)] * bool(between) + found
            is_one_a_line &= len(found) == 1 and "\n" not in text[start:value_end] and "," not in text[end:start][-2:]
            end = value_end
    if records:
        records.append(_Record("", text[end:].strip(_PUNCTUATION)))
    elif _STAMPED.match(text):
        records = [_Record(at[0] if (at := _STAMPED.match(line)) else "", line) for line in text.splitlines()]
        if sum(not record.time for record in records) > len(records) // 10:
            return None
    times = [record.time for record in records if record.time]
    rising = sum((before < after) - (before > after) for before, after in pairwise(times))
    # Lines that were written at once may share a time. gcloud puts the newest first unless told not to.
    newest_first = rising < 0 or (rising == 0 and bool(times) and '"insertId"' in text)
    if newest_first:
        records.reverse()
    elif is_one_a_line:
        return None
    return Export("\n".join(record.message.removesuffix("\n") for record in records), newest_first)


def _objects(text: str) -> Iterator[tuple[int, object, int]]:
    """The outermost JSON objects that are whole, each with its start and its end."""
    decoder, position, failures = json.JSONDecoder(strict=False), 0, 0
    while failures < _MOST_FAILURES and (found := _OBJECT.search(text, position)):
        try:
            value, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError):
            position, failures = found.end(), failures + 1
        else:
            yield found.start(), value, position


def _records(value: object, depth: int = 8) -> Iterator[_Record]:
    match value:
        case [str(time), str(message), *_] if time.isdecimal():  # Loki's API
            yield _Record(time, message)
        case dict() if (line := message_of(value)) is not None and (keys := [k for k in _TIME_KEYS if k in value]):
            yield _Record(str(value[keys[0]]).removesuffix("Z"), line)
        case [{"field": _}, *_] if depth:  # CloudWatch Logs Insights
            fields = {str(each.get("field")): each.get("value") for each in value if isinstance(each, dict)}
            yield from _records(fields, depth - 1)
        case dict() if "insertId" in value:  # gcloud leaves out an empty message
            yield _Record("", "")
        case dict() | list() if depth:
            for inner in value.values() if isinstance(value, dict) else value:
                yield from _records(inner, depth - 1)
