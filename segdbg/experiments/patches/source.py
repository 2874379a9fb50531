"""One of the user's files as a tree that keeps its comments and layout, and the edits that every patch needs."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import libcst as cst
from libcst import matchers
from libcst.helpers import get_full_name_for_node
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import diffs

N = TypeVar("N", bound=cst.CSTNode)
Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement
Edits = Mapping[cst.CSTNode, Callable[[Any], cst.CSTNode | Sequence[cst.CSTNode]]]
"""For a node, what makes its replacement. That is given the node with the edits inside it made."""

_DOCSTRING = matchers.SimpleStatementLine([matchers.Expr(matchers.SimpleString() | matchers.ConcatenatedString())])
_FUTURE = matchers.SimpleStatementLine([matchers.ImportFrom(matchers.Name("__future__"))])
_IMPORT = matchers.SimpleStatementLine([matchers.Import() | matchers.ImportFrom()])


class Source:
    """`name` is its path from the working folder."""

    def __init__(self, path: str, name: str, data: bytes) -> None:
        self.path, self.name, self.text = path, name, data.decode()
        tree = MetadataWrapper(cst.parse_module(data), unsafe_skip_copy=True)
        self.module = tree.module
        self._positions, self._parents = tree.resolve(PositionProvider), tree.resolve(ParentNodeProvider)
        self._names = {node.value for node in self.all_of(cst.Name)}

    def all_of(self, kind: type[N], within: cst.CSTNode | None = None) -> list[N]:
        """In the order of the text."""
        nodes = (node for node in self._positions if isinstance(node, kind))
        inside = (node for node in nodes if within is None or within in self.around(node))
        return sorted(inside, key=self._start)

    def line_of(self, node: cst.CSTNode) -> int:
        return self._positions[node].start.line

    def around(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """Its parent, and so on up to the module."""
        while node is not self.module:
            yield (node := self._parents[node])

    def nearest(self, kind: type[N], node: cst.CSTNode) -> N | None:
        return next((each for each in self.around(node) if isinstance(each, kind)), None)

    def statement_of(self, node: cst.CSTNode) -> Statement:
        return next(each for each in (node, *self.around(node)) if self._is_statement(each))  # type: ignore[return-value]

    def statement_at(self, line: int) -> Statement | None:
        """The innermost."""
        spans = ((node, span) for node, span in self._positions.items() if span.start.line <= line <= span.end.line)
        holding = [node for node, _ in spans if self._is_statement(node)]
        return self.statement_of(max(holding, key=self._start)) if holding else None

    def unused(self, name: str) -> str:
        names = (name, *(f"{name}_{number}" for number in range(2, len(self._names) + 3)))
        return next(each for each in names if each not in self._names)

    def code(self, text: str) -> list[Statement]:
        """Statements that take on this file's indentation and line ends."""
        return list(cst.parse_module(text).body)

    def text_of(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def patched(
        self, words: str, name: str, edits: Edits, *, imports: Sequence[str] = (), on_top: str = "", first: str = ""
    ) -> Change:
        """`on_top` is code that comes after the file's imports, and `first` comes before them."""
        body = list(self.module.visit(_Editor(edits)).body)
        start = len(preamble(body))
        end = next((at for at in range(start, len(body)) if not matchers.matches(body[at], _IMPORT)), len(body))
        head, rest = body[start:end], body[end:]
        for module in sorted(imports):
            head = _with_import(head, module)
        blocks = [body[:start], self.code(first), head, self.code(on_top), rest]
        new = self.module.with_changes(body=_joined(blocks, self.module.body)).bytes.decode()
        return Change("code", words, name, files={self.path: new}, patch=diffs.unified(self.name, self.text, new))

    def _start(self, node: cst.CSTNode) -> tuple[int, int]:
        start = self._positions[node].start
        return start.line, start.column

    def _is_statement(self, node: cst.CSTNode) -> bool:
        """An `elif` is part of one."""
        return isinstance(node, Statement) and isinstance(self._parents[node], cst.IndentedBlock | cst.Module)


def preamble(body: Sequence[N]) -> Sequence[N]:
    """A docstring and imports from __future__, which must stay first."""
    end = int(bool(body) and matchers.matches(body[0], _DOCSTRING))
    while end < len(body) and matchers.matches(body[end], _FUTURE):
        end += 1
    return body[:end]


def last_name(node: cst.CSTNode) -> str:
    """`c` for `a.b.c` and for `a.b.c()`."""
    node = node.func if isinstance(node, cst.Call) else node
    return node.attr.value if isinstance(node, cst.Attribute) else node.value if isinstance(node, cst.Name) else ""


def preceded(statement: Statement, new: Sequence[Statement]) -> list[Statement]:
    """The blank lines and comments above the statement stay above all of it."""
    if not new:
        return [statement]
    first = new[0].with_changes(leading_lines=statement.leading_lines)
    return [first, *new[1:], statement.with_changes(leading_lines=())]


class _Editor(cst.CSTTransformer):
    def __init__(self, edits: Edits) -> None:
        super().__init__()
        self._edits = edits

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        new = self._edits[original_node](updated_node) if original_node in self._edits else updated_node
        return new if isinstance(new, cst.CSTNode) else cst.FlattenSentinel(new)


def _with_import(head: list[Statement], module: str) -> list[Statement]:
    """In its alphabetical place among the plain imports of the standard library, unless it is there."""
    new = cst.parse_statement(f"import {module}")

    def is_before(line: Statement) -> bool:
        name = _imported(line)
        return bool(name) and name < module and name.partition(".")[0] in sys.stdlib_module_names

    plain = matchers.Import(
        [matchers.ZeroOrMore(), matchers.ImportAlias(matchers.Name(module), None), matchers.ZeroOrMore()]
    )
    if any(matchers.matches(line, matchers.SimpleStatementLine([plain])) for line in head):
        return head
    at = next((at for at, line in enumerate(head) if not is_before(line)), len(head))
    if at or not head:
        return [*head[:at], new, *head[at:]]
    new, old = preceded(head[0], [new])
    is_standard = _imported(old, or_from=True).partition(".")[0] in sys.stdlib_module_names
    return [new, old if is_standard else _spaced(old, 1), *head[1:]]


def _imported(line: Statement, *, or_from: bool = False) -> str:
    node = line.body[0] if isinstance(line, cst.SimpleStatementLine) else None
    if isinstance(node, cst.Import):
        return node.names[0].evaluated_name
    return (or_from and isinstance(node, cst.ImportFrom) and node.module and get_full_name_for_node(node.module)) or ""


def _joined(blocks: list[list[Statement]], old: Sequence[Statement]) -> list[Statement]:
    """New blocks are set apart by blank lines, and by two from a definition."""
    body: list[Statement] = []
    is_new = [False, True, not any(matchers.matches(line, _IMPORT) for line in old[: len(blocks[0]) + 1]), True, False]
    follows_new = False
    for block, is_added in zip(blocks, is_new, strict=True):
        if block and body and (is_added or follows_new):
            is_definition = any(isinstance(each, cst.FunctionDef | cst.ClassDef) for each in (body[-1], block[0]))
            block = [_spaced(block[0], 2 if is_definition else 1), *block[1:]]
        body += block
        follows_new = is_added if block else follows_new
    return body


def _spaced(statement: Statement, blank_lines: int) -> Statement:
    lines = statement.leading_lines
    present = next((at for at, line in enumerate(lines) if line.comment), len(lines))
    return statement.with_changes(leading_lines=[*[cst.EmptyLine(indent=False)] * (blank_lines - present), *lines])
