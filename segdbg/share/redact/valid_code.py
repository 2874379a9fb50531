"""Hide things in Python source so that it still runs."""

import builtins
import keyword
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from segdbg.share.python_source import free_text, trees
from segdbg.share.redact.own_words import is_own_word
from segdbg.share.redact.secret_assignments import find_assigned
from segdbg.share.redact.secret_literals import find_literals
from segdbg.share.redact.secret_names import is_secret_name
from segdbg.share.redact.secret_shapes import find_by_shape
from segdbg.share.redact.spans import Found

_FIELD = re.compile(r"\{[A-Za-z_][^{}]{0,80}\}|%\(\w{1,80}\)s")  # to be filled in by `format` or `%`
# After a logger's prefix or a traceback's margin: a call or a container, which may be cut short.
_BRACKETED = re.compile(r"(?<![\w.])[\w.]*(?:\(|\{|\[(?=[\[({'\"]|b['\"]))(?:.*[)\]}]|.*[^\s│|])")
_LONGEST_REPR = 10_000


def find_in_code(source: str) -> Iterator[Found]:
    """Where there is a syntax tree, it says which name a value has. Elsewhere that is read from the text."""
    yield from find_by_shape(source)
    position = 0
    for tree in trees(source):
        yield from _shifted(find_assigned(source[position : tree.start], is_code=True), position)
        yield from find_literals(source, tree)
        for start, end in free_text(source, tree.start, tree.end):
            text = source[start:end]
            found = [*find_assigned(text, is_code=False), *find_in_reprs(text)]
            yield from _shifted((each for each in found if not _FIELD.match(text, each.start)), start)
        position = tree.end
    yield from _shifted(find_assigned(source[position:], is_code=True), position)


def find_in_reprs(text: str) -> Iterator[Found]:
    """A local's value, a printed object and a traceback's source line are Python too."""
    for line in re.finditer(r"[^\n]+", text) if "'" in text or '"' in text else ():
        words = re.findall(r"[\w-]{2,80}", line[0])
        if any(word == "login" or word.startswith("-") or is_secret_name(word, bare_key=True) for word in words):
            inner = _BRACKETED.search(line[0], 0, _LONGEST_REPR)
            for start, end in {(0, len(line[0])), *([inner.span()] if inner else [])}:
                part = line[0][start:end]
                found = (each for tree in trees(part) for each in find_literals(part, tree) if each.sure)
                yield from _shifted(found, line.start() + start)


def fitted_to_code(source: str, found: Iterable[Found]) -> Iterator[Found]:
    """Leave quotes, brackets and an f-string's fields in place, and put a name where a name was."""
    stretches = list(free_text(source))
    ends = [end for _, end in stretches]
    for item in found:
        pieces, index = [], bisect_right(ends, item.start)
        while index < len(stretches) and stretches[index][0] < item.end:
            pieces.append((max(stretches[index][0], item.start), min(stretches[index][1], item.end)))
            index += 1
        for start, end in pieces:
            text = source[start:end]
            if (start, end) == item[:2] or any(map(str.isalnum, text)):
                splits_an_escape = (len(text) - len(text.rstrip("\\"))) % 2
                yield item._replace(start=start, end=end + splits_an_escape)
        if not pieces and "@" not in source[item.start : item.end + 1]:  # in code, @ multiplies
            yield from _in_syntax(source[item.start : item.end], item)


def _in_syntax(text: str, item: Found) -> Iterator[Found]:
    if item.replacement.startswith('"') or not re.fullmatch(r"\w+", text):
        yield item
    elif not (keyword.iskeyword(text) or hasattr(builtins, text) or is_own_word(text)):  # `os.fork` is no user
        yield item._replace(replacement=f"_{item.replacement.strip('<>')}_")


def _shifted(found: Iterable[Found], by: int) -> Iterator[Found]:
    return (item._replace(start=item.start + by, end=item.end + by) for item in found)
