"""Starts from the end: a statement or a function of the crashing stack, alone, with what it was last given."""

import ast
import marshal
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from segdbg.experiments.probe.notes import Notes
from segdbg.experiments.probe.segdbg_recorder import HEAD
from segdbg.experiments.shrinking import scopes, simplifying, trees
from segdbg.experiments.shrinking.data import decoding, grids
from segdbg.experiments.shrinking.draft import Datum, Draft, placeholder
from segdbg.experiments.shrinking.flattening import MAIN, Module, flattened
from segdbg.experiments.shrinking.trees import DEFINITIONS, FUNCTIONS
from segdbg.frames.stacks import python_frames
from segdbg.model.facts import Frame
from segdbg.model.report import Report

_MOST_POINTS = 8
_MOST_OBJECTS = 100
_NEAR = 1 << 20
_LEAST_ADDRESS = 1 << 24


class Point(NamedTuple):
    file: str
    line: int
    is_entry: bool
    """Whether it is the start of the function around that line, and not the statement there."""
    function: str

    @property
    def words(self) -> str:
        return f"{self.function}()" if self.is_entry else f"line {self.line} of {os.path.basename(self.file)}"


class Visit(NamedTuple):
    number: int
    variables: dict[str, Any] | None
    """As the recorder wrote them. None if it had no time to."""


def frames_of(report: Report) -> list[Frame]:
    """The Python frames of the thread whose line the report gives, innermost first, with whole paths."""
    return [frame for frame in python_frames(report.located_thread) if frame.file and frame.line]


def path_of(frame: Frame, folder: str) -> str:
    return os.path.realpath(os.path.join(folder, frame.file or ""))


def points_of(report: Report, sources: Mapping[str, ast.Module], folder: str) -> list[Point]:
    """Innermost first."""
    points: dict[int, Point] = {}
    for frame in frames_of(report):
        file, line = path_of(frame, folder), frame.line or 0
        holders = trees.statement_at(sources[file], line) if file in sources else []
        function = _function_among(holders)
        for node, is_entry in [*((each, False) for each in holders[-1:]), *([(function, True)] if function else [])]:
            if is_entry or not isinstance(node, (*DEFINITIONS, ast.Import, ast.ImportFrom)):
                points.setdefault(id(node), Point(file, line, is_entry, function.name if function else "the module"))
    return list(points.values())[:_MOST_POINTS]


def recording(points: list[Point], sources: Mapping[str, ast.Module]) -> dict[str, str]:
    """The files, with a call of the probe at each point."""
    copies = {point.file: trees.copied(sources[point.file]) for point in points}
    for number, (point, holders) in enumerate([(p, trees.statement_at(copies[p.file], p.line)) for p in points]):
        tree, body = copies[point.file], _body(point, holders)
        names = sorted(_parameters(tree, holders, body) | scopes.declared_global(tree))
        (call,) = trees.parsed(f"_segdbg_given({number}, {names}, locals(), globals())").body
        first = body[0]
        block = next(block for block, each in trees.statements(tree) if each is first)
        has_docstring = point.is_entry and ast.get_docstring(ast.Module(body, [])) is not None
        block.insert(block.index(first) + has_docstring, call)
    return {file: trees.text_of(tree) + "\n" for file, tree in copies.items()}


def visit_to(number: int, notes: Notes, report: Report, *, is_first: bool = False) -> Visit | None:
    """The last one, by the thread that crashed."""
    tid = report.python_location and report.python_location.tid
    record = notes.records.get(f"given-{number}-{tid}{'-first' if is_first else ''}")
    with suppress(EOFError, ValueError, TypeError):
        visits, (saved, variables) = (
            int.from_bytes((record or b"")[:HEAD], "little"),
            marshal.loads((record or b"")[HEAD:]),
        )
        return Visit(visits, variables if saved == visits else None)
    return None


def holds_an_address(draft: Draft, report: Report) -> bool:
    """In another process it points nowhere, so that call would crash whatever the bug was."""
    fault = report.fault_address or 0
    for leaf, _ in draft.leaves():
        if type(leaf) is int and abs(leaf) >= _LEAST_ADDRESS:
            is_at_fault = fault >= _LEAST_ADDRESS and (fault - leaf) % (1 << 32) < _NEAR
            if is_at_fault or (leaf >> 44 and report.mapping_at(leaf)):
                return True
    return False


