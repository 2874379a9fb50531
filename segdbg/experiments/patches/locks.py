"""Patches that make threads take turns."""

from collections.abc import Iterator, Sequence
from functools import partial

import libcst as cst
from libcst import matchers

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import ONE_AT_A_TIME, REENTRANT_LOCK
from segdbg.experiments.patches.project import Project, Site
from segdbg.experiments.patches.source import Edits, Source, Statement, preamble
from segdbg.frames.idle_threads import is_idle
from segdbg.frames.stacks import main_thread
from segdbg.model.facts import Thread
from segdbg.model.report import Report

_MOST_SITES = 6
_PAUSES = matchers.Yield() | matchers.Await() | matchers.Asynchronous()
_DECORATOR = '''
{lock} = threading.RLock()


@contextlib.contextmanager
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
    outer = list(dict.fromkeys(next((s for s in reversed(sites) if s.function), sites[0]) for sites in stacks))
    ways = [_around_functions(source, inner), _around_statements(source, inner)]
    if any(isinstance(site.loop, cst.While) for site in inner):
        ways.reverse()  # a worker's loop would hold the lock for good
    yield from filter(None, [*ways, _around_functions(source, outer[:_MOST_SITES])])


def reentrant(project: Project) -> Iterator[Change]:
    """For a thread that waits for a Lock which it holds itself."""
    threads = project.reports[0].threads
    if any(each.wait and each.wait.lock == "Lock" and each.wait.owner in (each.tid, None) for each in threads):
        for source in project.sources:
            for call in source.all_of(cst.Call):
                if isinstance(call.func, cst.Attribute) and source.text_of(call) == "threading.Lock()":
                    words = f"an RLock at {source.name}:{source.line_of(call)}"
                    yield source.patched(words, REENTRANT_LOCK, {call.func.attr: lambda _: cst.Name("RLock")})


def _at_work(report: Report) -> list[Thread]:
    """The one that crashed comes first. The main thread may be only handing the work out."""
    place, main = report.python_location, main_thread(report)
    in_libraries = {frame.module for each in report.threads if each.crashed for frame in each.frames if frame.module}
    in_libraries = set(filter(report.package_at, in_libraries)) - {report.interpreter and report.interpreter.module}
    busy = [
        each
        for each in report.threads
        if not is_idle(each) and (each is not main or any(frame.module in in_libraries for frame in each.frames[:3]))
    ]
    return [
        each for each in report.threads if each.crashed or (place and each.tid == place.tid and each in busy)
    ] + busy


def _around_functions(source: Source, sites: Sequence[Site]) -> Change | None:
    functions = list(dict.fromkeys(site.function for site in sites if site.function))
    if not functions or any(matchers.findall(function, _PAUSES) for function in functions):
        return None
    lock, decorator = source.unused("_lock"), source.unused("one_at_a_time")
    words = f"one thread at a time in {' and '.join(function.name.value for function in functions)}"
    # Variables are freed after a `with` block has ended, and their destructors may enter the library.
    if not any(source.all_of(cst.Assign, each) or not isinstance(each.body, cst.IndentedBlock) for each in functions):
        lock = source.unused("_one_at_a_time")
        edits: Edits = {function.body: partial(_with_locked_body, lock) for function in functions}
        on_top, imports = f"{lock} = threading.RLock()", ["threading"]
    else:
        marked = cst.Decorator(cst.parse_expression(f"{decorator}()"))
        edits = {each: lambda node: node.with_changes(decorators=[*node.decorators, marked]) for each in functions}
        on_top, imports = _DECORATOR.format(lock=lock, decorator=decorator), ["contextlib", "threading"]
    edits = {**edits, **{site.statement: partial(_locked, lock) for site in sites if not site.function}}
    return source.patched(words, ONE_AT_A_TIME, edits, imports=imports, on_top=on_top)


def _around_statements(source: Source, sites: Sequence[Site]) -> Change | None:
    if any(matchers.findall(site.statement, _PAUSES) for site in sites):
        return None
    lock = source.unused("_one_at_a_time")
    lines = " and ".join(map(str, sorted(source.line_of(site.statement) for site in sites)))
    edits: Edits = {site.statement: partial(_locked, lock) for site in sites}
    words = f"one thread at a time at {source.name}:{lines}"
    return source.patched(words, ONE_AT_A_TIME, edits, imports=["threading"], on_top=f"{lock} = threading.RLock()")


def _with_locked_body(lock: str, body: cst.IndentedBlock) -> cst.IndentedBlock:
    docstring = preamble(body.body)
    return body.with_changes(body=[*docstring, _locked(lock, *body.body[len(docstring) :])])  # type: ignore[arg-type]


def _locked(lock: str, first: Statement, *rest: Statement) -> cst.With:
    block = cst.IndentedBlock([first.with_changes(leading_lines=()), *rest])
    return cst.With([cst.WithItem(cst.Name(lock))], block, leading_lines=first.leading_lines)
