"""Take off what launchers, loggers and quoting put before each line, and keep what it says of who wrote the line."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from segdbg.logs.clean.shapes import ANY_START, opens


@dataclass(slots=True)
class Row:
    """A line of the paste while it is being cleaned."""

    number: int
    text: str
    pasted: str
    """With its prefixes."""
    widths: tuple[int, int]
    """Its width as pasted, without and with its colour codes. Some tools count those when they wrap."""
    prefixed: bool = False
    source: str = ""
    pid: int | None = None
    tid: int | None = None
    rank: int | None = None
    host: str | None = None


_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC| [AP]M)?"
_DAY = r"(?:\d{4}[-/]\d\d[-/]\d\d[T _]|(?:[A-Z][a-z]{2},? )?[A-Z][a-z]{2} +\d{1,2} )"
_TIME = rf"{_DAY}?{_CLOCK}(?: \d{{4}}(?=\]))?"
_UPTIME = r"\[ *\d{1,9}\.\d{3,9}\]"
_LEVEL = r"(?:DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL)"
_KNOWN = {
    "quotation": r">(?= |>|$)",
    "journal": rf"(?:{_DAY}{_CLOCK}|{_UPTIME}) [\w.-]+ (?:kernel|systemd[\w@-]*\[\d+\]|(?P<source>[\w.@()-]+\[\d+\])):"
    r"(?! segfault| unhandled )",
    "ray's logger": rf"\[{_TIME} [DIWE] \d+ \d+\] (?:\(\w+\) )?[\w.]+:\d+:",
    "glog": r"\[?[IWE]\d{4,8} \d\d:\d\d:[\d.]+ +(?:\d+ )?\S+:\d+\]",
    "time": rf"\[{_TIME}\]|{_TIME}(?::| (?:stderr|stdout) [FP]| \||(?= |$))|{_UPTIME}",
    "level": rf"\[{_LEVEL} *\]|- {_LEVEL} -",
    "build step": r"#\d+ \d+\.\d+(?= |$)",
    "github": r"##\[(?:error|warning|debug)\]",
    "kernel": r"kernel:|kern +: ?\w+ *:|<\d>",
    "rank": r"\[(?:rank ?|\d+,)(?P<rank>\d{1,7})\](?:<std(?:err|out)>)?:?",
    "local rank": r"(?P<source>\[(?:default\d+|gw\d+|pod/[^\]\s]+)\]):?",
    "ray": r"\((?:[^()=]{1,100} )?(?:\w+=\w+ )?pid=(?P<pid>\d{1,9})(?:, ip=(?P<host>[\w.:]+))?\)",
    "ray's daemons": r"\((?:raylet|gcs_server)(?:, ip=[\w.:]+)?\)",
    "mpi": r"\[(?P<host>[A-Za-z][\w.-]{0,80}) *:(?P<pid>\d{1,9}) *(?::\d+: *(?P<tid>\d{1,9}))?\]",
    "valgrind": r"==(?P<pid>\d{1,9})==(?= |$)(?! ?ERROR: | ?ABORTING)",
    "compose": r"(?P<source>[A-Za-z][\w.-]{0,80}) +\|(?= |$)",
}
_PREFIXES = [re.compile(rf"\s{{0,8}}(?:{pattern}) ?") for pattern in _KNOWN.values()]
_UNNAMED = {name: re.sub(r"\?P<\w+>", "?:", pattern) for name, pattern in _KNOWN.items()}
_ANY_PREFIX = re.compile(rf"\s{{0,8}}(?:{'|'.join(_UNNAMED.values())})")
_NAMES_A_PROCESS = re.compile(rf"(?<=[\s:|\]])(?:{_UNNAMED['rank']}|{_UNNAMED['ray']}|{_UNNAMED['mpi']})")
_MOST_PREFIXES = 8
_LONGEST_UNKNOWN = 160
_MOST_UNKNOWN = 8
_VARYING = re.compile(r"\d+|\s+")
_TIME_LIKE = re.compile(r"\d:\d\d|\d\.\d{3}|\d{10}")


def strip_known(row: Row) -> None:
    for _ in range(_MOST_PREFIXES):
        if not _ANY_PREFIX.match(row.text):
            return
        found = next(found for prefix in _PREFIXES if (found := prefix.match(row.text)))
        parts = {name: value for name, value in found.groupdict().items() if value}
        if "pid" in parts and row.pid is not None and "host" in parts and "[" in found[0] and row.host:
            return  # two processes wrote at once: see mixed_ranks.py
        row.text, row.prefixed = row.text[found.end() :], True
        row.host = parts.get("host", row.host)
        for name in ("pid", "tid", "rank"):
            if name in parts:
                parts[name] = str(int(parts[name]))
                setattr(row, name, int(parts[name]))
        row.source += "".join(f"{name}={value} " for name, value in parts.items() if name != "tid")


def strip_unknown(rows: list[Row]) -> None:
    """Text that stands before two or more lines of a known format is a prefix too. Its digits may vary."""
    # A line that lacks the prefix of the one before it may be the rest of that one.
    rows = rows[:1] + [row for before, row in pairwise(rows) if row.prefixed or not before.source]
    seen = [prefix for row in rows if (prefix := _before_a_start(row.text))]
    patterns = Counter(_pattern(prefix) for prefix in seen)
    repeated = [pattern for pattern, count in patterns.most_common(_MOST_UNKNOWN) if count > 1]
    if not repeated:
        return
    learned = re.compile(rf"\s*(?:{'|'.join(sorted(repeated, key=len, reverse=True))}) ?")
    matches = [(row, found) for row in rows if (found := learned.match(row.text))]
    counts = Counter(found[0].strip() for _, found in matches)
    for row, found in matches:
        prefix = found[0].strip()
        row.text, row.prefixed = row.text[found.end() :], True
        # A prefix that is the same on many lines and holds a number, like srun's `3:`, tells the processes apart.
        if counts[prefix] > 2 and re.search(r"\d", prefix) and not _TIME_LIKE.search(prefix):
            row.source += f"{prefix} "
        strip_known(row)


def _before_a_start(text: str) -> str | None:
    if opens(text):
        return None
    found = _NAMES_A_PROCESS.search(text, 1, 2 * _LONGEST_UNKNOWN) or ANY_START.search(text, 0, 3 * _LONGEST_UNKNOWN)
    prefix = text[: found.start()].strip() if found and found.start() <= _LONGEST_UNKNOWN else ""
    return None if prefix.startswith("[ ") else prefix  # a frame's number, in a line that two ranks wrote


def _pattern(prefix: str) -> str:
    literals, varying = _VARYING.split(prefix), _VARYING.findall(prefix)
    wildcards = [r"\s+" if part.isspace() else r"\d+" for part in varying]
    pattern = "".join(re.escape(literal) + wild for literal, wild in zip_longest(literals, wildcards, fillvalue=""))
    return pattern + (r"(?=\s|$)" if prefix[-1].isalnum() else "")
