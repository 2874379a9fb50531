"""The patches that make a cure by import order or by start method last."""

from collections.abc import Iterator
from functools import partial

import libcst as cst
from libcst import matchers

from segdbg.experiments.changes import Change
from segdbg.experiments.patches.project import Project
from segdbg.experiments.patches.source import Edits, Source, last_name, preceded

_START_METHODS = ("fork", "spawn", "forkserver")
_IS_MAIN = matchers.Comparison(matchers.Name("__name__"))


def in_the_script(project: Project, cure: Change) -> Iterator[Change]:
    if cure.kind == "import-order" and (script := project.script):
        first = f"import {cure.name}  # first, or the job crashes"
        yield script.patched(f"{cure.words}, in {script.name}", "import order", {}, first=first)
    elif cure.kind == "start-method":
        for source in project.sources:
            yield from _with_start_method(source, cure, is_script=source is project.script)


def _with_start_method(source: Source, cure: Change, *, is_script: bool) -> Iterator[Change]:
    words = f"the {cure.value} start method, in {source.name}"
    calls = [each for each in source.all_of(cst.Call) if last_name(each) in ("get_context", "set_start_method")]
    strings = [each.args[0].value for each in calls if each.args]
    named = [each for each in strings if isinstance(each, cst.SimpleString) and each.raw_value in _START_METHODS]
    guards = [each for each in source.module.body if isinstance(each, cst.If) and matchers.matches(each.test, _IS_MAIN)]
    if named:
        edits: Edits = dict.fromkeys(named, lambda old: cst.SimpleString(f"{old.quote}{cure.value}{old.quote}"))
        yield source.patched(words, "start method", edits)
    elif is_script and guards and isinstance(block := guards[-1].body, cst.IndentedBlock):
        code = source.code(f'{source.name_for("multiprocessing")}.set_start_method("{cure.value}")')
        edits = {block.body[0]: partial(preceded, new=code)}
        yield source.patched(words, "start method", edits, imports=["multiprocessing"])
