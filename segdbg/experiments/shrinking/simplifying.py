"""Small edits that take away a level of nesting, a variable, a decorator or what nothing uses."""

import ast
from collections import Counter
from collections.abc import Iterator
from functools import partial

from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.trees import DEFINITIONS, FUNCTIONS, Edit

LONGEST_LINE = 100


def unused(tree: ast.Module) -> Iterator[Edit]:
    """All at once. The second way spares the imports, one of which may be what causes the crash."""
    yield partial(_drop_unused, tree, with_imports=True)
    yield partial(_drop_unused, tree, with_imports=False)


def _drop_unused(tree: ast.Module, *, with_imports: bool) -> None:
    size = None
    while size != (size := len([*ast.walk(tree)])):
        read = {trees.last_name(n) for n in ast.walk(tree) if not isinstance(getattr(n, "ctx", None), ast.Store)}
        for block, statement in [*trees.statements(tree)]:
            if with_imports and isinstance(statement, ast.Import | ast.ImportFrom):
                statement.names = [each for each in statement.names if trees.bound_by(each) in (*read, "*")]
            if _is_unused(statement, read) and not trees.has_note(statement, trees.CRASHES):
                block.remove(statement)


def _is_unused(statement: ast.stmt, read: set[str | None]) -> bool:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return not statement.names
    if isinstance(statement, DEFINITIONS):
        # Python itself calls a special method. If it has code left, that has happened.
        is_called = statement.name.startswith("__") and not all(isinstance(each, ast.Pass) for each in statement.body)
        return statement.name not in read and not is_called
    if isinstance(statement, ast.Assign):
        is_plain = not any(isinstance(node, ast.Call) and not trees.is_data(node) for node in ast.walk(statement))
        return is_plain and all(isinstance(each, ast.Name) and each.id not in read for each in statement.targets)
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant | ast.Name)


def unwrapped(tree: ast.Module) -> Iterator[Edit]:
    """A compound statement gives way to what it holds."""
    for block, statement in trees.statements(tree):
        insides: list[list[ast.stmt]] = []
        if isinstance(statement, ast.With):
            items = statement.items
            bound = [trees.assignment(each.optional_vars, each.context_expr) for each in items if each.optional_vars]
            insides = [statement.body, [*bound, *statement.body]]
        elif not isinstance(statement, DEFINITIONS):
            insides = [inside for inside in trees.blocks(statement) if inside]
            if isinstance(statement, ast.Try):
                insides.insert(0, statement.body + statement.orelse + statement.finalbody)
            if isinstance(statement, ast.For) and isinstance(statement.iter, ast.List | ast.Tuple):
                insides += [[trees.assignment(statement.target, e), *statement.body] for e in statement.iter.elts[-1:]]
            if header := getattr(statement, "test", None) or getattr(statement, "iter", None):
                insides += [[ast.Expr(header)]] if trees.has_note(header, trees.CRASHES) else []
        for inside in insides:
            yield partial(trees.splice, block, statement, inside)


def variables(tree: ast.Module) -> Iterator[Edit]:
    """A variable that is assigned once gives way to its value. One that is never read just goes."""
    stores = Counter(name.id for name in trees.names(tree) if not isinstance(name.ctx, ast.Load))
    stores.update(node.arg for node in ast.walk(tree) if isinstance(node, ast.arg))
    loads = Counter(name.id for name in trees.names(tree, ast.Load))
    for block, statement in trees.statements(tree):
        if isinstance(statement, ast.AnnAssign) and statement.value:
            yield partial(trees.splice, block, statement, [trees.assignment(statement.target, statement.value)])
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(_, "__setattr__"), [owner, ast.Constant(str(key)), given])):
                plain = trees.assignment(ast.Attribute(owner, key, ast.Store()), given)
                yield partial(trees.splice, block, statement, [plain])
        if not isinstance(statement, ast.Assign) or len(statement.targets) > 1:
            continue
        target, value = statement.targets[0], statement.value
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            yield partial(trees.splice, block, statement, [*map(trees.assignment, target.elts, value.elts)])
        elif isinstance(target, ast.Name) and not loads[target.id]:
            yield partial(trees.splice, block, statement, [ast.Expr(value)])
        elif isinstance(target, ast.Name) and stores[target.id] == 1:
            is_short = isinstance(value, ast.Name) or (isinstance(value, ast.Constant) and len(repr(value.value)) < 20)
            if is_short or (loads[target.id] == 1 and _reads_well(tree, target.id, value)):
                yield partial(_substitute, tree, block, statement, target.id)


def _reads_well(tree: ast.Module, name: str, value: ast.expr) -> bool:
    """In the one line that uses it. The call that crashes shares its line with no other, so a traceback shows which."""
    for _, user in trees.statements(tree):
        nodes = [*trees.own_nodes(user)]
        if any(isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load) for node in nodes):
            line = trees.text_of(user).partition("\n")[0]
            has_call = any(isinstance(node, ast.Call) for node in ast.walk(value))
            is_mixed = has_call and any(hasattr(node, trees.CRASHES) for node in nodes if isinstance(node, ast.Call))
            return not is_mixed and len(line) + len(trees.text_of(value)) - len(name) <= LONGEST_LINE
    return False


def _substitute(tree: ast.Module, block: list[ast.stmt], statement: ast.Assign, name: str) -> None:
    block.remove(statement)
    trees.rewrite(tree, lambda n: trees.copied(statement.value) if isinstance(n, ast.Name) and n.id == name else None)


def parts(tree: ast.Module) -> Iterator[Edit]:
    """An expression gives way to a part of it, or a definition or an import loses one."""
    for _, statement in trees.statements(tree):
        for node in trees.own_nodes(statement):
            for part in _operands(node):
                yield partial(trees.swap, statement, node, part)
            for items in _lists(node):
                yield from (partial(items.remove, item) for item in items)
            if isinstance(node, FUNCTIONS):
                yield partial(_drop_annotations, node)


def _operands(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if isinstance(node, ast.Call) and trees.last_name(node.func) == "Path" and len(node.args) == 1:
        return node.args
    if isinstance(node, ast.Expr) or not trees.has_note(node, trees.CRASHES):
        return node.values if isinstance(node, ast.BoolOp) else []
    # In `print(f(x))` or `2 * f(x)`, the crash comes before the rest.
    inner = [*node.args, *(each.value for each in node.keywords)] if isinstance(node, ast.Call) else []
    operands = ast.iter_child_nodes(node) if isinstance(node, ast.BinOp | ast.BoolOp | ast.Compare) else ()
    return [each for each in (*inner, *operands) if isinstance(each, ast.Call | ast.BinOp | ast.Compare)]


def _lists(node: ast.AST) -> list[list[ast.AST]]:
    """A call's arguments and a list's items stay, since one of them may be `dry_run=True` or `--dry-run`."""
    fields = ["decorator_list", "bases", "handlers"]
    fields += ["names"] if isinstance(node, ast.Import | ast.ImportFrom) and node.names[1:] else []
    return [items for name in fields if (items := getattr(node, name, None))]


def _drop_annotations(function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    function.returns = None
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
