"""Patches that leave a pool, or a library, with one thread."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import libcst as cst

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import ONE_THREAD, ONE_WORKER
from segdbg.experiments.patches.project import Project
from segdbg.experiments.patches.source import Source, last_name

_MOST_TRIED = 4
_POOLS = {"ThreadPoolExecutor": "max_workers", "ThreadPool": "processes"}
# Arguments that say how many threads a library may use, and the value for the fewest.
_FEWEST = {
    r"\w+_NUM_THREADS": '"1"',
    r"(num_?|n_?|max_)?threads?|thread_count|n_jobs|(n_|max_)?workers": "1",
    r"num_workers": "0",
    r"use_threads|parallel|multithread(ed|ing)?": "False",
}


def one_worker(project: Project) -> Iterator[Change]:
    """In each pool of threads."""
    calls = [(source, call) for source in project.sources for call in source.all_of(cst.Call)]
    for source, call in [each for each in calls if _size_of_pool(*each)][:_MOST_TRIED]:
        keyword = _size_of_pool(source, call)
        size = next((each for each in call.args if not each.star and _keyword(each) in ("", keyword)), None)
        if size is None:
            one = cst.ensure_type(cst.parse_expression(f"f({keyword}=1)"), cst.Call).args[0]
            yield _patched(source, call, ONE_WORKER, call, call.with_changes(args=[*call.args, one]))
        elif source.text_of(size.value) != "1":
            yield _patched(source, call, ONE_WORKER, size.value, cst.Integer("1"))


def one_thread(project: Project) -> Iterator[Change]:
    """Wherever the job tells a library how many threads to use."""
    found = [
        (source, argument, fewest)
        for source in project.sources
        for argument in source.all_of(cst.Arg)
        for names, fewest in _FEWEST.items()
        if re.fullmatch(names, _keyword(argument)) and source.text_of(argument.value) != fewest
    ]
    in_libraries = (
        (source, call, argument, fewest)
        for source, argument, fewest in found
        if (call := source.nearest(cst.Call, argument)) and not (_size_of_pool(source, call) or _is_own(source, call))
    )
    for source, call, argument, fewest in islice(in_libraries, _MOST_TRIED):
        yield _patched(source, call, f"{_keyword(argument)}={fewest}", argument.value, cst.parse_expression(fewest))


def _is_own(source: Source, call: cst.Call) -> bool:
    """Whether the argument may reach the user's own code, which may do less work with fewer threads."""
    called = call.args[0].value if last_name(call) == "partial" else call.func
    names = {last_name(called), source.text_of(called).partition(".")[0]}
    own = {each.name.value for each in source.all_of(cst.FunctionDef)}
    own |= {each.name.value for each in source.all_of(cst.ClassDef)}
    for alias in source.all_of(cst.ImportAlias):
        origin = source.nearest(cst.ImportFrom, alias)
        module = source.text_of(origin.module if origin and origin.module else alias.name).partition(".")[0]
        beside = Path(source.path).with_name(module)
        if (origin and origin.relative) or beside.with_suffix(".py").is_file() or (beside / "__init__.py").is_file():
            own.add((alias.evaluated_alias or alias.evaluated_name).partition(".")[0])
    return not names.isdisjoint(own)


def _size_of_pool(source: Source, call: cst.Call) -> str | None:
    """The name of the argument, if the call makes a pool of threads."""
    is_dummy = last_name(call) == "Pool" and "multiprocessing.dummy" in source.text
    return _POOLS.get("ThreadPool" if is_dummy else last_name(call))


def _keyword(argument: cst.Arg) -> str:
    return argument.keyword.value if argument.keyword else ""


def _patched(source: Source, call: cst.Call, what: str, old: cst.CSTNode, new: cst.CSTNode) -> Change:
    words = f"{what} in {last_name(call)}, at {source.name}:{source.line_of(call)}"
    return source.patched(words, ONE_WORKER if what == ONE_WORKER else ONE_THREAD, {old: lambda _: new})
