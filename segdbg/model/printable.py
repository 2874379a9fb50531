"""Text from the job, made fit to store and to show."""

_LONGEST_LINE = 300
_CONTROL = (*range(0x09), *range(0x0A, 0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_SPELLED_OUT = {code: ascii(chr(code))[1:-1] for code in _CONTROL}


def storable(text: str) -> str:
    """`text` with lone surrogates (a path's undecodable bytes) spelled out, since JSON cannot hold them."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def printable(text: str) -> str:
    """`text` as one line that cannot move the cursor, change colours or reorder what is around it."""
    return text if text.isprintable() else storable(text).translate(_SPELLED_OUT)


def shortened_line(line: str) -> str:
    """It is cut between words: redaction would not recognise half of a secret."""
    text = line.strip()
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE].rpartition(" ")[0] + " …"
