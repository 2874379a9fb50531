"""A call gives way to the body of its function, and an object to plain variables.

An edit here need only be right in the usual case, since a run decides whether it is kept.
"""

import ast
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.trees import COMPREHENSIONS, DEFINITIONS, FUNCTIONS, Edit

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Site(NamedTuple):
    block: list[ast.stmt]
    statement: ast.stmt
    call: ast.expr
    caller: _Function | None


class _Callee(NamedTuple):
    function: _Function
    home: list[ast.stmt]
    owner: ast.ClassDef | None


def calls(tree: ast.Module) -> Iterator[Edit]:
    """Of a function that is named once only, so the script cannot grow."""
    callees = [
        _Callee(statement, block, next((c for c in _classes(tree) if c.body is block), None))
        for block, statement in trees.statements(tree)
        if isinstance(statement, FUNCTIONS)
    ]
    mentions = [trees.last_name(node) for node in ast.walk(tree)]
    for site in _sites(tree):
        name = trees.last_name(site.call.func if isinstance(site.call, ast.Call) else site.call)
        made = next((each for each in _classes(tree) if each.name == name), None)
        if made and isinstance(site.call, ast.Call):
            yield from _constructions(tree, site, site.call, made, callees)
        for callee in callees:
            is_property = "property" in _decorators(callee.function)
            if callee.function.name != name or callee.function is site.caller:
                continue
            if is_property != isinstance(site.call, ast.Call):
                is_last = mentions.count(name) == 1
                if is_last or len([*trees.statements(callee.function)]) <= 2:
                    yield partial(_inline_call, tree, site, callee, removes=is_last)


def objects(tree: ast.Module) -> Iterator[Edit]:
    """`job.width` becomes `width`, where `job` is of one of the script's own classes."""
    own = {each.name for each in _classes(tree)}
    for block, statement in trees.statements(tree):
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name(kind), [], [])) if kind in own:
                yield partial(_dissolve, tree, block, statement, name)
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(_, "__new__"))):
                yield partial(_dissolve, tree, block, statement, name)


def _classes(tree: ast.Module) -> list[ast.ClassDef]:
    return [statement for _, statement in trees.statements(tree) if isinstance(statement, ast.ClassDef)]


def _decorators(definition: _Function | ast.ClassDef) -> list[str | None]:
    return [trees.last_name(getattr(each, "func", each)) for each in definition.decorator_list]


def _sites(tree: ast.Module) -> Iterator[_Site]:
    def evaluated_once(node: ast.AST) -> Iterator[ast.expr]:
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, (ast.stmt, ast.Lambda, *COMPREHENSIONS)):
                yield from evaluated_once(child)
        if isinstance(node, ast.Call) or (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)):
            yield node

    for caller in [None, *(each for _, each in trees.statements(tree) if isinstance(each, FUNCTIONS))]:
        for block, statement in trees.statements(caller or tree, in_definitions=False):
            if not isinstance(statement, DEFINITIONS):
                yield from (_Site(block, statement, call, caller) for call in evaluated_once(statement))


