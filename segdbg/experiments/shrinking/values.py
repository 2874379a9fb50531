"""An expression gives way to the value that it had at the crash. That frees the script of argparse and its settings."""

import ast
import builtins
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.trees import DEFINITIONS, VALUE, Edit

_WATCHED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.JoinedStr)
_LOOKUPS = ("get", "getint", "getfloat", "getboolean")
_PATH = "pathlib.Path"
_RECORDER = "_segdbg_seen"
"""The probe puts it among the builtins."""


def watched(tree: ast.Module) -> list[ast.expr]:
    def within(node: ast.AST) -> Iterator[ast.expr]:
        if isinstance(node, _WATCHED) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load) and trees.names(node):
            yield node
        for child in ast.iter_child_nodes(node):
            is_called = isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Name)
            is_fixed = isinstance(child, ast.pattern | ast.arg) or child in getattr(node, "decorator_list", ())
            if not (is_called or is_fixed or hasattr(child, trees.NEVER_RAN) or trees.is_data(child)):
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


def note_values(tree: ast.Module, seen: Mapping[int, str], may_stand: Callable[[int, ast.expr], bool]) -> None:
    """`seen` has them as Python writes them."""
    is_computed_natively = _native_results(tree)
    for number, node in enumerate(watched(tree)):
        text = seen.get(number, "None")
        if text == "None" or (text == "0" and isinstance(node, ast.Call)):
            continue
        if text.startswith(("'", '"', _PATH)):
            setattr(node, trees.PATH, text)
        if may_stand(number, node) and not is_computed_natively(node):
            setattr(node, VALUE, text)


def path_of(node: ast.AST) -> str | None:
    """The string or the path that it is, or was seen to be."""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else None
    text = getattr(node, trees.PATH, None)
    return text and ast.literal_eval(text.removeprefix(_PATH))


def strings_among(texts: Iterable[str]) -> list[str]:
    """In values as the probe notes them."""
    nodes = (node for text in dict.fromkeys(texts) if "'" in text for node in ast.walk(trees.parsed(text)))
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def with_path(node: ast.AST, path: str) -> ast.expr:
    """An expression of the same type."""
    return _literal(f"{_PATH}({path!r})" if getattr(node, trees.PATH, "").startswith(_PATH) else repr(path))


def import_pathlib(tree: ast.Module) -> None:
    trees.add_imports(tree, {"import pathlib" for name in trees.names(tree) if name.id == "pathlib"})


def _native_results(tree: ast.Module) -> Callable[[ast.expr], bool]:
    """With what native code returned written in, the script would crash for another reason."""
    imported = _imported(tree)
    standard = [name for name, module in imported.items() if module in sys.stdlib_module_names - {"ctypes"}]
    defined = [node.name for node in ast.walk(tree) if isinstance(node, DEFINITIONS)]
    plain = {*standard, *defined, *dir(builtins), None}  # None for a literal's method
    modules = {name for name, module in imported.items() if module != "sys"}

    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Attribute):
            modules |= {*map(trees.text_of, node.targets)} if trees.first_name(node.value) in modules else set()

    def calls_out(node: ast.AST) -> bool:
        calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
        return any(trees.first_name(each) not in plain and trees.last_name(each.func) not in _LOOKUPS for each in calls)

    assignments = [node for node in ast.walk(tree) if isinstance(node, ast.Assign) and calls_out(node.value)]
    results = {trees.text_of(target) for node in assignments for target in node.targets}

    def is_one(node: ast.expr) -> bool:
        # `mmap.PAGESIZE` says more than its value.
        is_constant = isinstance(node, ast.Name | ast.Attribute) and trees.first_name(node) in modules
        return is_constant or calls_out(node) or trees.text_of(node) in results

    return is_one


def literals(tree: ast.Module) -> Iterator[Edit]:
    """Everywhere that the same expression had the same value."""
    nodes = (node for _, statement in trees.statements(tree) for node in trees.own_nodes(statement))
    for key in dict.fromkeys(filter(None, map(_key, nodes))):
        yield partial(_write_in, tree, key)


def _key(node: ast.AST) -> tuple[str, str] | None:
    return (trees.text_of(node), getattr(node, VALUE)) if hasattr(node, VALUE) else None


def _write_in(tree: ast.Module, key: tuple[str, str]) -> None:
    trees.rewrite(tree, lambda node: _literal(key[1], key[0]) if _key(node) == key else None)
    import_pathlib(tree)


def _literal(text: str, origin: str | None = None) -> ast.expr:
    literal = ast.parse(text, mode="eval").body
    for node in ast.walk(literal) if origin else ():
        setattr(node, trees.ORIGIN, origin)
    return literal


def _imported(tree: ast.Module) -> dict[str, str]:
    """Each imported name's outermost module."""
    return {
        trees.bound_by(alias): (getattr(node, "module", None) or alias.name).partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
