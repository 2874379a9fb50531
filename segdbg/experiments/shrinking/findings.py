"""What is learned about the job while it is shrunk, and how that becomes the result."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from segdbg.experiments.changes import PythonCommand
from segdbg.experiments.lab import Lab
from segdbg.experiments.running import file_behind
from segdbg.experiments.shrinking import moving, telling, trees
from segdbg.experiments.shrinking.draft import Draft, constants
from segdbg.experiments.shrinking.result import Shrunk, Story, result
from segdbg.experiments.shrinking.stand_in import StandIn
from segdbg.experiments.shrinking.starting import Start
from segdbg.model.report import Report

_READS_INPUT = re.compile(r"stdin|\binput\(|fileinput|open\(0\b")
_NOT_REPLACED = "No value was replaced. It was only seen to crash on real files and servers, where that could do harm."


class Findings:
    def __init__(self, lab: Lab, python: PythonCommand, crash: Report, stand_in: StandIn, start: Start) -> None:
        self._lab, self._python, self._crash, self._stand_in, self._start = lab, python, crash, stand_in, start
        self.secrets: list[str] = []
        self.files: set[str] = set()
        """The user's data files."""
        self.rows: list[str] = []
        """The single rows that were enough for the crash. Their table may be gone by the end."""
        self.made_up: tuple[Draft, Draft] | None = None
        """The draft before and after its values were made up."""
        self.has_given_up = False

    def shrunk(self, draft: Draft, ending: tuple[str, str], folder: str, *, is_printed: bool) -> Shrunk:
        start, job = self._start, self._lab.job
        self.secrets += telling.secrets_in(draft)
        opened = [path for (path,) in start.recorded.notes.of("opened") if moving.is_users_data(path, job.folder)]
        special: list[str] = []
        before, after = self.made_up or (draft, None)
        if has_made_up := after is draft and not self.has_given_up:
            visits = [each.variables for each in start.visits if each.variables] if start.replayed else []
            special = telling.special(before, draft, telling.row_with(visits, opened, job.folder))
            special[:0] = [row for row in self.rows if not any(row in each for each in special)]
        paths = [module.path for module in start.modules.values()] or [self._python.target]
        story = Story(
            crash=self._stand_in.last_crash or self._crash,
            sources=[Path(path).read_text(errors="replace") for path in paths if os.path.isfile(path)],
            data_bytes=sum(os.path.getsize(path) for path in {*opened, *self.files} if os.path.isfile(path)),
            runs=self._lab.budget.runs,
            secrets=self.secrets,
            has_made_up=has_made_up,
            special=special,
            rows=[*self._more_to_say(draft), ending],
        )
        files = draft.written(None).files
        is_at_hand = all(os.path.join(job.folder, name) in self._stand_in.places for name in files)
        writes_none = len(files) == sum(draft.data[number].is_file for number in draft.numbers)
        are_copies = is_at_hand and writes_none and files.keys() == {*telling.sealed_files(draft)}
        shrunk = result(draft, story, None if is_printed and files and are_copies else folder)
        return shrunk._replace(inputs=[*paths, *opened, *self._stand_in.places])

    def _more_to_say(self, draft: Draft) -> Iterator[tuple[str, str]]:
        if self._start.replayed:
            point, visit = self._start.replayed
            what = f"{point.function}()" if point.is_entry else f"line {point.line} of {os.path.basename(point.file)}"
            yield "Replays", what + (f", as it ran the last of {visit.number:,} times" if visit.number > 1 else "")
        if provocation := self._lab.provocation:
            yield "Rare", f"It has only been tried when {provocation.words}. By itself it may seldom crash."
        elif self._stand_in.tries > 1:
            yield "Rare", "The job crashes only in some runs, and so may this."
        if not draft.is_alone:
            yield "Needs", f"It may need your modules and files, so run it in {os.path.dirname(self._stand_in.home)}."
        if self.made_up and draft.variables is None:
            yield "Needs", "Your environment variables. It did not crash with only a few of them."
        if file_behind(0) and _READS_INPUT.search(trees.text_of(draft.tree)):
            yield "Needs", "The file that you gave it as its input."
        if options := self._python.interpreter[1:]:
            yield "Options", f"Python was run with {shlex.join(options)}."
        if not self._stand_in.is_cut_off and (draft.data or constants(draft.tree)):
            yield "Note", _NOT_REPLACED
