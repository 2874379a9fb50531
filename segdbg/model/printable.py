"""Text from the job, made fit to store and to show."""

import re

_LONGEST_LINE = 300
_CONTROL = r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def storable(text: str) -> str:
    """`text` with lone surrogates (a path's undecodable bytes) spelled out, since JSON cannot hold them."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def printable(text: str) -> str:
    """`text` as one line that cannot move the cursor, change colours or reorder what is around it."""
    return re.sub(_CONTROL, lambda found: found[0].encode("unicode_escape").decode("ascii"), text)


def shortened_line(line: str) -> str:
    """It is cut between words: redaction would not recognise half of a secret."""
    text = line.strip()
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE].rpartition(" ")[0] + " …"