def replays(point: Point, visit: Visit, modules: Mapping[str, Module], report: Report, folder: str) -> Iterator[Draft]:
    """With only the definitions that it names, and then with all that ran at the top of the modules before it."""
    name = next((name for name, module in modules.items() if os.path.realpath(module.path) == point.file), None)
    if not name or MAIN not in modules or visit.variables is None:
        return
    modules = {name: module._replace(tree=trees.copied(module.tree)) for name, module in modules.items()}
    tree = modules[name].tree
    holders = trees.statement_at(tree, point.line)
    body = [trees.copied(each) for each in _body(point, holders) if not isinstance(each, ast.Nonlocal)]
    own = _parameters(tree, holders, body)
    is_in_function = bool(_function_among(holders))
    given = {
        key: value for key, value in visit.variables.items() if value != ("unknown",) or (key in own and is_in_function)
    }
    parameters = [key for key in given if key in own]
    for module in modules.values():
        _stop_before_the_job(module, report, folder)

    def named(module: str, attribute: str) -> str:
        return attribute if module == MAIN else f"{module}.{attribute}".rstrip(".")

    is_async = any(
        isinstance(node, ast.Await | ast.AsyncWith | ast.AsyncFor) for each in body for node in ast.walk(each)
    )
    function = trees.parsed(f"{'async ' if is_async else ''}def replayed({', '.join(parameters)}): pass").body[0]
    shared = sorted(scopes.declared_global(tree) - own)
    assert isinstance(function, FUNCTIONS)
    function.body = [*([ast.Global(shared)] if shared else []), *(s for s in body if not isinstance(s, ast.Global))]
    tree.body.append(function)

    restoring = _Restoring({key for module in modules.values() for key in scopes.bound_in(module.tree)})
    arguments = [restoring.variable(key, given[key]) for key in parameters]
    for key in given.keys() - own:
        restoring.lines.append(f"{named(name, key)} = {restoring.variable(key, given[key])}")
    call = f"{named(name, 'replayed')}({', '.join(arguments)})"
    if is_async:
        call, restoring.modules = f"asyncio.run({call})", {*restoring.modules, "asyncio"}
    elif any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function)):
        call = f"list({call})"
    imports = [f"import {each}" for each in sorted({name, *restoring.modules} - {MAIN})]
    modules[MAIN].tree.body += trees.parsed("\n".join([*imports, *restoring.lines, call])).body
    whole = flattened(modules, folder)
    for each in (_only_what_is_named(trees.copied(whole), len(restoring.lines) + 1), whole):
        yield Draft(each, restoring.data).with_imports()


class _Restoring:
    """Statements that bring recorded variables back. What holds no object is left to a placeholder."""

    def __init__(self, taken: set[str]) -> None:
        self.lines: list[str] = []
        self.modules: set[str] = set()
        self.data: list[Datum] = []
        self._taken, self._objects = taken, 0

    def variable(self, name: str, value: Any) -> str:
        source = self._source(name, value)
        if source.isidentifier():
            return source
        new = self._fresh(name)
        self.lines.append(f"{new} = {source}")
        return new

    def _fresh(self, name: str) -> str:
        name = name.rpartition(".")[2] if name.rpartition(".")[2].isidentifier() else "item"
        name = "it" if name == "self" else name
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _source(self, name: str, value: Any) -> str:
        with suppress(decoding.Alive):
            if (plain := decoding.split(decoding.decoded(value))) is None:
                return "None"
            self.data.append(Datum(name, plain))
            return trees.text_of(placeholder(len(self.data) - 1))
        kind, *rest = value
        self._objects += 1
        if self._objects > _MOST_OBJECTS or kind not in ("named", "instance", "dict", "list", "tuple"):
            return "None"
        if kind == "named":
            module = MAIN if rest[0] == "__mp_main__" else rest[0]
            self.modules.add(module)
            return str(rest[1]) if module == MAIN else f"{module}.{rest[1]}".rstrip(".")
        if kind == "instance":
            return self._instance(name, *rest)
        if len(rest[0]) > _MOST_OBJECTS:
            return "None"
        items = [self._source(f"{name}[{index}]", each) for index, each in enumerate(rest[-1])]
        if kind == "dict":
            keys = [repr(key) if type(key) is not tuple else self._source(name, key) for key in rest[0]]
            return "{" + ", ".join(f"{key}: {item}" for key, item in zip(keys, items, strict=True)) + "}"
        return f"[{', '.join(items)}]" if kind == "list" else f"({', '.join(items)},)"

    def _instance(self, name: str, kind: Any, keys: list[str], values: list[Any], has_plain_attributes: bool) -> str:
        if (made := self._source(name, kind)) == "None":
            return made
        new = self._fresh(name)
        self.lines.append(f"{new} = {made}.__new__({made})")
        for key, value in zip(keys, values, strict=True):
            source = self._source(f"{name}.{key}", value)
            is_plain = has_plain_attributes and str(key).isidentifier()
            self.lines.append(
                f"{new}.{key} = {source}" if is_plain else f"object.__setattr__({new}, {key!r}, {source})"
            )
        return new


