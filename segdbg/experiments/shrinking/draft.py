"""A reproducer in the making: code, the data that it is given, and what it still needs from the user's folder."""

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.data import grids
from segdbg.experiments.shrinking.data.grids import Grid, Made
from segdbg.experiments.shrinking.data.writing import IMPORTS, Writer

_PLACEHOLDER = re.compile(rf"{trees.DATA}(\d+)\([\w, ]*\)")
_FILE_NAME = re.compile(r"\w\.\w{1,8}$|\w/")
_CHANGES_FILES = re.compile(
    r"\b(shutil|subprocess|system|rmtree|remove\w*|unlink|rename|truncate|write\w*|save\w*|dump|tofile|O_TRUNC)\b"
    r"|os\.replace|\.to_(?!(list|dict|numpy|py\w+|frame|pandas|datetime)\b)"
    r"|(open\(.*|mode=)'[wax][bt]?\+?'|, 'w[bt]?\+?'"
)
_FUTURE = re.compile(r"(?:from __future__ import .*\n)*")
_WORDS_OF_THE_LANGUAGE = re.compile(
    r"[rwax][bt]?\+?b?|utf-?8(-sig)?|ascii|latin-?1|__main__|(u?int|float|complex)(8|16|32|64|128)|[\s,.;:/|=_-]?"
    r"|lib[cm]\.so\.6"
)


class Datum(NamedTuple):
    name: str
    """The variable or the file that it came from."""
    value: Any
    """A grid or a leaf."""

    @property
    def is_file(self) -> bool:
        return type(self.value) is Grid and self.value.form.kind == "file"


class Written(NamedTuple):
    text: str
    files: dict[str, bytes]
    """Those that must be in its folder."""
    added_lines: int
    """At the top, so that later lines have moved down by that many."""


class Draft(NamedTuple):
    tree: ast.Module
    data: Sequence[Datum] = ()
    """By the numbers in the tree's placeholders. Those whose placeholders have gone no longer count."""
    arguments: Sequence[str] = ()
    is_alone: bool = False
    """Whether it runs in an empty folder."""
    variables: Mapping[str, str] | None = None
    """Those of the job's that it needs. None for all."""

    @property
    def numbers(self) -> list[int]:
        return sorted({_number(node) for node in ast.walk(self.tree) if trees.is_data(node)})

    @property
    def may_change_files(self) -> bool:
        return bool(_CHANGES_FILES.search(trees.text_of(self.tree)))

    def with_value(self, number: int, value: Any) -> "Draft":
        return self._replace(
            data=[*self.data[:number], self.data[number]._replace(value=value), *self.data[number + 1 :]]
        )

    def with_imports(self) -> "Draft":
        """A placeholder is given the modules that its data needs, so that their imports are seen to be used."""
        tree, needed = trees.copied(self.tree), set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and trees.is_data(node):
                (writer := Writer()).source(self.data[_number(node)].value)
                node.args = [trees.variable(name) for name in sorted(writer.modules)]
                needed |= writer.modules
        trees.add_imports(tree, {f"import {IMPORTS[n]} as {n}" if n in IMPORTS else f"import {n}" for n in needed})
        return self._replace(tree=tree)

    def written(self, folder: str | None, code: str | None = None) -> Written:
        """`folder` is an expression for the one with its files. With None they lie in the working folder.

        `code` is the tree's, spread over other lines.
        """
        writer = Writer(None if self.is_alone else folder)
        sources = {number: writer.source(self.data[number].value) for number in self.numbers}

        def filled(found: re.Match[str]) -> str:
            before, after = found.string[max(found.start() - 3, 0) : found.start()], found.string[found.end()]
            stands_alone = after in "\n,:)]}" and before.rstrip(" ").endswith(("\n", "=", "(", "[", ",", ":", "in"))
            return sources[int(found[1])] if stands_alone or not before else f"({sources[int(found[1])]})"

        text = _PLACEHOLDER.sub(filled, code or trees.text_of(self.tree) + "\n")
        top = []
        if writer.files and folder and not self.is_alone:
            top = ["import os"]
        elif writer.files and folder:
            top = ["import os", f"os.chdir({folder})"]
            if any(name.endswith(".py") or ".cpython-" in name or ".abi3." in name for name in writer.files):
                top = ["import os, sys", top[1], "sys.path.insert(0, os.getcwd())"]
        elif self.is_alone and folder and self._uses_files():
            # In the folder of whoever runs it, it could overwrite or delete their real files.
            top = ["import os, tempfile", "os.chdir(tempfile.mkdtemp())"]
        at = found.end() if (found := _FUTURE.match(text)) else 0
        return Written(text[:at] + "".join(line + "\n" for line in top) + text[at:], writer.files, len(top))

    def _uses_files(self) -> bool:
        data = [self.data[number] for number in self.numbers]
        texts = [*(node.value for node in constants(self.tree)), *(grids.plain(each.value) for each in data)]
        names_one = any(isinstance(text, str) and _FILE_NAME.search(text) for text in texts)
        return names_one or self.may_change_files or any(each.is_file for each in data)

    def leaves(self) -> list[tuple[Any, bool]]:
        """Every value in it, each with whether it is a name. Those of the code come first."""
        code = [Made(node.value) if hasattr(node, trees.MADE_UP) else node.value for node in constants(self.tree)]
        data = [leaf for number in self.numbers for leaf in _leaves_of(self.data[number])]
        return [(each, True) for each in code] + data

    def starts_of_data(self) -> list[int]:
        """Where each datum begins among the leaves."""
        sizes = (grids.size(self.data[number].value) for number in self.numbers)
        return [*accumulate(sizes, initial=len(constants(self.tree)))]

    def with_leaves(self, leaves: Sequence[Any]) -> "Draft":
        draft, new = self._replace(tree=trees.copied(self.tree)), iter(leaves)
        for node, leaf in zip(constants(draft.tree), new, strict=False):
            node.value = grids.plain(leaf)
            if type(leaf) is Made:
                setattr(node, trees.MADE_UP, leaf)
        for number in self.numbers:
            draft = draft.with_value(number, grids.mapped(self.data[number].value, lambda _: next(new)))
        return draft


def placeholder(number: int) -> ast.expr:
    return ast.Call(trees.variable(f"{trees.DATA}{number}"), [], [])


def constants(tree: ast.Module) -> list[ast.Constant]:
    """The literals that may say something of the user's. One that was written in from a run always may."""

    def says_nothing(value: object) -> bool:
        if isinstance(value, str):
            return bool(_WORDS_OF_THE_LANGUAGE.fullmatch(value))
        return value in (None, ..., 0, 1, b"")

    found = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [n for n in found if hasattr(n, trees.ORIGIN) or hasattr(n, trees.MADE_UP) or not says_nothing(n.value)]


def _leaves_of(datum: Datum) -> list[tuple[Any, bool]]:
    found = [*grids.leaves(datum.value)]
    return [(found[0][0], True), *found[1:]] if datum.is_file else found


def _number(node: ast.AST) -> int:
    return int((trees.first_name(node) or "").removeprefix(trees.DATA))
