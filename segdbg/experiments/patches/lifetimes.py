"""Patches that keep an object alive while what points into it is used."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import libcst as cst
from libcst import matchers

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import KEEP_ALIVE
from segdbg.experiments.patches.project import Project, Site
from segdbg.experiments.patches.source import Edits, Source, Statement, assignment, last_name, preceded, replaced_by
from segdbg.render.lines import cut_end

_MOST_TRIED = 14
_WHY = "  # what was taken from it is valid only while it lives"
_MAY_NOT_RUN_FIRST = (cst.Lambda, cst.BaseComp, cst.IfExp, cst.BooleanOperation, cst.FormattedString, cst.AssignTarget)
_HAS_EFFECTS = matchers.Call() | matchers.Await() | matchers.Yield() | matchers.NamedExpr()
_MAKES_CALLBACKS = ("CFUNCTYPE", "PYFUNCTYPE")
_TAKES_SELF = matchers.Parameters([matchers.Param(matchers.Name("self")), matchers.ZeroOrMore()])


class _Owner(NamedTuple):
    """An object that may die too early: the result of a call in the statement, or the variable that it assigns."""

    site: Site
    node: cst.Call | cst.Name

    @property
    def name(self) -> str:
        return self.node.value if isinstance(self.node, cst.Name) else self.site.source.unused("owner")


def keeping_alive(project: Project) -> Iterator[Change]:
    """Ways that let the owner go in the end come before those that keep it until the exit."""
    report = project.reports[0]
    error, used = report.memory_error, project.sites(report.crashed_thread)[:1]
    stacks = [error.allocated, error.freed] if error else []
    sites = list(dict.fromkeys([*(site for stack in stacks for site in _outside_owner(project.sites(stack))), *used]))
    owners = [each for source in project.sources for each in _callbacks(source)]
    owners += [each for site in sites for each in _owners(site)]
    yield from islice((change for owner in owners for change in _for_a_while(owner, used)), _MOST_TRIED)
    yield from map(_for_good, owners[: _MOST_TRIED // 2])


def _outside_owner(sites: list[Site]) -> list[Site]:
    """The innermost, and the code that made or dropped the object if that is its constructor or destructor."""
    outside = (each for each in sites if not (each.function and each.function.name.value.startswith("__")))
    return [*islice(outside, 1), *sites[:1]]


def _owners(site: Site) -> list[_Owner]:
    """The results that something is taken from, then the variable, and then the results that are passed on."""
    source, statement = site
    if not isinstance(statement, cst.SimpleStatementLine) or statement.body[1:]:
        return []
    calls = [
        (call, next(source.around(call))) for call in source.all_of(cst.Call, statement) if _runs_first(site, call)
    ]
    taken_from = [call for call, parent in calls if isinstance(parent, cst.Attribute | cst.Subscript)]
    taken_from.sort(key=lambda call: len(source.text_of(call)))
    passed_on = [call for call, parent in reversed(calls) if isinstance(parent, cst.Arg)]
    first = statement.body[0]
    targets = [first.targets[0].target] if isinstance(first, cst.Assign) else []
    variable = [each for each in targets if isinstance(each, cst.Name)]
    return [_Owner(site, node) for nodes in (taken_from, variable, passed_on) for node in nodes]


def _runs_first(site: Site, call: cst.Call) -> bool:
    """Whether it can move to a line of its own above. The second call in `pair(read(), read())` cannot."""
    around = list(site.source.around(call))
    effects = list(matchers.findall(site.statement, _HAS_EFFECTS))
    is_overtaking = any(each not in around for each in effects[: effects.index(call)])
    return not (is_overtaking or any(isinstance(each, _MAY_NOT_RUN_FIRST) for each in around))


def _callbacks(source: Source) -> Iterator[_Owner]:
    """ctypes frees one as soon as Python drops it, and neither the guard nor the crash's stack shows where."""
    assignments = source.all_of(cst.Assign)
    kinds = {last_name(each.targets[0].target) for each in assignments if last_name(each.value) in _MAKES_CALLBACKS}
    for call in source.all_of(cst.Call):
        if last_name(call) in kinds or (isinstance(call.func, cst.Call) and last_name(call.func) in _MAKES_CALLBACKS):
            site = Site(source, source.statement_of(call))
            owners = _owners(site)
            local = [each for each in owners if site.function and isinstance(each.node, cst.Name)]
            yield from [each for each in owners if each.node is call] or local


def _for_a_while(owner: _Owner, used: list[Site]) -> Iterator[Change]:
    """In a variable, in what the function returns, or in the object whose method it is."""
    source, function = owner.site.source, owner.site.function
    if isinstance(owner.node, cst.Call) and (not function or any(each.function is function for each in used)):
        yield _patched(owner, "in a variable")
    if function and (last := _last_return(owner.site)):
        yield _patched(owner, f"for as long as what {function.name.value} returns", returning=last)
    if function and matchers.matches(function.params, _TAKES_SELF):
        yield _patched(owner, "for as long as self", then=f"self.{source.unused(f'_{owner.name}')} = {owner.name}")


def _for_good(owner: _Owner) -> Change:
    kept = owner.site.source.unused("_kept_alive")
    how_long = "until the exit, so memory grows with each one"
    return _patched(owner, how_long, then=f"{kept}.append({owner.name})", on_top=f"{kept} = []")


def _last_return(site: Site) -> Statement | None:
    """The function's last, if it has a value and a line to itself, and does not come before the site."""
    source, function = site.source, site.function
    returns = [each for each in source.all_of(cst.Return, function) if each.value]
    lines = [source.statement_of(each) for each in returns if source.nearest(cst.FunctionDef, each) is function]
    is_simple = bool(lines) and matchers.matches(lines[-1], matchers.SimpleStatementLine([matchers.Return()]))
    return lines[-1] if is_simple and source.line_of(lines[-1]) >= source.line_of(site.statement) else None


def _patched(
    owner: _Owner, how_long: str, *, then: str = "", returning: Statement | None = None, on_top: str = ""
) -> Change:
    """A call gets a line of its own. `then` comes as soon as the owner has a name. `returning` is tied to the owner."""
    (source, statement), node = owner
    keeping = source.code(then and then + _WHY)
    tie = partial(_tied, owner)

    def keep(line: cst.SimpleStatementLine) -> Sequence[Statement]:
        first, *rest = tie(line) if statement is returning else [line]
        if isinstance(node, cst.Name):
            return [first, *rest, *keeping]
        naming = assignment(owner.name, node, "" if then or returning else _WHY)
        return [*preceded(first, [naming, *keeping]), *rest]

    edits: Edits = {**({returning: tie} if returning else {}), node: replaced_by(owner.name), statement: keep}
    shown = owner.name if isinstance(node, cst.Name) else f"the result of {cut_end(last_name(node) or 'a call', 30)}()"
    return source.patched(f"keeping {shown} alive, {how_long}", KEEP_ALIVE, edits, on_top=on_top)


def _tied(owner: _Owner, line: cst.SimpleStatementLine) -> list[Statement]:
    """What the line returns gets the owner as an attribute."""
    source, value = owner.site.source, cst.ensure_type(line.body[0], cst.Return).value
    assert value
    result = value.value if isinstance(value, cst.Name) else source.unused("result")
    naming = [] if isinstance(value, cst.Name) else [assignment(result, value)]
    tying = source.code(f"{result}.{source.unused('_owner')} = {owner.name}{_WHY}")
    return preceded(line.with_changes(body=[cst.Return(cst.Name(result))]), [*naming, *tying])
