"""Patches that let threads finish before Python exits."""

from collections.abc import Iterator
from functools import partial

import libcst as cst
from libcst import matchers

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import WAIT_AT_EXIT
from segdbg.experiments.patches.project import Project
from segdbg.experiments.patches.source import Edits, Source, Statement, last_name, replaced_by

_MOST_TRIED = 3
_TRUE = matchers.Name("True")
_MAKES_A_DAEMON = (
    matchers.Arg(_TRUE, keyword=matchers.Name("daemon"))
    | matchers.Assign([matchers.AssignTarget(matchers.Attribute(attr=matchers.Name("daemon")))], _TRUE)
    | matchers.Call(matchers.Attribute(attr=matchers.Name("setDaemon")), [matchers.Arg(_TRUE)])
)
_TARGET = matchers.Arg(keyword=matchers.Name("target"))
_ALWAYS = _TRUE | matchers.Integer("1")
_ENDS_A_LOOP = matchers.Break() | matchers.Return()
_STARTS = matchers.SimpleStatementLine([matchers.Expr(matchers.Call(matchers.Attribute(attr=matchers.Name("start"))))])
_STOPPING = (("quit", "wait"), ("stop", "join"), ("stop",), ("join",), ("close",))
"""The methods by which libraries end a thread that `start` began. Qt's come first."""
_UNTIL_IDLE = '''
@{atexit}.register
def {name}():
    """Python must not exit while other threads are at work."""
    for _ in range(100):
        used = {time}.process_time()
        {time}.sleep(0.1)
        if {time}.process_time() - used < 0.002:
            break
'''
_UNTIL_ENDED = '''
@{atexit}.register
def {name}():
    """Python must not exit while other threads are at work."""
    for _ in range(200):
        if len({os}.listdir("/proc/self/task")) == 1:
            break
        {time}.sleep(0.01)
'''


def waiting_for_threads(project: Project) -> Iterator[Change]:
    for source in project.sources:
        yield from _without_daemons(source)
    for source in project.sources:
        yield from _stopping_at_exit(source)
    if (script := project.script) and project.reports[0].threads[1:]:
        for until, code in (("are idle", _UNTIL_IDLE), ("end", _UNTIL_ENDED)):
            modules = {each: script.name_for(each) for each in ("atexit", "os", "time") if f"{{{each}}}" in code}
            on_top = code.format(name=script.unused("_wait_for_threads"), **modules)
            words = f"waiting at exit until other threads {until}"
            yield script.patched(words, WAIT_AT_EXIT, {}, imports=list(modules), on_top=on_top)


def skipping_the_exit(project: Project) -> Iterator[Change]:
    """It is no cure, but shows whether the exit matters."""
    if (script := project.script) and script.module.body:
        edits: Edits = {script.module.body[-1]: partial(_followed, script.code(f"{script.name_for('os')}._exit(0)"))}
        yield script.patched("os._exit(0) at the script's end", "os._exit", edits, imports=["os"])


def _without_daemons(source: Source) -> Iterator[Change]:
    """Python waits for any other thread. An endless loop must then end with the main thread."""
    places = list(matchers.findall(source.module, _MAKES_A_DAEMON))
    for chosen in [places, *([each] for each in places[:_MOST_TRIED] if places[1:])] if places else ():
        flags = [next(each for each in source.all_of(cst.Name, place) if each.value == "True") for place in chosen]
        loops = [loop for place in chosen for work in _work_of(source, place) for loop in _endless_loops(source, work)]
        while_alive = f"{source.name_for('threading')}.main_thread().is_alive()"
        edits: Edits = {
            **dict.fromkeys(flags, replaced_by("False")),
            **{loop.test: replaced_by(while_alive) for loop in loops},
        }
        lines = " and ".join(str(source.line_of(flag)) for flag in flags)
        words = f"waiting for the daemon thread of {source.name}:{lines}"
        yield source.patched(words, WAIT_AT_EXIT, edits, imports=["threading"] if loops else [])


def _work_of(source: Source, place: cst.CSTNode) -> list[cst.FunctionDef]:
    """What the thread runs that is made a daemon there. Another thread's loop must not be ended early."""
    if isinstance(place, cst.Arg):
        calls = list(filter(None, [source.nearest(cst.Call, place)]))
    else:  # `thread.daemon = True`, or setDaemon
        thread = source.all_of(cst.Attribute, place)[0].value
        assigned = (each for each in source.all_of(cst.Assign) if each.targets[0].target.deep_equals(thread))
        earlier = [each.value for each in assigned if source.line_of(each) <= source.line_of(place)]
        calls = [each for each in earlier[-1:] if isinstance(each, cst.Call)]
    targets = {last_name(arg.value) for call in calls for arg in call.args if matchers.matches(arg, _TARGET)}
    if targets:
        return [each for each in source.all_of(cst.FunctionDef) if each.name.value in targets]
    made = {last_name(call) for call in calls}
    subclasses = [each for each in source.all_of(cst.ClassDef) if each.name.value in made]
    subclasses = subclasses or list(filter(None, [source.nearest(cst.ClassDef, place)]))
    return [each for kind in subclasses for each in source.all_of(cst.FunctionDef, kind) if each.name.value == "run"]


def _endless_loops(source: Source, function: cst.FunctionDef) -> list[cst.While]:
    loops = (loop for loop in source.all_of(cst.While, function) if matchers.matches(loop.test, _ALWAYS))
    return [loop for loop in loops if not matchers.findall(loop, _ENDS_A_LOOP)]


def _stopping_at_exit(source: Source) -> Iterator[Change]:
    """For an object of a library's that runs a thread."""
    made_by = {source.text_of(each.targets[0].target): last_name(each.value) for each in source.all_of(cst.Assign)}
    starts = [cst.ensure_type(each, cst.SimpleStatementLine) for each in matchers.findall(source.module, _STARTS)]
    for statement in starts[:_MOST_TRIED]:
        owner = source.text_of(statement.body[0]).rpartition(".start(")[0]
        is_a_name = all(map(str.isidentifier, owner.split(".")))  # it goes into reports, where a key must not
        if is_a_name and owner in made_by and made_by[owner] not in ("Thread", "Process", "Timer"):
            for methods in _STOPPING:
                # The handlers run in the opposite order.
                register = f"{source.name_for('atexit')}.register"
                code = source.code("\n".join(f"{register}({owner}.{each})" for each in reversed(methods)))
                words = f"{' and '.join(f'{owner}.{each}()' for each in methods)} at exit"
                yield source.patched(words, WAIT_AT_EXIT, {statement: partial(_followed, code)}, imports=["atexit"])


def _followed(code: list[Statement], statement: Statement) -> list[Statement]:
    return [statement, *code]
