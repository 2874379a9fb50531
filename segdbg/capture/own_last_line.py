"""Whether the last line before an abort was written by the code that aborted, whatever its format."""

import re
from itertools import pairwise, takewhile

from segdbg.capture.target import Target
from segdbg.frames.libraries import is_python_library
from segdbg.frames.plumbing import is_runtime
from segdbg.model.facts import Frame

_MOST_LIBRARIES = 3
_MOST_WORDS = 24
_FEWEST_LETTERS = 6
_SHARE_OF_LETTERS = 0.4
_WORD = re.compile(r"[^\s\d/%'\"]+(?:'[a-z]+)?")
_CHANGEABLE = re.compile(r"\S*/\S*|0x[0-9a-f]+|(?<!\w)'[^']*'|\"[^\"]*\"")


def is_own_line(line: str, frames: list[Frame], target: Target) -> bool:
    """Its fixed words are then among the constants of a library in the call. A log line of the job's is not."""
    call = takewhile(lambda frame: frame.kind == "native" and not is_python_library(frame.module), frames)
    paths = list(dict.fromkeys(frame.module for frame in call if not is_runtime(frame)))[:_MOST_LIBRARIES]
    files = filter(None, (target.libraries.file(image) for image in target.libraries.images if image.path in paths))
    return any(is_made_from(line, file.contents(file.section(".rodata"))) for file in files)


def is_made_from(line: str, constants: bytes) -> bool:
    """Single words are in any large library, so only pairs count, and a word that stands alone between values."""
    line = _CHANGEABLE.sub("0", line)
    words = list(_WORD.finditer(line))[:_MOST_WORDS]
    pairs = [(one, two) for one, two in pairwise(words) if line[one.end() : two.start()] == " "]
    paired = {word for pair in pairs for word in pair}
    known = {word for one, two in pairs if f"{one[0]} {two[0]}".encode() in constants for word in (one, two)}
    known |= {word for word in words if word not in paired and _is_in_a_format(word[0].encode(), constants)}
    letters = sum(len(word[0]) for word in known)
    return letters >= max(_FEWEST_LETTERS, _SHARE_OF_LETTERS * sum(len(word[0]) for word in words))


def _is_in_a_format(word: bytes, constants: bytes) -> bool:
    return any(word + ending in constants for ending in (b"%", b" %", b"\n", b" \0", b"\0"))
