"""Whether the last line before an abort was written by the code that aborted, whatever its format."""

import re
from itertools import pairwise, takewhile

from segdbg.capture.target import Target
from segdbg.frames.libraries import is_python_library
from segdbg.frames.plumbing import is_runtime
from segdbg.model.facts import Frame
from segdbg.native.elf.images import Image

_MOST_LIBRARIES, _MOST_FRAMES = 3, 32
_SMALL_LIBRARY = 64 << 10  # bytes of constants
_LONGEST_CONSTANT = 1000
_MOST_WORDS = 24
_FEWEST_LETTERS = 6
_SHARE_OF_LETTERS = 0.4
_WORD = re.compile(r"[^\s\d/%'\"]+(?:'[a-z]+)?")
_OPENING = re.compile(r"(?:[^\s\d/%'\"]+ ){3}[A-Za-z]+")
_CHANGEABLE = re.compile(r"\S*/\S*|0x[0-9a-f]+|(?<!\w)'[^']*'|\"[^\"]*\"")


def is_own_line(line: str, frames: list[Frame], target: Target) -> bool:
    """Its fixed words are then among the constants of the code in the call. A log line of the job's is not."""
    call = takewhile(lambda frame: frame.kind == "native" and not is_python_library(frame.module), frames)
    callers = [int(frame.pc, 16) - 1 for frame in call if frame.pc and not is_runtime(frame)][:_MOST_FRAMES]
    images = list(dict.fromkeys(filter(None, map(target.libraries.at, callers))))[:_MOST_LIBRARIES]
    return any(_wrote(image, line, callers, target) for image in images)


def _wrote(image: Image, line: str, callers: list[int], target: Target) -> bool:
    """A large library has the words of almost any line somewhere, so only those that the callers use count there."""
    file = target.libraries.file(image)
    section = file and file.section(".rodata")
    if not (file and section):
        return False
    constants = file.contents(section)
    if len(constants) <= _SMALL_LIBRARY:
        return is_made_from(line, constants)
    functions = filter(None, dict.fromkeys(map(target.libraries.function_at, callers)))
    addresses = (address for each in functions for address in target.cpu.loaded_addresses(target.memory, each))
    starts = (address - image.bias - section.address for address in addresses)
    used = (constants[start : start + _LONGEST_CONSTANT].partition(b"\0")[0] for start in starts if start >= 0)
    opening = _OPENING.match(line)  # a function that has returned may have printed it
    return is_made_from(line, b"\0".join([*used, b""])) or bool(opening and f"\0{opening[0]}".encode() in constants)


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
