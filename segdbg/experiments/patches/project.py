"""The user's files that a crash went through, and the statements that its threads were at."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import libcst as cst

from segdbg import debug_log
from segdbg.experiments.changes import Change, python_command
from segdbg.experiments.patches.source import Source, Statement, preamble
from segdbg.frames.origins import Origin, python_origin
from segdbg.linux.job_files import is_under
from segdbg.model.facts import PastStack, Thread
from segdbg.model.report import Report

_LARGEST_FILE = 300_000


class Site(NamedTuple):
    source: Source
    statement: Statement

    @property
    def function(self) -> cst.FunctionDef | None:
        """One that is written on a single line is its own statement."""
        statement = self.statement
        return statement if isinstance(statement, cst.FunctionDef) else self.source.nearest(cst.FunctionDef, statement)

    @property
    def loops(self) -> list[cst.For | cst.While]:
        """Those around it in the same function, innermost first."""
        outwards = (self.statement, *self.source.around(self.statement))
        inside = list(takewhile(lambda each: not isinstance(each, cst.FunctionDef), outwards))
        return [each for each in inside[1:] if isinstance(each, cst.For | cst.While)]


class Project:
    """`reports` are of the unchanged job, the most telling first. `notes` gets why a file could not be patched."""

    def __init__(self, folder: str, reports: Sequence[Report], notes: list[str], *, is_in_place: bool = False) -> None:
        self._is_in_place = is_in_place
        self._folder, self.reports, self._notes = os.path.realpath(folder), reports, notes
        self._sources: dict[str, Source | None] = {}

    def patches(self, maker: Callable[["Project"], Iterable[Change]]) -> Iterator[Change]:
        """A maker that trips over unusual code must not end the search."""
        try:
            yield from maker(self)
        except Exception as error:
            debug_log.note_failure("making a patch")
            self._notes.append(f"A patch was left out, because of a bug in segdbg ({type(error).__name__}).")

    @property
    def script(self) -> Source | None:
        """The file that the crashed process was started with."""
        process = self.reports[0].process
        pythons = [python_command(argv) for argv in (process.argv, process.job_argv) if argv]
        names = [each.target for each in pythons if each and each.how == "script"]
        modules = [each.target.replace(".", "/") for each in pythons if each and each.how == "-m"]
        names += [module + end for module in modules for end in (".py", "/__main__.py")]
        paths = (os.path.join(self._folder, name) for name in names)
        return next(filter(None, (self._source(path) for path in paths if os.path.isfile(path))), None)

    @property
    def sources(self) -> list[Source]:
        """Those on any stack, and the script."""
        on_stacks = [site.source for report in self.reports for each in report.stacks for site in self.sites(each)]
        return list(dict.fromkeys(filter(None, [*on_stacks, self.script])))

    def sites(self, stack: Thread | PastStack | None) -> list[Site]:
        """Innermost first. A lambda is left out, since the statement that it is written in is not running."""
        found = []
        for frame in stack.frames if stack else ():
            is_own = (
                frame.kind == "python" and python_origin(frame.file) is Origin.USER and frame.function != "<lambda>"
            )
            path = os.path.join(self.reports[0].process.cwd or self._folder, frame.file or "")
            source = self._source(path) if is_own and os.path.isfile(path) else None
            if source and (statement := source.statement_at(frame.line or 0)):
                if not isinstance(statement, cst.FunctionDef):
                    found.append(Site(source, statement))
                elif statement.name.value == frame.function:  # and not the code that defines it
                    found.append(Site(source, _first_in(statement)))
        return list(dict.fromkeys(found))

    def _source(self, path: str) -> Source | None:
        path = os.path.realpath(path)
        if path not in self._sources:
            self._sources[path] = None
            if python_origin(path) is Origin.USER and not _is_console_script(path) and (why := self._read(path)):
                self._notes.append(f"No patch to {os.path.basename(path)} was tried: {why}.")
        return self._sources[path]

    def _read(self, path: str) -> str | None:
        """Returns why it could not."""
        if self._is_in_place:
            return "with --in-place, the job runs your real file"
        if not is_under(path, self._folder):
            return "it is not under the working folder, so run segdbg from a folder above it"
        try:
            if os.path.getsize(path) > _LARGEST_FILE:
                return f"it has over {_LARGEST_FILE // 1000} kB"
            self._sources[path] = Source(path, os.path.relpath(path, self._folder), Path(path).read_bytes())
        except OSError as error:
            return error.strerror
        except UnicodeError:
            return "it is not saved as UTF-8"
        except (cst.ParserSyntaxError, SyntaxError, RecursionError):
            return "segdbg cannot parse it"
        return None


def _first_in(function: cst.FunctionDef) -> Statement:
    """Where a frame is at the line of its `def`, it is about to run this."""
    body = function.body.body if isinstance(function.body, cst.IndentedBlock) else ()
    return next((each for each in body[len(preamble(body)) :] if isinstance(each, Statement)), function)


def _is_console_script(path: str) -> bool:
    """`.venv/bin/pytest` may be under the working folder, but an installer wrote it."""
    folder = Path(path).parent
    return folder.name == "bin" and any(folder.parent.glob("lib/python*/site-packages"))
