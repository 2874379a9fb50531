"""Patches that make threads take turns."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import libcst as cst
from libcst import matchers

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import ONE_AT_A_TIME, REENTRANT_LOCK
from segdbg.experiments.patches.project import Project, Site
from segdbg.experiments.patches.source import Edits, Source, Statement, last_name, preamble, replaced_by
from segdbg.frames.idle_threads import is_idle
from segdbg.frames.stacks import main_thread, own_frames
from segdbg.model.facts import Thread
from segdbg.model.report import Report

_MOST_SITES = _MOST_LOCKS = 6
_PAUSES = matchers.Yield() | matchers.Await() | matchers.Asynchronous()
_IMPORTS_LOCK = matchers.ImportFrom(
    matchers.Name("threading"),
    [matchers.ZeroOrMore(), matchers.ImportAlias(matchers.Name("Lock")), matchers.ZeroOrMore()],
)
_DECORATOR = '''
{lock} = {threading}.RLock()


@{contextlib}.contextmanager
def {decorator}():
    """Only one thread at a time may run these functions, or free their variables."""
    with {lock}:
        yield
'''


def one_at_a_time(project: Project) -> Iterator[Change]:
    """Whole functions come first, since a narrower lock may leave calls out that fail more rarely."""
    stacks = [sites for report in project.reports for each in _at_work(report) if (sites := project.sites(each))]
    if not stacks:
        return
    source = stacks[0][0].source
    stacks = [own for sites in stacks if (own := [site for site in sites if site.source is source])]
    inner = list(dict.fromkeys(sites[0] for sites in stacks))[:_MOST_SITES]
    outer = list(dict.fromkeys(map(_outermost, stacks)))
    ways = [_around_functions(source, inner), _around_statements(source, inner)]
    yield from filter(None, [*ways, _around_functions(source, outer[:_MOST_SITES])])


def reentrant(project: Project) -> Iterator[Change]:
    """For a thread that waits for a Lock which it holds itself."""
    threads = project.reports[0].threads
    if any(each.wait and each.wait.lock == "Lock" and each.wait.owner in (each.tid, None) for each in threads):
        locks = ((source, call) for source in project.sources for call in source.all_of(cst.Call))
        for source, call in islice((each for each in locks if _may_be_reentrant(*each)), _MOST_LOCKS):
            words = f"an RLock at {source.name}:{source.line_of(call)}"
            edits: Edits = {call.func: replaced_by(f"{source.name_for('threading')}.RLock")}
            imports = [] if isinstance(call.func, cst.Attribute) else ["threading"]
            yield source.patched(words, REENTRANT_LOCK, edits, imports=imports)


def _may_be_reentrant(source: Source, call: cst.Call) -> bool:
    """A Lock that one function takes and another releases is a signal. As an RLock, it would skip the wait."""
    if last_name(call) != "Lock":
        return False
    is_imported = source.text_of(call) == "Lock()" and matchers.findall(source.module, _IMPORTS_LOCK)
    if not (is_imported or source.text_of(call) == "threading.Lock()"):
        return False
    holder = source.nearest(cst.Assign, call)
    name = last_name(holder.targets[0].target) if holder else None
    uses = [each for each in source.all_of(cst.Attribute) if name is None or last_name(each.value) == name]
    takers, releasers = (
        {source.nearest(cst.FunctionDef, each) for each in uses if each.attr.value == method}
        for method in ("acquire", "release")
    )
    return takers == releasers


def _at_work(report: Report) -> list[Thread]:
    """The one that crashed comes first. The main thread may be only handing the work out."""
    place, main = report.python_location, main_thread(report)
    busy = [each for each in report.threads if not is_idle(each) and (each is not main or _is_a_rival(each, report))]
    return [
        each for each in report.threads if each.crashed or (place and each.tid == place.tid and each in busy)
    ] + busy


def _is_a_rival(thread: Thread, report: Report) -> bool:
    """Whether it is in a library of the crash. Every thread passes through libc and Python, so those tell nothing."""
    crashed = own_frames(report.crashed_thread.frames, report) if report.crashed_thread else []
    libraries = {frame.module for frame in crashed if report.package_at(frame.module)}
    libraries.add(report.culprit.module if report.culprit else None)
    return any(frame.module and frame.module in libraries for frame in own_frames(thread.frames, report)[:3])


def _around_functions(source: Source, sites: Sequence[Site]) -> Change | None:
    """A `while` loop may last as long as the job. With the lock held, the other threads would never do their work."""
    whole = [site for site in sites if site.function and not _is_in_while(site)]
    functions = list(dict.fromkeys(site.function for site in whole if site.function))
    statements = [site.statement for site in sites if site not in whole]
    if not whole or any(matchers.findall(each, _PAUSES) for each in functions) or not all(map(_can_lock, statements)):
        return _around_statements(source, sites)
    words = f"one thread at a time in {' and '.join(function.name.value for function in functions)}"
    # Variables are freed after a `with` block has ended, and their destructors may enter the library.
    if any(source.all_of(cst.Assign, each) or not isinstance(each.body, cst.IndentedBlock) for each in functions):
        lock, decorator, imports = source.unused("_lock"), source.unused("one_at_a_time"), ["contextlib", "threading"]
        marked = cst.Decorator(cst.parse_expression(f"{decorator}()"))
        edits: Edits = dict.fromkeys(functions, lambda node: node.with_changes(decorators=[*node.decorators, marked]))
        on_top = _DECORATOR.format(lock=lock, decorator=decorator, **{each: source.name_for(each) for each in imports})
    else:
        lock, imports = source.unused("_one_at_a_time"), ["threading"]
        edits = {function.body: partial(_with_locked_body, lock) for function in functions}
        on_top = f"{lock} = {source.name_for('threading')}.RLock()"
    edits = {**edits, **dict.fromkeys(statements, partial(_locked, lock))}
    return source.patched(words, ONE_AT_A_TIME, edits, imports=imports, on_top=on_top)


def _around_statements(source: Source, sites: Sequence[Site]) -> Change | None:
    if not all(_can_lock(site.statement) for site in sites):
        return None
    lock = source.unused("_one_at_a_time")
    lines = " and ".join(map(str, sorted(source.line_of(site.statement) for site in sites)))
    edits: Edits = {site.statement: partial(_locked, lock) for site in sites}
    words, on_top = f"one thread at a time at {source.name}:{lines}", f"{lock} = {source.name_for('threading')}.RLock()"
    return source.patched(words, ONE_AT_A_TIME, edits, imports=["threading"], on_top=on_top)


def _outermost(sites: Sequence[Site]) -> Site:
    """In a function, but not outside a `while` loop."""
    in_functions = [site for site in sites if site.function] or sites[:1]
    return next(filter(_is_in_while, in_functions), in_functions[-1])


def _is_in_while(site: Site) -> bool:
    return any(isinstance(each, cst.While) for each in (site.statement, *site.loops))


def _can_lock(statement: Statement) -> bool:
    return not (isinstance(statement, cst.While | cst.FunctionDef) or matchers.findall(statement, _PAUSES))


def _with_locked_body(lock: str, body: cst.IndentedBlock) -> cst.IndentedBlock:
    docstring = preamble(body.body)
    rest = body.body[len(docstring) :]
    return body.with_changes(body=[*docstring, _locked(lock, *rest)]) if rest else body  # type: ignore[arg-type]


def _locked(lock: str, first: Statement, *rest: Statement) -> cst.With:
    block = cst.IndentedBlock([first.with_changes(leading_lines=()), *rest])
    return cst.With([cst.WithItem(cst.Name(lock))], block, leading_lines=first.leading_lines)
