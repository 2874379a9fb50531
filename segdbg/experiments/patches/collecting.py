"""Patches with which only the main thread collects garbage, for objects that no other thread may free."""

from collections.abc import Iterator
from functools import partial

import libcst as cst
from libcst import matchers

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import COLLECT_IN_MAIN
from segdbg.experiments.patches.project import Project, Site
from segdbg.experiments.patches.source import Edits, Statement, assignment, last_name, preceded, replaced_by
from segdbg.frames.stacks import main_thread

_DISABLE = "{gc}.disable()  # or any thread may collect garbage, and free what belongs to the main one"
_IN_TK = """
def {name}():
    {gc}.collect()
    {owner}.after(1000, {name})
{name}()
"""
_IN_QT = """
{name} = QTimer(interval=1000, timeout={gc}.collect)
{name}.start()
"""
_QT = ("PySide6", "PySide2", "PyQt6", "PyQt5")


def in_the_main_thread(project: Project) -> Iterator[Change]:
    """The automatic collections are switched off only where the main thread comes by again and again."""
    crash = project.reports[0]
    sites = [] if crash.crashed_thread is main_thread(crash) else project.sites(main_thread(crash))
    for site in sites:
        source, gc = site.source, site.source.name_for("gc")
        if found := _in_event_loop(site, gc) or (_comes_by_often(site) and (source.code(f"{gc}.collect()"), {})):
            words = f"collecting garbage only in the main thread, and only at {_place(site)}"
            yield _before(site, *found, words, _DISABLE.format(gc=gc))
    for site in sites[:1]:
        code = site.source.code(
            f"{site.source.name_for('gc')}.collect()  # in the main thread, before another one does"
        )
        yield _before(site, code, {}, f"collecting garbage in the main thread, before {_place(site)}")


def _comes_by_often(site: Site) -> bool:
    """In `for thread in threads: thread.join()` it waits for the whole job, and nothing would be collected."""
    joins = any(last_name(call) == "join" and not call.args for call in site.source.all_of(cst.Call, site.statement))
    return len(site.loops) > joins


def _in_event_loop(site: Site, gc: str) -> tuple[list[Statement], Edits] | None:
    """The code that sets a timer, and the edits that this needs."""
    source = site.source
    binding = next((each for each in _QT if each in source.text), None)
    for call in source.all_of(cst.Call, site.statement) if isinstance(site.statement, cst.SimpleStatementLine) else ():
        is_in_qt = bool(binding) and last_name(call) in ("exec", "exec_")
        if not (isinstance(call.func, cst.Attribute) and (is_in_qt or last_name(call) == "mainloop")):
            continue
        code, owner, name = [], call.func.value, source.text_of(call.func.value)
        edits: Edits = {}
        if matchers.findall(owner, matchers.Call()):  # `App().mainloop()` must make its window once, and first
            name = source.unused("app")
            code, edits = [assignment(name, owner)], {owner: replaced_by(name)}
        if is_in_qt:
            timer = f"from {binding}.QtCore import QTimer{_IN_QT.format(name=source.unused('_collector'), gc=gc)}"
        else:
            timer = _IN_TK.format(name=source.unused("_collect"), owner=name, gc=gc)
        return [*code, *source.code(timer)], edits
    return None


def _place(site: Site) -> str:
    return f"{site.source.name}:{site.source.line_of(site.statement)}"


def _before(site: Site, code: list[Statement], edits: Edits, words: str, on_top: str = "") -> Change:
    edits = {**edits, site.statement: partial(preceded, new=code)}
    return site.source.patched(words, COLLECT_IN_MAIN, edits, imports=["gc"], on_top=on_top)
