"""A moment as people type it: a date, a time of day, or how long ago."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone

from segdbg.errors import SegdbgError

_UNITS = {
    "weeks": "w|wks?|weeks?",
    "days": "d|days?",
    "hours": "h|hrs?|hours?",
    "minutes": "m|mins?|minutes?",
    "seconds": "s|secs?|seconds?",
}
_PART = r"(\d+(?:\.\d+)?) ?(?:" + "|".join(f"(?P<{unit}>{words})" for unit, words in _UNITS.items()) + ")(?![a-z])"
_SPAN = re.compile(rf"-?(?:{_PART}[ ,]*)+(?:ago)?")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_CLOCK = re.compile(
    r"(?:^|(?<=\d)t|[ ,]+(?:at )?)(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?$"
)
_DATES = [
    re.compile(r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)"),
    re.compile(r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"),
    re.compile(r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[ -]?(?P<month>[a-z]{3,})[ ,.-]*(?P<year>\d{4})?"),
    re.compile(r"(?P<month>[a-z]{3,})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?(?:,? (?P<year>\d{4}))?"),
]
_FOLDER = re.compile(r"(\d{8})-(\d\d)(\d\d)(\d\d)")
_LONGEST = 100
_REMEDY = "Give a span such as 2h or 3d, or a date such as 2026-03-01, '1 March 14:30', yesterday or 09:00."


def parse_moment(text: str, now: datetime) -> datetime:
    """`now` is local time, with no zone, and so is a date that names none. A partial one is the latest that is past."""
    words = " ".join(text[:_LONGEST].lower().split())
    try:
        moment = _ago(words, now) or _on_date(words, now)
    except (ValueError, OverflowError, OSError):  # such as 30 February
        raise SegdbgError(f"there is no such time as {text!r}", _REMEDY) from None
    if moment is None:
        is_ambiguous = re.match(r"\d\d?[-/.]\d\d?\b", words)
        why = "may have the day or the month first" if is_ambiguous else "is not a date or a span of time"
        raise SegdbgError(f"{text!r} {why}", _REMEDY)
    if moment > now.astimezone():
        raise SegdbgError(f"{text!r} is in the future: it is now {now.astimezone():%Y-%m-%d %H:%M %Z}", _REMEDY)
    return moment


def _ago(words: str, now: datetime) -> datetime | None:
    if not _SPAN.fullmatch(words):
        return None
    spans = (timedelta(**{str(part.lastgroup): float(part[1])}) for part in re.finditer(_PART, words))
    return now.astimezone() - sum(spans, timedelta())


def _on_date(words: str, now: datetime) -> datetime | None:
    if folder := _FOLDER.match(words):  # the start of a report folder's name
        words = "{} {}:{}:{} utc".format(*folder.groups())
    clock = _CLOCK.search(words)
    zone = _zone(clock["zone"]) if clock and clock["zone"] else None
    here = now.astimezone(zone).replace(tzinfo=None)
    days = _days(words[: clock.start()] if clock else words, here) if words else []
    times = [day + _since_midnight(clock) if clock else day for day in days]
    if not times:
        return None
    chosen = next((time for time in times if time <= here), times[0])
    return chosen.replace(tzinfo=zone).astimezone()


def _days(words: str, now: datetime) -> list[datetime]:
    """The midnights that it may mean, the latest first."""
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if not words:
        return [midnight, midnight - timedelta(1)]
    if words in _DAYS_AGO:
        return [midnight - timedelta(_DAYS_AGO[words])]
    if weekday := _number_of(words, _WEEKDAYS):
        return [midnight - timedelta((now.isoweekday() - weekday) % 7 + back) for back in (0, 7)]
    date = next(filter(None, (form.fullmatch(words) for form in _DATES)), None)
    month = date and (int(date["month"]) if date["month"].isdigit() else _number_of(date["month"], _MONTHS))
    if date is None or month is None:
        return []
    day = int(date["day"])
    if date["year"]:
        return [datetime(int(date["year"]), month, day)]
    return [datetime(now.year if (month, day) <= (now.month, now.day) else now.year - 1, month, day)]


def _number_of(word: str, names: Sequence[str]) -> int | None:
    return next((number for number, name in enumerate(names, 1) if len(word) >= 3 and name.startswith(word)), None)


def _since_midnight(clock: re.Match[str]) -> timedelta:
    hour, minute, second = (int(clock[part] or 0) for part in ("hour", "minute", "second"))
    if hour > (12 if clock["half"] else 23) or max(minute, second) > 59:
        raise ValueError
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    return timedelta(hours=hour, minutes=minute, seconds=second)


def _zone(text: str) -> timezone:
    if text.isalpha():
        return timezone.utc
    digits = text[1:].replace(":", "").ljust(4, "0")
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:]))
    return timezone(-offset if text[0] == "-" else offset)