def _inline_call(tree: ast.Module, site: _Site, callee: _Callee, *, removes: bool) -> None:
    call, decorators = site.call, _decorators(callee.function)
    named = call.func if isinstance(call, ast.Call) else call
    arguments, keywords = (list(call.args), call.keywords) if isinstance(call, ast.Call) else ([], [])
    if callee.owner and isinstance(named, ast.Attribute) and "staticmethod" not in decorators:
        receiver = named.value
        if "classmethod" in decorators:
            receiver = trees.variable(callee.owner.name)
        elif site.caller and site.caller.args.args and trees.text_of(receiver).startswith("super("):
            receiver = trees.variable(site.caller.args.args[0].arg)
        if decorators or trees.text_of(named.value) != callee.owner.name:  # `Base.run(self)` passes it itself
            arguments.insert(0, receiver)
    if removes:
        callee.home.remove(callee.function)
    body = _body_for(tree, callee.function, arguments, keywords)
    yields = [
        (b, s) for b, s in trees.statements(ast.Module(body, [])) if isinstance(getattr(s, "value", 0), ast.Yield)
    ]
    loop = site.statement
    if len(yields) == 1 and isinstance(loop, ast.For | ast.With):  # a generator, or a context manager made of one
        (block, yielding), target = yields[0], loop.target if isinstance(loop, ast.For) else loop.items[0].optional_vars
        value = yielding.value.value or ast.Constant(None)  # type: ignore[attr-defined]
        trees.splice(block, yielding, [*([trees.assignment(target, value)] if target else []), *loop.body])
        trees.splice(site.block, loop, body)
        return
    result = _take_result(body)
    awaited = next((n for n in ast.walk(loop) if isinstance(n, ast.Await) and n.value is call), call)
    trees.swap(loop, awaited, result)
    is_idle = isinstance(loop, ast.Expr) and isinstance(loop.value, ast.Constant | ast.Name)
    trees.splice(site.block, loop, body if is_idle else [*body, loop])


def _take_result(body: list[ast.stmt]) -> ast.expr:
    """Takes the last `return` out of the body, from inside a `with` or an `if` too."""
    if body and isinstance(last := body[-1], ast.Return):
        body.pop()
        return last.value or ast.Constant(None)
    inner = trees.statements(ast.Module(body, []), in_definitions=False)
    returns = [(block, each) for block, each in inner if isinstance(each, ast.Return)]
    for block, each in returns:
        value = each.value or ast.Constant(None)
        trees.splice(block, each, [trees.assignment(trees.variable("result", stored=True), value)])
    return trees.variable("result") if returns else ast.Constant(None)


def _constructions(
    tree: ast.Module, site: _Site, call: ast.Call, made: ast.ClassDef, callees: list[_Callee]
) -> Iterator[Edit]:
    """`job = Job(8)` becomes `job = Job()` and the body of `__init__`."""
    family = [made.name, *map(trees.last_name, made.bases)]
    inits = [c for name in family for c in callees if c.owner and (c.owner.name, c.function.name) == (name, "__init__")]
    if sum(isinstance(node, ast.Call) and trees.last_name(node.func) == made.name for node in ast.walk(tree)) > 1:
        return
    if inits:
        yield partial(_construct, tree, site, call, made, inits[0])
    elif any(isinstance(each, ast.AnnAssign) for each in made.body):
        yield partial(_construct_record, tree, site, call, made)
    elif not (isinstance(site.statement, ast.Assign) and isinstance(site.statement.targets[0], ast.Name)):
        yield partial(_construct, tree, site, call, made, None)


def _construct(tree: ast.Module, site: _Site, call: ast.Call, made: ast.ClassDef, init: _Callee | None) -> None:
    statement = site.statement
    own = statement.targets[0] if isinstance(statement, ast.Assign) and statement.value is call else None
    name = own.id if isinstance(own, ast.Name) else _fresh(made.name.lower().strip("_"), _taken(tree))
    made_empty = trees.assignment(trees.variable(name, stored=True), ast.Call(call.func, [], []))
    trees.swap(statement, call, trees.variable(name))
    trees.splice(site.block, statement, [made_empty, *([] if isinstance(own, ast.Name) else [statement])])
    if init:
        init.home.remove(init.function)
        body = _body_for(tree, init.function, [trees.variable(name), *call.args], call.keywords)
        trees.splice(site.block, made_empty, [made_empty, *body])


