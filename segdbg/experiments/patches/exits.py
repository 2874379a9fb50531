"""Patches that let threads finish before Python exits."""

from collections.abc import Iterator
from functools import partial

import libcst as cst
from libcst import matchers

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import WAIT_AT_EXIT
from segdbg.experiments.patches.project import Project
from segdbg.experiments.patches.source import Edits, Source, Statement, last_name

_MOST_TRIED = 3
_TRUE = matchers.Name("True")
_MAKES_A_DAEMON = (
    matchers.Arg(_TRUE, keyword=matchers.Name("daemon"))
    | matchers.Assign([matchers.AssignTarget(matchers.Attribute(attr=matchers.Name("daemon")))], _TRUE)
    | matchers.Call(matchers.Attribute(attr=matchers.Name("setDaemon")), [matchers.Arg(_TRUE)])
)
_STARTS = matchers.SimpleStatementLine([matchers.Expr(matchers.Call(matchers.Attribute(attr=matchers.Name("start"))))])
_STOPPING = (("quit", "wait"), ("stop", "join"), ("stop",), ("join",), ("close",))
"""The methods by which libraries end a thread that `start` began. Qt's come first."""
_UNTIL_IDLE = '''
@atexit.register
def {}():
    """Python must not exit while other threads are at work."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.1)
        if time.process_time() - used < 0.002:
            break
'''
_UNTIL_ENDED = '''
@atexit.register
def {}():
    """Python must not exit while other threads are at work."""
    for _ in range(200):
        if len(os.listdir("/proc/self/task")) == 1:
            break
        time.sleep(0.01)
'''


def waiting_for_threads(project: Project) -> Iterator[Change]:
    for source in project.sources:
        yield from _without_daemons(source)
    for source in project.sources:
        yield from _stopping_at_exit(source)
    if (script := project.script) and project.reports[0].threads[1:]:
        name = script.unused("_wait_for_threads")
        words = "waiting at exit until other threads"
        imports = ["atexit", "time"]
        yield script.patched(f"{words} are idle", WAIT_AT_EXIT, {}, imports=imports, on_top=_UNTIL_IDLE.format(name))
        yield script.patched(
            f"{words} end", WAIT_AT_EXIT, {}, imports=[*imports, "os"], on_top=_UNTIL_ENDED.format(name)
        )


def skipping_the_exit(project: Project) -> Iterator[Change]:
    """It is no cure, but shows whether the exit matters."""
    if (script := project.script) and script.module.body:
        edits: Edits = {script.module.body[-1]: lambda last: [last, *script.code("os._exit(0)")]}
        yield script.patched("os._exit(0) at the script's end", "os._exit", edits, imports=["os"])


def _without_daemons(source: Source) -> Iterator[Change]:
    """Python waits for any other thread. An endless loop must then end with the main thread."""
    places = matchers.findall(source.module, _MAKES_A_DAEMON)
    flags = [next(each for each in source.all_of(cst.Name, place) if each.value == "True") for place in places]
    targets = {
        last_name(each.value) for each in source.all_of(cst.Arg) if each.keyword and each.keyword.value == "target"
    }
    loops = [
        loop.test
        for function in source.all_of(cst.FunctionDef)
        if function.name.value in {*targets, "run"}
        for loop in source.all_of(cst.While, function)
        if matchers.matches(loop.test, _TRUE | matchers.Integer("1")) and not source.all_of(cst.Break, loop)
    ]
    for chosen in [flags, *([flag] for flag in flags[:_MOST_TRIED] if flags[1:])] if flags else ():
        edits: Edits = {
            **dict.fromkeys(chosen, lambda _: cst.Name("False")),
            **dict.fromkeys(loops, lambda _: cst.parse_expression("threading.main_thread().is_alive()")),
        }
        lines = " and ".join(str(source.line_of(flag)) for flag in chosen)
        words = f"waiting for the daemon thread of {source.name}:{lines}"
        yield source.patched(words, WAIT_AT_EXIT, edits, imports=["threading"] if loops else [])


def _stopping_at_exit(source: Source) -> Iterator[Change]:
    """For an object of a library's that runs a thread."""
    made_by = {source.text_of(each.targets[0].target): last_name(each.value) for each in source.all_of(cst.Assign)}
    starts = [cst.ensure_type(each, cst.SimpleStatementLine) for each in matchers.findall(source.module, _STARTS)]
    for statement in starts[:_MOST_TRIED]:
        owner = source.text_of(statement.body[0]).rpartition(".start(")[0]
        if owner in made_by and made_by[owner] not in ("Thread", "Process", "Timer"):
            for methods in _STOPPING:
                # The handlers run in the opposite order.
                code = source.code("\n".join(f"atexit.register({owner}.{each})" for each in reversed(methods)))
                words = f"{' and '.join(f'{owner}.{each}()' for each in methods)} at exit"
                yield source.patched(words, WAIT_AT_EXIT, {statement: partial(_followed, code)}, imports=["atexit"])


def _followed(code: list[Statement], statement: Statement) -> list[Statement]:
    return [statement, *code]
