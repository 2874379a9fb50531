"""The user's own modules as one script. Each one's code stands where it was first imported, and clashing names change.

It need only be right in the usual case, since a run decides whether it is kept.
"""

import ast
import builtins
import os
from collections.abc import Iterator, Mapping
from importlib.util import resolve_name
from itertools import count
from typing import NamedTuple

from segdbg.experiments.shrinking import scopes, trees
from segdbg.linux.job_files import is_under

MAIN = "__main__"


class Module(NamedTuple):
    package: str
    path: str
    tree: ast.Module


class _Place(NamedTuple):
    """A module's global, or without a name the module itself."""

    module: str
    name: str = ""


def flattened(modules: Mapping[str, Module], folder: str) -> ast.Module:
    """`folder` is the job's working folder."""
    return _Flattening(modules, folder).tree()


class _Flattening:
    def __init__(self, modules: Mapping[str, Module], folder: str) -> None:
        self._modules = {name: each._replace(tree=trees.copied(each.tree)) for name, each in modules.items()}
        self._folder = folder
        self._own = {".".join(name.split(".")[:end]) for name in modules for end in range(1, name.count(".") + 2)}
        """With the packages that have no file."""
        self._links: dict[_Place, _Place] = {}
        self._stars: dict[str, list[str]] = {name: [] for name in self._own}
        self._globals: dict[str, set[str]] = {name: set() for name in self._own}
        self._order: list[str] = []
        self._names: dict[_Place, str] = {}
        self._imports: set[str] = set()

    def tree(self) -> ast.Module:
        body = [*self._code_of(MAIN)]
        self._choose_names()
        for name in self._order:
            self._rename(name)
        future = [each for each in body if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
        rest = [each for each in body if each not in future and not _is_docstring(each)]
        tree, imported = ast.Module([], []), set()
        for each in (*future, *rest):
            if not isinstance(each, ast.Import | ast.ImportFrom) or ast.dump(each) not in imported:
                tree.body.append(each)
                imported.add(ast.dump(each) if isinstance(each, ast.Import | ast.ImportFrom) else "")
        trees.add_imports(tree, self._imports)
        trees.tidy(tree)
        return tree

    def _code_of(self, name: str) -> Iterator[ast.stmt]:
        if name in self._order or name not in self._modules:
            return
        self._order.append(name)
        tree = self._modules[name].tree
        for statement in list(tree.body):
            inside = [(tree.body, statement), *reversed([*trees.statements(statement)])]
            for block, each in inside:
                for imported in self._take_own_imports(name, block, each):
                    for end in range(1, imported.count(".") + 2):
                        yield from self._code_of(".".join(imported.split(".")[:end]))
            if statement in tree.body:
                yield statement
        self._globals[name] = scopes.bound_in(tree) | scopes.declared_global(tree)

    def _take_own_imports(self, importer: str, block: list[ast.stmt], statement: ast.stmt) -> list[str]:
        """They become links between names. Returns the modules that they load."""
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            return []
        loaded, others = [], []
        source = self._source_of(importer, statement) if isinstance(statement, ast.ImportFrom) else None
        for alias in statement.names:
            here = _Place(importer, trees.bound_by(alias))
            if (source or alias.name) not in self._own:
                others.append(alias)
            elif source is None:
                loaded.append(alias.name)
                self._links[here] = _Place(alias.name if alias.asname else here.name)
            elif alias.name == "*":
                loaded.append(source)
                self._stars[importer].append(source)
            else:
                loaded += [source, f"{source}.{alias.name}"]
                if here != _Place(source, alias.name):
                    self._links[here] = _Place(source, alias.name)
        statement.names = others
        if isinstance(statement, ast.ImportFrom):
            statement.module, statement.level = source, 0
        if not others:
            block.remove(statement)
        return loaded

    def _source_of(self, importer: str, statement: ast.ImportFrom) -> str:
        try:
            return resolve_name("." * statement.level + (statement.module or ""), self._modules[importer].package)
        except ImportError:
            return statement.module or MAIN

    def _resolved(self, place: _Place, seen: tuple[_Place, ...] = ()) -> _Place | None:
        """None for a builtin, or a name that nothing binds."""
        if not place.name:
            return place
        if place in self._links and place not in seen:
            return self._resolved(self._links[place], (*seen, place))
        if place.name in self._globals[place.module]:
            return place
        if (inner := f"{place.module}.{place.name}") in self._own and seen:
            return _Place(inner)
        stars = () if place in seen else reversed(self._stars[place.module])
        return next(filter(None, (self._resolved(_Place(each, place.name), (*seen, place)) for each in stars)), None)

    def _choose_names(self) -> None:
        """Two modules that import the same thing under one name go on sharing it."""
        nodes = [node for name in self._order for node in ast.walk(self._modules[name].tree)]
        taken = {trees.last_name(node) for node in nodes} | {node.arg for node in nodes if isinstance(node, ast.arg)}
        taken |= {name for names in self._globals.values() for name in names}
        meanings: dict[str, object] = dict.fromkeys(dir(builtins) if self._order[1:] else ())
        hidden = self._hidden_by_locals()
        for module in self._order:
            imports = _imports_by_name(self._modules[module].tree)
            for name in sorted(self._globals[module]):
                place, new = _Place(module, name), name
                meaning = imports.get(name, place)
                if meanings.setdefault(name, meaning) != meaning or place in hidden:
                    new = next(each for number in count(2) if (each := f"{name}{number}") not in taken)
                    taken.add(new)
                self._names[place] = new

    def _hidden_by_locals(self) -> set[_Place]:
        """`size = settings.size` in a function must not become `size = size`."""
        hidden = set()
        for module in self._order:
            tree = self._modules[module].tree
            own = {id(node) for node in scopes.global_nodes(tree)}
            local = {node.id for node in trees.names(tree) if id(node) not in own}
            local |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
            for node in ast.walk(tree):
                place = self._place_of(module, node, own)
                is_respelt = place and (not isinstance(node, ast.Name) or node.id != place.name)
                if place and is_respelt and place.name in local:
                    hidden.add(place)
        return hidden

    def _place_of(self, module: str, node: ast.AST, own: set[int]) -> _Place | None:
        if isinstance(node, ast.Name) and id(node) in own:
            return self._resolved(_Place(module, node.id))
        if isinstance(node, ast.Attribute) and (owner := self._place_of(module, node.value, own)) and not owner.name:
            place = _Place(owner.module, node.attr)
            return self._resolved(place, (owner,)) or place
        return None

    def _rename(self, module: str) -> None:
        tree = self._modules[module].tree
        nodes = [*scopes.global_nodes(tree)]
        own = {*map(id, nodes)}

        def flat(node: ast.AST) -> ast.AST | None:
            if not isinstance(node, ast.Name | ast.Attribute):
                return None
            place = self._place_of(module, node, own) or _Place(module, getattr(node, "id", "?"))
            if source := self._about_module(place):
                return ast.parse(source, mode="eval").body
            if not place.name:
                return ast.parse("__import__(__name__)", mode="eval").body
            is_ours = id(node) in own or self._place_of(module, node, own)
            return ast.Name(self._names.get(place, place.name), node.ctx) if is_ours else None

        trees.rewrite(tree, flat)
        for node in [*nodes, *(each for each in ast.walk(tree) if isinstance(each, ast.Global))]:
            if isinstance(node, ast.Global):
                places = [self._resolved(_Place(module, name)) for name in node.names]
                node.names = [self._names.get(p, p.name) if p else n for p, n in zip(places, node.names, strict=True)]
            elif isinstance(node, ast.alias):
                new = self._names.get(_Place(module, trees.bound_by(node)))
                node.asname = new if new and new != trees.bound_by(node) else node.asname
            elif isinstance(node, (*trees.DEFINITIONS, ast.ExceptHandler)) and node.name:
                node.name = self._names.get(_Place(module, node.name), node.name)

    def _about_module(self, place: _Place) -> str | None:
        if place.name == "__name__" and place.module != MAIN:
            return repr(place.module)
        if place.name != "__file__" or place.module not in self._modules:
            return None
        path = self._modules[place.module].path
        self._imports.add("import os")
        return f"os.path.abspath({os.path.relpath(path, self._folder) if is_under(path, self._folder) else path!r})"


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _imports_by_name(tree: ast.Module) -> dict[str, object]:
    return {
        trees.bound_by(alias): (getattr(node, "module", None), alias.name if alias.asname else trees.bound_by(alias))
        for _, node in trees.statements(tree, in_definitions=False)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