def _construct_record(tree: ast.Module, site: _Site, call: ast.Call, made: ast.ClassDef) -> None:
    """A dataclass or a named tuple gets the `__init__` that it stands for."""
    fields = [each for each in made.body if isinstance(each, ast.AnnAssign)]
    values = {trees.text_of(each.target): trees.text_of(each.value) if each.value else "None" for each in fields}
    parameters = ", ".join(f"{name}={value}" for name, value in values.items())
    lines = "; ".join(f"self.{name} = {name}" for name in values)
    (init,) = trees.parsed(f"def __init__(self, {parameters}): {lines}").body
    assert isinstance(init, ast.FunctionDef)
    made.body[:] = [init, *(each for each in made.body if each not in fields)]
    made.decorator_list, made.bases = [], []
    _construct(tree, site, call, made, _Callee(init, made.body, made))


def _body_for(
    tree: ast.Module, function: _Function, given: list[ast.expr], keywords: list[ast.keyword]
) -> list[ast.stmt]:
    """A copy, after assignments to its parameters, with its variables renamed where the script has them already."""
    function, signature = trees.copied(function), function.args
    positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    named = [each.arg for each in signature.kwonlyargs]
    values: dict[str, ast.expr] = dict(zip(reversed(positional), reversed(signature.defaults), strict=False))
    values |= {name: value for name, value in zip(named, signature.kw_defaults, strict=True) if value}
    values |= dict(zip(positional, given, strict=False))
    values |= {each.arg: each.value for each in keywords if each.arg and each.arg in positional + named}
    if signature.vararg:
        values[signature.vararg.arg] = ast.Tuple(given[len(positional) :], ast.Load())
    if signature.kwarg:
        rest = [each for each in keywords if each.arg not in positional + named]
        values[signature.kwarg.arg] = ast.Dict(
            [(each.arg and ast.Constant(each.arg)) or None for each in rest], [each.value for each in rest]
        )

    body = ast.Module(function.body, [])
    shared = {name for node in ast.walk(body) if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    stored = {name.id for name in trees.names(body, ast.Store)} - shared
    taken = _taken(tree) | {name.id for value in values.values() for name in trees.names(value)}
    direct = {k: v for k, v in values.items() if k not in stored and isinstance(v, ast.Name | ast.Constant)}
    used = {name.id for name in trees.names(body)}
    renamed = {}
    for name in sorted((stored | values.keys()) - direct.keys()):
        renamed[name] = _fresh(name, taken | used) if name in taken else name
        taken.add(renamed[name])

    def localised(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Name) and node.id in direct:
            return trees.copied(direct[node.id])
        return ast.Name(renamed[node.id], node.ctx) if isinstance(node, ast.Name) and node.id in renamed else None

    trees.rewrite(body, localised)
    bound = [trees.assignment(trees.variable(renamed[k], stored=True), v) for k, v in values.items() if k in renamed]
    return [*bound, *(each for each in body.body if not isinstance(each, ast.Nonlocal))]


def _dissolve(tree: ast.Module, block: list[ast.stmt], statement: ast.Assign, name: str) -> None:
    made = (each for each in _classes(tree) if each.name == trees.first_name(statement.value))
    constants = [trees.copied(each) for kind in made for each in kind.body if isinstance(each, ast.Assign)]
    for each in constants:
        each.targets = [ast.Attribute(trees.variable(name), trees.last_name(each.targets[0]) or "", ast.Store())]
    trees.splice(block, statement, [*constants])
    taken = _taken(tree)
    fresh: dict[str, str] = {}

    def plain(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == name:
            if node.attr not in fresh:
                fresh[node.attr] = _fresh(node.attr.strip("_"), {*taken, *fresh.values()})
            return ast.Name(fresh[node.attr], node.ctx)
        return None

    trees.rewrite(tree, plain)


def _taken(tree: ast.Module) -> set[str]:
    nodes = [*ast.walk(tree)]
    aliases = {trees.bound_by(node) for node in nodes if isinstance(node, ast.alias)}
    return aliases | {name.id for name in trees.names(tree)} | {n.name for n in nodes if isinstance(n, DEFINITIONS)}


def _fresh(name: str, taken: set[str]) -> str:
    return next(each for number in count(1) if (each := f"{name}{number if number > 1 else ''}") not in taken)
