"""Patches with which only the main thread collects garbage, for objects that no other thread may free."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import COLLECT_IN_MAIN
from segdbg.experiments.patches.project import Project, Site
from segdbg.experiments.patches.source import Edits, last_name, preceded
from segdbg.frames.stacks import main_thread

_DISABLE = "gc.disable()  # or any thread may collect garbage, and free what belongs to the main one"
_IN_TK = """
def {name}():
    gc.collect()
    {owner}.after(1000, {name})
{name}()
"""
_IN_QT = """
{name} = QTimer(interval=1000, timeout=gc.collect)
{name}.start()
"""
_QT = ("PySide6", "PySide2", "PyQt6", "PyQt5")


def in_the_main_thread(project: Project) -> Iterator[Change]:
    """The automatic collections are switched off only where the main thread comes by again and again."""
    crash = project.reports[0]
    sites = [] if crash.crashed_thread is main_thread(crash) else project.sites(main_thread(crash))
    for site in sites:
        if code := _in_event_loop(site) or (site.loop and "gc.collect()"):
            yield _before(site, code, "collecting garbage only in the main thread", _DISABLE)
    for site in sites[:1]:
        where = f"{site.source.name}:{site.source.line_of(site.statement)}"
        code = "gc.collect()  # in the main thread, before another one does"
        yield _before(site, code, f"collecting garbage in the main thread, before {where}")


def _in_event_loop(site: Site) -> str | None:
    source, name = site.source, site.source.unused("_collector")
    for call in source.all_of(cst.Call, site.statement) if isinstance(site.statement, cst.SimpleStatementLine) else ():
        binding = next((each for each in _QT if each in source.text), None)
        if last_name(call) == "mainloop" and isinstance(call.func, cst.Attribute):
            return _IN_TK.format(name=source.unused("_collect"), owner=source.text_of(call.func.value))
        if last_name(call) in ("exec", "exec_") and binding:
            return f"from {binding}.QtCore import QTimer{_IN_QT.format(name=name)}"
    return None


def _before(site: Site, code: str, words: str, on_top: str = "") -> Change:
    edits: Edits = {site.statement: partial(preceded, new=site.source.code(code))}
    return site.source.patched(words, COLLECT_IN_MAIN, edits, imports=["gc"], on_top=on_top)