def _function_among(holders: list[ast.stmt]) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    return next((each for each in reversed(holders[:-1]) if isinstance(each, FUNCTIONS)), None)


def _body(point: Point, holders: list[ast.stmt]) -> list[ast.stmt]:
    function = _function_among(holders)
    return list(function.body) if function and point.is_entry else holders[-1:]


def _parameters(tree: ast.Module, holders: list[ast.stmt], body: list[ast.stmt]) -> set[str]:
    """The variables that the body may be given. At the top of a module, those are all that it assigns."""
    used = {name.id for each in body for name in trees.names(each)}
    if _function_among(holders):
        return used & scopes.locals_at(holders)
    return used & {
        node.id
        for node in scopes.global_nodes(tree)
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    }


def _stop_before_the_job(module: Module, report: Report, folder: str) -> None:
    """A module that was still running at the crash ends before the statement that it had come to."""
    frames = (frame for frame in report.all_frames if frame.kind == "python" and frame.function == "<module>")
    line = next((frame.line for frame in frames if path_of(frame, folder) == os.path.realpath(module.path)), None)

    def before(block: list[ast.stmt]) -> Iterator[ast.stmt]:
        for each in block:
            if not line:  # a spawned worker, or the main thread has ended
                yield from [] if "__name__" in trees.text_of(getattr(each, "test", ast.Pass())) else [each]
            elif (each.end_lineno or 0) < line:
                yield each
            elif each.lineno <= line and isinstance(each, ast.If | ast.Try):
                inside = (b for b in trees.blocks(each) if b and b[0].lineno <= line <= (b[-1].end_lineno or 0))
                yield from before(next(inside, []))

    module.tree.body = [*before(module.tree.body)]


def _only_what_is_named(tree: ast.Module, own_statements: int) -> ast.Module:
    """The last statements, and those that define or change what they name."""
    kept = tree.body[-own_statements:]
    subjects = [(each, _subjects(each)) for each in tree.body]
    bound = scopes.bound_in(tree)
    while True:
        named = {node.id for each in kept for node in scopes.global_nodes(each) if isinstance(node, ast.Name)} & bound
        more = [each for each, about in subjects if each not in kept and about & {*named, "*", "annotations"}]
        if not more:
            break
        kept += more
    read = {
        node.attr
        for each in kept
        for node in ast.walk(each)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
    }
    unread = [each for each in tree.body[-own_statements:] if (name := _attribute_set_by(each)) and name not in read]
    tree.body = [each for each in tree.body if each in kept and each not in unread]
    next(simplifying.unused(tree))()
    trees.tidy(tree)
    return tree


def _attribute_set_by(statement: ast.stmt) -> object:
    match statement:
        case ast.Assign([ast.Attribute(_, name)]):
            return name
        case ast.Expr(ast.Call(ast.Attribute(_, "__setattr__"), [_, ast.Constant(key), _])):
            return key
    return None


def _subjects(statement: ast.stmt) -> set[str | None]:
    found: set[str | None] = {*scopes.bound_in(ast.Module([statement], []))}
    for _, each in trees.statements(ast.Module([statement], []), in_definitions=False):
        if isinstance(each, ast.Assign | ast.AugAssign):
            found |= {*map(trees.first_name, each.targets if isinstance(each, ast.Assign) else [each.target])}
        elif isinstance(each, ast.Expr) and isinstance(getattr(each.value, "func", None), ast.Attribute):
            found.add(trees.first_name(each.value))
    return found


def without_root(draft: Draft, root: str) -> Draft:
    """The recorded paths led into a copy of the user's folder."""

    def as_outside(leaf: Any) -> Any:
        return leaf.replace(root, "") if type(leaf) is str else leaf

    data = [each._replace(value=grids.mapped(each.value, as_outside)) for each in draft.data] if root else draft.data
    return draft._replace(data=data)
