"""Tries edit after edit on a script, and keeps those with which it still crashes. How it is run is not known here."""

import ast
import builtins
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial
from itertools import count, islice

from segdbg.experiments.shrinking import inlining, simplifying, trees, values
from segdbg.experiments.shrinking.trees import CRASHES, NEEDED, ON_STACK, Pass

Crashes = Callable[[ast.Module, Iterable[ast.Module]], bool]
"""It is also given the trees that come next if this one does not crash, to run them side by side."""
_DECLARATIONS = ("restype", "argtypes")
_MOST_ROUNDS = 20
_RESHAPING = (
    simplifying.unused,
    simplifying.unwrapped,
    inlining.calls,
    inlining.objects,
    simplifying.variables,
)


class Reducer:
    def __init__(
        self, tree: ast.Module, crashes: Crashes, tick: Callable[[], None], keep: Callable[[ast.Module], None]
    ) -> None:
        """`tree` has been seen to crash. `tick` is called for each edit, and may raise to stop. `keep` is
        given each new best."""
        self.best = tree
        self._crashes, self._tick, self._keep = crashes, tick, keep
        self._tried = {trees.text_of(tree)}
        self._undefined = trees.undefined_names(trees.text_of(tree))
        self._has_crash_line = trees.has_note(tree, CRASHES)

    def reduce(self) -> None:
        """A turn of deleting takes a run for each statement, so all other edits are used up between the turns."""
        self._apply(simplifying.unused)
        self._delete(spares_stack=True)
        self._apply(simplifying.unused)
        self._apply(values.literals)
        for _ in range(_MOST_ROUNDS):
            before = self.best
            self._delete()
            for _ in range(_MOST_ROUNDS):
                if not sum(map(self._apply, _RESHAPING)):
                    break
            if self.best is before and not self._apply(simplifying.parts):
                return

    def _apply(self, make_edits: Pass) -> bool:
        before, index = self.best, 0
        while tree := next(later := self._edited(make_edits, index), None):
            index += not self._keeps(tree, later)
        return self.best is not before

    def _edited(self, make_edits: Pass, first: int) -> Iterator[ast.Module]:
        """The best so far with one edit, for each edit from the `first` on."""
        for index in count(first):
            if not (edit := next(islice(make_edits(tree := trees.copied(self.best)), index, None), None)):
                return
            edit()
            yield tree

    def _deletions(self, spares_stack: bool, first: int) -> Iterator[ast.Module]:
        def each_statement(tree: ast.Module) -> Iterator[trees.Edit]:
            for block, statement in islice(trees.statements(tree), first, None):
                if self._may_go(statement, spares_stack):
                    yield partial(block.remove, statement)

        return self._edited(each_statement, 0)

    def _delete(self, *, spares_stack: bool = False) -> None:
        """After a success twice as many neighbours are tried, and after a failure one."""
        index, size = 0, 2
        while found := next(islice(trees.statements(tree := trees.copied(self.best)), index, None), None):
            block, statement = found
            end = start = block.index(statement) + 1
            called: set[str | None] = set()
            while start > max(end - size, 0) and self._may_go(block[start - 1], spares_stack):
                if not called.isdisjoint(its := _called(block[start - 1])):
                    break  # an `open` and its `close` must not go unnoticed together
                start, called = start - 1, called | its
            del block[start:end]
            if start < end and self._keeps(tree, self._deletions(spares_stack, index + (end - start <= 1)), called):
                size *= 2
                continue
            if end - start == 1 and isinstance(statement, ast.Expr):
                setattr(_statement_at(self.best, index)[1], NEEDED, True)
            index, size = index + (end - start <= 1), 1

    def _has_other_cause(self, tree: ast.Module, called: Set[str | None]) -> bool:
        """Without `db.open()`, `db.read()` may crash just as it does after `db.close()`. But then that is needless."""
        for index, (_, statement) in enumerate(trees.statements(tree)):
            if hasattr(statement, NEEDED) and called & _called(statement):
                block, needed = _statement_at(control := trees.copied(tree), index)
                block.remove(needed)
                trees.tidy(control)
                if self._crashes(control, ()):
                    return True
        return False

    def _may_go(self, statement: ast.stmt, spares_stack: bool) -> bool:
        is_spared = spares_stack and trees.has_note(statement, ON_STACK)
        return not (is_spared or isinstance(statement, ast.Pass) or trees.has_note(statement, CRASHES))

    def _keeps(self, tree: ast.Module, later: Iterable[ast.Module], called: Set[str | None] = frozenset()) -> bool:
        """`called` is what the deleted statements called."""
        if not self._is_worth_a_run(tree):
            return False
        self._tried.add(trees.text_of(tree))
        if self._crashes(tree, filter(self._is_worth_a_run, later)) and not self._has_other_cause(tree, called):
            self.best = tree
            self._keep(tree)
        return self.best is tree

    def _is_worth_a_run(self, tree: ast.Module) -> bool:
        self._tick()
        trees.tidy(tree)
        try:
            text = trees.text_of(tree)
            if text in self._tried or trees.undefined_names(text) - self._undefined:
                return False
        except (SyntaxError, ValueError):
            return False
        has_lost_crash = self._has_crash_line and not trees.has_note(tree, CRASHES)
        return not (has_lost_crash or _lost_declaration(self.best, tree))


def _statement_at(tree: ast.Module, index: int) -> tuple[list[ast.stmt], ast.stmt]:
    return next(islice(trees.statements(tree), index, None))


def _called(statement: ast.stmt) -> set[str | None]:
    """The object of each of its method calls. All plain functions count as one, None, and the builtins as none."""
    called = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call) and not trees.is_data(node))
    own = (each for each in called if not (isinstance(each, ast.Name) and hasattr(builtins, each.id)))
    return {None if isinstance(each, ast.Name) else trees.first_name(each) for each in own}


def _lost_declaration(before: ast.Module, after: ast.Module) -> bool:
    """Without its types, ctypes calls a function wrongly. A maintainer would blame any crash on that."""
    called = {trees.last_name(node.func) for node in ast.walk(after) if isinstance(node, ast.Call)}
    return any(function in called for function, _ in _declarations(before) - _declarations(after))


def _declarations(tree: ast.Module) -> set[tuple[str | None, str]]:
    stored = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return {(trees.last_name(node.value) or "", node.attr) for node in stored if node.attr in _DECLARATIONS}
