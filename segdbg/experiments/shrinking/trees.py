"""A script as a syntax tree. Notes on its nodes survive each copy and edit, so a call is known after it has moved."""

import ast
import builtins
import pickle
import symtable
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import Any, TypeVar

N = TypeVar("N", bound=ast.AST)

Edit = Callable[[], object]
Pass = Callable[[ast.Module], Iterator[Edit]]
"""Gives the ways in which the tree could be made smaller. Only one of them is applied to it."""

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
CRASHES, ON_STACK, NEVER_RAN, VALUE, NEEDED = "crashes", "on_stack", "never_ran", "value_seen", "needed"
"""The notes."""
PATH, MADE_UP, ORIGIN = "path_seen", "made_up", "origin"
"""More notes: the path that an expression gave, and for a constant that it is made up, or what it stands for."""
DATA = "_segdbg_data_"
_GIVEN = {*dir(builtins), "__file__", "__builtins__", "__annotations__"}


def copied(node: N) -> N:
    copy: N = pickle.loads(pickle.dumps(node))  # several times faster than deepcopy
    return copy


def parsed(source: str | bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)


def text_of(node: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(node))


def blocks(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements that it holds itself."""
    parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    found = (getattr(part, name, None) for name in ("body", "orelse", "finalbody") for part in parts)
    return [block for block in found if isinstance(block, list)]


def statements(node: ast.AST, *, in_definitions: bool = True) -> Iterator[tuple[list[ast.stmt], ast.stmt]]:
    """Each with its block. The last comes first, so that a name's uses go before its assignment is tried."""
    for block in reversed(blocks(node)):
        for statement in reversed(block):
            yield block, statement
            if in_definitions or not isinstance(statement, DEFINITIONS):
                yield from statements(statement, in_definitions=in_definitions)


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """A statement without the statements in it, outermost first."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from own_nodes(child)


def has_note(node: ast.AST, note: str) -> bool:
    return any(hasattr(each, note) for each in ast.walk(node))


def is_followed(tree: ast.Module, line: int) -> bool:
    """Whether its function has a statement after the one at this line."""
    found = False
    for block, each in statements(tree):
        if each.lineno <= line <= (each.end_lineno or 0):
            found = not isinstance(each, FUNCTIONS) and (found or each is not block[-1])
    return found


def statement_at(tree: ast.Module, line: int) -> list[ast.stmt]:
    """The innermost statement at that line, last, after those that hold it."""
    return [each for _, each in statements(tree) if each.lineno <= line <= (each.end_lineno or 0)]


def note_stack(tree: ast.Module, lines: list[int]) -> None:
    """On the innermost statement at each line. The first line is the one that crashed."""
    for depth, line in enumerate(dict.fromkeys(lines)):
        for statement in statement_at(tree, line)[-1:]:
            setattr(statement, ON_STACK, True)
            nodes = [*own_nodes(statement)]
            moving = [node for node in nodes if isinstance(node, ast.expr) and not isinstance(node, ast.Name)]
            for node in () if depth else [statement, *moving]:
                setattr(node, CRASHES, True)


def rewrite(root: ast.AST, change: Callable[[ast.AST], ast.AST | None]) -> None:
    """Put what `change` returns in the place of a node. Where it returns None, go on inside that node."""

    def visit(node: Any) -> Any:
        if isinstance(node, ast.AST):
            if (new := change(node)) is not None:
                return new
            rewrite(node, change)
        return node

    for name, value in ast.iter_fields(root):
        if isinstance(value, list):
            value[:] = map(visit, value)
        else:
            setattr(root, name, visit(value))


def swap(root: ast.AST, old: ast.AST, new: ast.AST) -> None:
    rewrite(root, lambda node: new if node is old else None)


def splice(block: list[ast.stmt], old: ast.stmt, new: list[ast.stmt]) -> None:
    index = block.index(old)
    block[index : index + 1] = new


def assignment(target: ast.expr, value: ast.expr) -> ast.Assign:
    return ast.Assign([target], value)


def variable(name: str, *, stored: bool = False) -> ast.Name:
    return ast.Name(name, ast.Store() if stored else ast.Load())


def names(root: ast.AST, context: type[ast.expr_context] = ast.expr_context) -> list[ast.Name]:
    return [node for node in ast.walk(root) if isinstance(node, ast.Name) and isinstance(node.ctx, context)]


def last_name(node: ast.AST) -> str | None:
    """`c` for `a.b.c`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def first_name(node: ast.AST) -> str | None:
    """`a` for `a.b(c)[d]`."""
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def is_data(node: ast.AST) -> bool:
    """Whether it is a call that stands for data, which is kept out of the tree until a run."""
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id.startswith(DATA)


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def add_imports(tree: ast.Module, imports: Iterable[str]) -> None:
    """Those that it lacks, after its first ones, whose order may matter."""
    for source in sorted(imports):
        (new,) = parsed(source).body
        at = after_imports(tree)
        present = {ast.dump(alias) for each in tree.body[:at] if isinstance(each, ast.Import) for alias in each.names}
        if isinstance(new, ast.Import) and ast.dump(new.names[0]) not in present:
            tree.body.insert(at, new)


def after_imports(tree: ast.Module) -> int:
    return len([*takewhile(lambda each: isinstance(each, ast.Import | ast.ImportFrom), tree.body)])


def tidy(tree: ast.Module) -> None:
    """Make it valid again after an edit, with `pass` only where it is needed."""
    for block, statement in [*statements(tree)][::-1]:
        if isinstance(statement, ast.Try) and not statement.handlers and not _has_code(statement.finalbody):
            splice(block, statement, statement.body + statement.orelse)
    for block, statement in [*statements(tree, in_definitions=False)]:
        if isinstance(statement, ast.Global):
            block.remove(statement)
    for node in ast.walk(tree):
        for name in ("body", "orelse", "finalbody"):
            if isinstance(held := getattr(node, name, None), list):
                held[:] = [each for each in held if not isinstance(each, ast.Pass)]
                held += [ast.Pass()] if name == "body" and not held and node is not tree else []


def _has_code(block: list[ast.stmt]) -> bool:
    return any(not isinstance(each, ast.Pass) for each in block)


def undefined_names(source: str) -> set[str]:
    """Raises SyntaxError if it would not compile."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compile(source, "script", "exec", dont_inherit=True)
        tables = [symtable.symtable(source, "script", "exec")]
    used, bound = set(), set()
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is tables[0] or symbol.is_global():
                used |= {symbol.get_name()} if symbol.is_referenced() else set()
                bound |= {symbol.get_name()} if symbol.is_assigned() or symbol.is_imported() else set()
    return used - bound - _GIVEN
