"""Patches that keep an object alive while what points into it is used."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import libcst as cst
from libcst import matchers

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import KEEP_ALIVE
from segdbg.experiments.patches.project import Project, Site
from segdbg.experiments.patches.source import Edits, Statement, last_name, preceded
from segdbg.render.lines import cut_end

_MOST_TRIED = 14
_WHY = "  # what was taken from it is valid only while it lives"
_MAY_NOT_RUN = (cst.Lambda, cst.BaseComp, cst.IfExp, cst.BooleanOperation, cst.FormattedString)
_MAKES_CALLBACKS = ("CFUNCTYPE", "PYFUNCTYPE")


def keeping_alive(project: Project) -> Iterator[Change]:
    """Ways that let the owner go in the end come before those that keep it until the exit."""
    report = project.reports[0]
    error, used = report.memory_error, project.sites(report.crashed_thread)[:1]
    stacks = [error.allocated, error.freed] if error else []
    sites = list(dict.fromkeys([*(site for stack in stacks for site in _outside_owner(project.sites(stack))), *used]))
    owners = [*_callbacks(project), *((site, owner) for site in sites for owner in _owners(site))]
    for_a_while = (change for site, owner in owners for change in _for_a_while(site, owner, used))
    yield from islice(for_a_while, _MOST_TRIED)
    yield from (_for_good(site, owner) for site, owner in owners[: _MOST_TRIED // 2])


def _outside_owner(sites: list[Site]) -> list[Site]:
    """The innermost, and the code that made or dropped the object if that is its constructor or destructor."""
    outside = (each for each in sites if not (each.function and each.function.name.value.startswith("__")))
    return [*islice(outside, 1), *sites[:1]]


def _owners(site: Site) -> list[cst.BaseExpression]:
    """The temporary objects of a statement, those that something is taken from first, and then what it names."""
    source, statement = site
    if not isinstance(statement, cst.SimpleStatementLine) or statement.body[1:]:
        return []
    calls = [
        (call, next(source.around(call)))
        for call in reversed(source.all_of(cst.Call, statement))
        if not any(isinstance(each, _MAY_NOT_RUN) for each in source.around(call))
    ]
    taken_from = [call for call, parent in calls if isinstance(parent, cst.Attribute | cst.Subscript)]
    taken_from.sort(key=lambda call: len(source.text_of(call)))
    passed_on = [call for call, parent in calls if isinstance(parent, cst.Arg)]
    return [*taken_from, *filter(None, [_assigned(statement)]), *passed_on]


def _callbacks(project: Project) -> Iterator[tuple[Site, cst.BaseExpression]]:
    """ctypes frees one as soon as Python drops it, and neither the guard nor the crash's stack shows where."""
    for source in project.sources:
        assignments = source.all_of(cst.Assign)
        kinds = {last_name(each.targets[0].target) for each in assignments if last_name(each.value) in _MAKES_CALLBACKS}
        for call in source.all_of(cst.Call):
            is_callback = last_name(call) in kinds or (
                isinstance(call.func, cst.Call) and last_name(call.func) in _MAKES_CALLBACKS
            )
            site = Site(source, source.statement_of(call))
            owners = _owners(site) if is_callback else []
            if call in owners or (site.function and (named := _assigned(site.statement)) and named in owners):
                yield site, call if call in owners else owners[0]


def _for_a_while(site: Site, owner: cst.BaseExpression, used: list[Site]) -> Iterator[Change]:
    """In a variable, in what the function returns, or in the object whose method it is."""
    source, statement, function = *site, site.function
    name = _name_of(site, owner)
    returns = [each for each in source.all_of(cst.Return, function) if each.value] if function else []
    is_used_here = not function or any(each.function is function for each in used)
    if is_used_here and not isinstance(owner, cst.Name):
        yield _patched(site, owner, "in a variable", {})
    last = source.statement_of(returns[-1]) if returns else None
    if last and isinstance(last, cst.SimpleStatementLine) and source.line_of(last) >= source.line_of(statement):

        def tied(line: cst.SimpleStatementLine) -> list[Statement]:
            value = cst.ensure_type(line.body[-1], cst.Return).value
            assert value
            result = value.value if isinstance(value, cst.Name) else source.unused("result")
            named = "" if isinstance(value, cst.Name) else f"{result} = {source.text_of(value)}\n"
            returning = line.with_changes(body=[cst.Return(cst.Name(result))])
            return preceded(returning, source.code(f"{named}{result}._owner = {name}{_WHY}"))

        if not last.body[1:]:
            yield _patched(
                site, owner, f"for as long as what {last_name(function.name) if function else ''} returns", {last: tied}
            )
    if function and matchers.matches(
        function.params, matchers.Parameters([matchers.Param(matchers.Name("self")), matchers.ZeroOrMore()])
    ):
        yield _patched(site, owner, "for as long as self", {}, then=f"self._{name} = {name}{_WHY}")


def _for_good(site: Site, owner: cst.BaseExpression) -> Change:
    kept = site.source.unused("_kept_alive")
    then = f"{kept}.append({_name_of(site, owner)}){_WHY}"
    return _patched(site, owner, "until the exit", {}, then=then, on_top=f"{kept} = []")


def _patched(
    site: Site, owner: cst.BaseExpression, how_long: str, edits: Edits, then: str = "", on_top: str = ""
) -> Change:
    """A temporary gets a name before its statement. `then` comes as soon as the owner has a name."""
    source, name = site.source, _name_of(site, owner)
    edit: Callable[[Statement], Any] = edits.get(site.statement, lambda line: [line])

    def keep(line: Statement) -> list[Statement]:
        first, *rest = edit(line)
        if isinstance(owner, cst.Name):
            return [first, *rest, *source.code(then)]
        remark = "" if then or edits else _WHY
        return [*preceded(first, source.code(f"{name} = {source.text_of(owner)}{remark}\n{then}")), *rest]

    shown = name if isinstance(owner, cst.Name) else f"the result of {cut_end(last_name(owner) or 'a call', 30)}()"
    all_edits: Edits = {**edits, owner: lambda _: cst.Name(name), site.statement: keep}
    return source.patched(f"keeping {shown} alive, {how_long}", KEEP_ALIVE, all_edits, on_top=on_top)


def _name_of(site: Site, owner: cst.BaseExpression) -> str:
    return owner.value if isinstance(owner, cst.Name) else site.source.unused("owner")


def _assigned(statement: Statement) -> cst.Name | None:
    first = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    target = first.targets[0].target if isinstance(first, cst.Assign) else None
    return target if isinstance(target, cst.Name) else None
