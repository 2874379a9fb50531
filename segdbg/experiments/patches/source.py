"""One of the user's files as a tree that keeps its comments and layout, and the edits that every patch needs."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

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


class _Block(NamedTuple):
    statements: list[Statement]
    is_new: bool = False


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

    def name_for(self, module: str) -> str:
        """What a patch calls a module. The file may have taken that name, as `from time import time` does."""
        is_taken = any(not self._may_be_a_module(node) for node in self.all_of(cst.Name) if node.value == module)
        return self.unused(f"_{module}") if is_taken else module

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
            head = _with_import(head, module, self.name_for(module))
        blocks = [
            _Block(body[:start]),
            _Block(self.code(first), is_new=True),
            _Block(head, is_new=start == end),
            _Block(self.code(on_top), is_new=True),
            _Block(rest),
        ]
        new = self.module.with_changes(body=_joined(blocks)).bytes.decode()
        return Change("code", words, name, files={self.path: new}, patch=diffs.unified(self.name, self.text, new))

    def _may_be_a_module(self, name: cst.Name) -> bool:
        """False wherever the name could be bound to anything else."""
        parent = self._parents[name]
        if isinstance(parent, cst.ImportAlias):
            return isinstance(self._parents[parent], cst.Import)
        return isinstance(parent, cst.Attribute | cst.ImportFrom | cst.Arg)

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


def assignment(name: str, value: cst.BaseExpression, comment: str = "") -> Statement:
    """The value may have been broken into lines inside brackets that are not its own."""
    if not value.lpar and "\n" in cst.Module([]).code_for_node(value):
        value = value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    line = cst.ensure_type(cst.parse_statement(f"{name} = None{comment}"), cst.SimpleStatementLine)
    return line.with_changes(body=[line.body[0].with_changes(value=value)])


def replaced_by(expression: str) -> Callable[[object], cst.BaseExpression]:
    return lambda _: cst.parse_expression(expression)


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


def _with_import(head: list[Statement], module: str, name: str) -> list[Statement]:
    """In its alphabetical place among the plain imports of the standard library, unless it is there."""
    new = cst.parse_statement(f"import {module}" if name == module else f"import {module} as {name}")

    def is_before(line: Statement) -> bool:
        other = _imported(line)
        return other < module and other.partition(".")[0] in sys.stdlib_module_names

    plain = matchers.Import(
        [matchers.ZeroOrMore(), matchers.ImportAlias(matchers.Name(module), None), matchers.ZeroOrMore()]
    )
    if name == module and any(matchers.matches(line, matchers.SimpleStatementLine([plain])) for line in head):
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


def _joined(blocks: list[_Block]) -> list[Statement]:
    """New blocks are set apart by a blank line, and by two from a definition."""
    blocks = [block for block in blocks if block.statements]
    body = list(blocks[0].statements) if blocks else []
    for above, block in pairwise(blocks):
        first, *rest = block.statements
        if above.is_new or block.is_new:
            is_definition = any(isinstance(each, cst.FunctionDef | cst.ClassDef) for each in (body[-1], first))
            first = _spaced(first, 2 if is_definition else 1)
        body += [first, *rest]
    return body


def _spaced(statement: Statement, blank_lines: int) -> Statement:
    lines = statement.leading_lines
    present = next((at for at, line in enumerate(lines) if line.comment), len(lines))
    return statement.with_changes(leading_lines=[*[cst.EmptyLine(indent=False)] * (blank_lines - present), *lines])
