"""Tell segdbg's own words from the job's, so that an account called `gil` leaves a report readable."""

import re
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

import segdbg
from segdbg.share.redact.spans import Found

_WORD = re.compile(r"(?<![A-Za-z0-9])[A-Za-z][A-Za-z0-9]*")  # a number between two words does not part them
_STRING = re.compile(r'"""[\s\S]*?"""|"((?:[^"\\\n]|\\.)*)"|\'((?:[^\'\\\n]|\\.)*)\'|#.*')
_PLACEHOLDER = re.compile(r"\{[^{}]*\}")
_IN_A_PATH_OR_ADDRESS = re.compile(r"[/\\@~]")
_REACH = 40


@cache
def _phrases() -> set[tuple[str, ...]]:
    """Each word and each pair of words in the package's strings. Read from its files, they never fall out of date."""
    phrases: set[tuple[str, ...]] = set()
    for file in Path(segdbg.__file__).parent.rglob("*.py"):
        if file.parent != Path(__file__).parent:
            strings = " ".join(map("".join, _STRING.findall(file.read_text("utf-8"))))
            words = _WORD.findall(_PLACEHOLDER.sub(" ", strings).lower())
            phrases.update(zip(words), pairwise(words))
    return phrases


def is_own_word(word: str) -> bool:
    return (word.lower(),) in _phrases() and word.isalpha()


class OwnSentences:
    """Findings and gaps are segdbg's sentences with the job's text quoted in them."""

    def __init__(self, job_texts: Iterable[str]) -> None:
        self._job_texts = job_texts

    @cached_property
    def _job_text(self) -> str:
        return "\n".join(self._job_texts).lower()

    def wrote(self, sentence: str, found: Found) -> bool:
        """Whether segdbg puts this word next to one of its neighbours, and only the job puts it next to neither."""
        first = max(found.start - _REACH, 0)
        words = list(_WORD.finditer(sentence, first, found.end + _REACH))
        word = next((each for each in words if each.start() <= found.start and found.end <= each.end()), None)
        if word is None or not is_own_word(word[0]):
            return False
        if _IN_A_PATH_OR_ADDRESS.search(sentence, max(word.start() - 1, 0), word.end() + 1):
            return False
        pairs = [pair for pair in pairwise(words) if word in pair]
        foreign = [(one, two) for one, two in pairs if (one[0].lower(), two[0].lower()) not in _phrases()]
        if pairs and foreign == pairs:
            return False
        return not any(sentence[one.start() : two.end()].lower() in self._job_text for one, two in foreign)
