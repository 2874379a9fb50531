"""An expression gives way to the value that it had at the crash. That frees the script of argparse and its settings."""

import ast
import builtins
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.trees import DEFINITIONS, VALUE, Edit

_WATCHED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.JoinedStr)
_RECORDER = "_segdbg_seen"
"""The probe puts it among the builtins."""


def watched(tree: ast.Module) -> list[ast.expr]:
    """What native code returned is left out. With that written in, the script would crash for another reason."""
    imported = _imported(tree)
    standard = [name for name, module in imported.items() if module in sys.stdlib_module_names - {"ctypes"}]
    defined = [node.name for node in ast.walk(tree) if isinstance(node, DEFINITIONS)]
    plain = {*standard, *defined, *dir(builtins), None}  # None for a literal's method
    modules = {name for name, module in imported.items() if module != "sys"}

    def calls_out(node: ast.AST) -> bool:
        return any(isinstance(each, ast.Call) and trees.first_name(each) not in plain for each in ast.walk(node))

    assignments = [node for node in ast.walk(tree) if isinstance(node, ast.Assign) and calls_out(node.value)]
    results = {trees.text_of(target) for node in assignments for target in node.targets}

    def within(node: ast.AST) -> Iterator[ast.expr]:
        if isinstance(node, _WATCHED) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load) and trees.names(node):
            # `mmap.PAGESIZE` says more than its value.
            is_constant = isinstance(node, ast.Name | ast.Attribute) and trees.first_name(node) in modules
            if not (is_constant or calls_out(node) or trees.text_of(node) in results):
                yield node
        for child in ast.iter_child_nodes(node):
            is_name_of_call = isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Name)
            is_fixed = isinstance(child, ast.pattern | ast.arg) or child in getattr(node, "decorator_list", ())
            if not (is_name_of_call or is_fixed or hasattr(child, trees.NEVER_RAN)):
                yield from (each for each in within(child) if each is not getattr(node, "format_spec", None))

    return [*within(tree)]


def recording(tree: ast.Module) -> ast.Module:
    """A copy that tells the probe each value of each of `watched(tree)`."""
    tree = trees.copied(tree)
    numbers = {id(node): number for number, node in enumerate(watched(tree))}

    def record(node: ast.AST) -> ast.AST | None:
        if not isinstance(node, ast.expr) or id(node) not in numbers:
            return None
        trees.rewrite(node, record)
        return ast.Call(trees.variable(_RECORDER), [ast.Constant(numbers[id(node)]), node], [])

    trees.rewrite(tree, record)
    return tree


def note_values(tree: ast.Module, seen: Mapping[int, str], may_show: Callable[[str], bool]) -> None:
    """`seen` has them as Python writes them. A string may be a secret, so it is used only if `may_show` allows it."""
    for number, node in enumerate(watched(tree)):
        if number in seen and seen[number] != "None" and not (seen[number] == "0" and isinstance(node, ast.Call)):
            found = [each.value for each in ast.walk(trees.parsed(seen[number])) if isinstance(each, ast.Constant)]
            texts = [each.decode("latin-1") if isinstance(each, bytes) else each for each in found]
            if all(may_show(each) for each in texts if isinstance(each, str)):
                setattr(node, VALUE, seen[number])


def literals(tree: ast.Module) -> Iterator[Edit]:
    """Everywhere that the same expression had the same value."""
    nodes = (node for _, statement in trees.statements(tree) for node in trees.own_nodes(statement))
    for key in dict.fromkeys(filter(None, map(_key, nodes))):
        yield partial(_write_in, tree, key)


def _key(node: ast.AST) -> tuple[str, str] | None:
    return (trees.text_of(node), getattr(node, VALUE)) if hasattr(node, VALUE) else None


def _write_in(tree: ast.Module, key: tuple[str, str]) -> None:
    trees.rewrite(tree, lambda node: ast.parse(key[1], mode="eval").body if _key(node) == key else None)


def _imported(tree: ast.Module) -> dict[str, str]:
    """Each imported name's outermost module."""
    return {
        trees.bound_by(alias): (getattr(node, "module", None) or alias.name).partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
