"""Python source that may not parse here: a script for a newer Python, or one line out of a statement."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

_STRING_OR_COMMENT = (
    r"""#.*|(?P<prefix>\b(?:[fFtT][rR]?|[rR][fFtT]))?(?P<quote>(?P<triple>"{3}|'{3})|["'])"""
    r"(?P<body>(?:\\[\s\S]|(?!(?P=quote))(?(triple)[^\\]|[^\\\n]))*)(?P=quote)?"
)
_LITERAL = re.compile(_STRING_OR_COMMENT)
_TOKEN = re.compile(rf"{_STRING_OR_COMMENT}|\\\n|[][(){{}}\n]")
_FIELD = re.compile(r"\{\{|\\N\{|(\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\})")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# What stands before and after a line in the statement that it is a part of.
_COMPLETIONS = (("", ""), ("", " pass"), ("f(", ")"), ("{", "}"))
_CLAUSE = re.compile(r"(?:(?:try|else|finally|except\b[^:\n]*)[ ]*:[ ]*|el(?=if\b)|@)")
# Python's own parser can overflow the stack on a longer expression.
_LONGEST_STATEMENT = 10_000


class Tree(NamedTuple):
    root: ast.Module
    line_starts: list[int]
    start: int
    end: int
    """`start` and `end` bound the part of the source that it stands for."""

    def span(self, node: ast.expr) -> tuple[int, int]:
        last_line = self.line_starts[(node.end_lineno or 1) - 1]
        return self.line_starts[node.lineno - 1] + node.col_offset, last_line + (node.end_col_offset or 0)


def trees(source: str) -> list[Tree]:
    """One tree for all of it, or else one for each statement that can be parsed alone."""
    source = re.sub(r"[^\0-\x7f]", "_", source).replace("\r", " ")  # the parser counts columns in bytes
    statements = list(_statements(source))
    short = [each for each in statements if each[1] - each[0] <= _LONGEST_STATEMENT]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if len(short) == len(statements) > 1 and (whole := _parse(source, 0, len(source), "", "")):
            return [whole]
        return [tree for statement in short if (tree := _parse_alone(source, *statement))]


def imports(source: str) -> set[str]:
    """The top-level modules that it imports."""
    names: set[str] = set()
    for node in (node for tree in trees(source) for node in ast.walk(tree.root)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def free_text(source: str, start: int = 0, end: int | None = None) -> Iterator[tuple[int, int]]:
    """In order, the stretches where any text is valid: in comments and strings, less an f-string's fields."""
    for literal in _LITERAL.finditer(source, start, len(source) if end is None else end):
        first, last = literal.span("body") if literal["quote"] else (literal.start() + 1, literal.end())
        for field in _FIELD.finditer(source, first, last) if literal["prefix"] else ():
            if field[1]:
                yield first, field.start()
                yield from free_text(source, field.start() + 1, field.end() - 1)
                first = field.end()
        yield first, last


def _statements(source: str) -> Iterator[tuple[int, int, str]]:
    """Each logical line's start and end, and the brackets that it leaves open."""
    start = 0
    closers: list[str] = []
    for token in _TOKEN.finditer(source):
        if token[0] in _CLOSERS:
            closers.append(_CLOSERS[token[0]])
        elif closers and token[0] == closers[-1]:
            closers.pop()
        elif token[0] == "\n" and not closers:
            yield start, token.start(), ""
            start = token.end()
    yield start, len(source), "".join(reversed(closers))


def _parse_alone(source: str, start: int, end: int, closers: str) -> Tree | None:
    start = end - len(source[start:end].lstrip())
    if clause := _CLAUSE.match(source, start, end):  # it cannot stand alone, but what follows it can
        start = clause.end()
    for before, after in _COMPLETIONS if start < end else ():
        if tree := _parse(source, start, end, before, f"\n{closers}{after}"):
            return tree
    return None


def _parse(source: str, start: int, end: int, before: str, after: str) -> Tree | None:
    text = before + source[start:end] + after
    try:
        root = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
    return Tree(root, [start - len(before) + each for each in line_starts], start, end)
