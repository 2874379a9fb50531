"""What a crash under the guard may have touched that the guard could not see, and what to run next."""

import re
from collections.abc import Iterator

from segdbg.analysis import wording
from segdbg.frames.libraries import ALLOCATORS, base_name, belongs_to
from segdbg.frames.stacks import native_frames
from segdbg.model.facts import Facts, Gap

# Packages that have an allocator linked in, and the setting that makes them use malloc.
_OWN_ALLOCATORS = {"pyarrow": "ARROW_DEFAULT_MEMORY_POOL=system", "polars": None, "duckdb": None}
_ALLOCATOR_PREFIXES = ("mi_", "_mi_", "je_", "_rjem_", "tc_")
_DEV_MODE = re.compile(r" -X ?dev\b")


def unseen_by_guard(facts: Facts) -> Gap | None:
    if facts.guard is None or facts.signal is None or facts.memory_error:
        return None
    allocators, variables = dict.fromkeys(_own_allocators(facts)), facts.environment.variables
    unseen = [f"the allocator in {name}" for name in allocators]
    setting = next(filter(None, map(_OWN_ALLOCATORS.get, allocators)), "")
    if setting.partition("=")[0] in variables:
        setting = ""
    misses_python = facts.guard == "native" and not variables.get("PYTHONMALLOC", "").startswith("malloc")
    if misses_python:
        unseen.append("Python's own objects and buffers")
    elif facts.interpreter and facts.interpreter.free_threaded:
        unseen.append("a free-threaded Python's objects")
    unseen.append("the stack, static data, or a package's own cache or allocator")
    if misses_python or setting:
        remedy = f"`{f'{setting} ' if setting else ''}segdbg run --guard-all -- {wording.job_command(facts)}`"
        # Each of these makes Python put its own allocator back.
        obstacles = sorted(variables.keys() & {"PYTHONMALLOC", "PYTHONDEVMODE"})
        obstacles += ["-X dev"] if _DEV_MODE.search(" ".join(facts.process.argv)) else []
        if misses_python and obstacles:
            remedy = f"Leave out {' and '.join(obstacles)}, and run {remedy}"
    else:
        remedy = f"valgrind also finds unset values: `PYTHONMALLOC=malloc valgrind -q {wording.job_command(facts)}`"
    return Gap(what="the guard saw no misuse", why="it cannot see " + ", ".join(unseen), remedy=remedy)


def _own_allocators(facts: Facts) -> Iterator[str]:
    yield from (base_name(module.path) for module in facts.modules if belongs_to(module.path, ALLOCATORS))
    for frame in native_frames(facts.crashed_thread):
        package = facts.package_at(frame.module)
        if package in _OWN_ALLOCATORS or (frame.function or "").startswith(_ALLOCATOR_PREFIXES):
            yield package or base_name(frame.module)
