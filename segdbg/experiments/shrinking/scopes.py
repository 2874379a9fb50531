"""Which names in a module are its globals."""

import ast
from collections.abc import Iterator, Set

from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.trees import COMPREHENSIONS, DEFINITIONS, FUNCTIONS

_SCOPES = (*DEFINITIONS, ast.Lambda, *COMPREHENSIONS)


def bound_in(scope: ast.AST) -> set[str]:
    """By a module, a class, a function or a comprehension itself."""
    nodes = [*_own_nodes(scope)]
    shared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    return {name for node in nodes if (name := _binding(node))} - shared


def declared_global(tree: ast.AST) -> set[str]:
    return {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}


def global_nodes(node: ast.AST, hidden: Set[str] = frozenset(), of_class: Set[str] = frozenset()) -> Iterator[ast.AST]:
    """Those that use or bind a global: names, definitions, imports and `except ... as`."""
    name = node.id if isinstance(node, ast.Name) else _binding(node)
    is_read_by_class = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    if name and name not in hidden and (name not in of_class or is_read_by_class) and not isinstance(node, ast.arg):
        yield node
    inner = hidden, of_class
    if isinstance(node, ast.ClassDef):
        inner = hidden, bound_in(node)
    elif isinstance(node, _SCOPES):
        own_globals = {name for each in _own_nodes(node) if isinstance(each, ast.Global) for name in each.names}
        inner = (hidden | bound_in(node)) - own_globals, frozenset()
    body = getattr(node, "body", None)
    for child in ast.iter_child_nodes(node):
        is_inside = isinstance(node, COMPREHENSIONS) or child is body or isinstance(child, ast.stmt)
        yield from global_nodes(child, *(inner if is_inside else (hidden, of_class)))


def locals_at(holders: list[ast.stmt]) -> set[str]:
    """Of the functions among these nested statements."""
    return {name for each in holders if isinstance(each, FUNCTIONS) for name in bound_in(each)}


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _own_nodes(child)


def _binding(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return trees.bound_by(node)
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, (*DEFINITIONS, ast.ExceptHandler)) else None
