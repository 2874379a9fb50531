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
from segdbg.experiments.shrinking.result import Shrunk, Story, redactor_of, result
from segdbg.experiments.shrinking.stand_in import StandIn
from segdbg.experiments.shrinking.starting import Start
from segdbg.model.report import Report
from segdbg.share.redact.private_values import secrets_of
from segdbg.share.redact.redaction import Redactor
from segdbg.share.redact.secret_values import secret_arguments

_READS_INPUT = re.compile(r"stdin|\binput\(|fileinput|open\(0\b")
_NOT_REPLACED = "No value was replaced. It was only seen to crash on real files and servers, where that could do harm."


class Findings:
    def __init__(self, lab: Lab, python: PythonCommand, crash: Report, stand_in: StandIn, start: Start) -> None:
        self._lab, self._python, self._crash, self._stand_in, self._start = lab, python, crash, stand_in, start
        arguments = [lab.job.command[index][at:] for index, at in secret_arguments(lab.job.command).items()]
        self.secrets = [*secrets_of(lab.job.variables), *arguments]
        """They are noted while they have their names, which the script may lose."""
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
        opened = self._opened()
        special: list[str] = []
        before, after = self.made_up or (draft, None)
        if has_made_up := after is draft and not self.has_given_up:
            visits = [each.variables for each in start.visits if each.variables] if start.replayed else []
            special = telling.special(before, draft, telling.row_with(visits, opened, job.folder))
            special[:0] = [row for row in self.rows if not any(row in each for each in special)]
        paths = self._module_paths()
        story = Story(
            crash=self._stand_in.last_crash or self._crash,
            sources=self._sources(),
            data_bytes=sum(os.path.getsize(path) for path in {*opened, *self.files} if os.path.isfile(path)),
            runs=self._lab.budget.runs,
            secrets=self._all_secrets(),
            has_made_up=has_made_up,
            special=special,
            rows=[*self._more_to_say(draft), ending],
        )
        shrunk = result(draft, story, None if is_printed and self._only_reads_originals(draft) else folder)
        return shrunk._replace(inputs=[*paths, *opened, *self._stand_in.places])

    def redactor(self, draft: Draft) -> Redactor:
        return redactor_of(self._crash, self._all_secrets(), [*self._sources(), draft.written(None).text])

    def _opened(self) -> list[str]:
        """By the whole job, and so also before a replay starts."""
        paths = (path for (path,) in self._start.recorded.notes.of("opened"))
        return [path for path in paths if moving.is_users_data(path, self._lab.job.folder)]

    def _all_secrets(self) -> list[str]:
        return [*self.secrets, *telling.secrets_in_files({*self._opened(), *self.files})]

    def _module_paths(self) -> list[str]:
        return [module.path for module in self._start.modules.values()] or [self._python.target]

    def _sources(self) -> list[str]:
        return [Path(path).read_text("utf-8-sig", "replace") for path in self._module_paths() if os.path.isfile(path)]

    def _only_reads_originals(self, draft: Draft) -> bool:
        """Then it runs safely in the user's folder, and needs no copies of its files."""
        files = draft.written(None).files
        are_at_hand = all(os.path.join(self._lab.job.folder, name) in self._stand_in.places for name in files)
        writes = draft.may_change_files or len(files) != sum(draft.data[number].is_file for number in draft.numbers)
        return bool(files) and are_at_hand and not writes and files.keys() == {*telling.sealed_files(draft)}

    def _more_to_say(self, draft: Draft) -> Iterator[tuple[str, str]]:
        if self._start.replayed:
            point, visit = self._start.replayed
            yield (
                "Replays",
                point.words + (f", as it ran the last of {visit.number:,} times" if visit.number > 1 else ""),
            )
        if provocation := self._lab.provocation:
            yield "Rare", f"It has only been tried when {provocation.words}. By itself it may seldom crash."
        elif self._stand_in.tries > 1:
            yield "Rare", "The job crashes only in some runs, and so may this."
        if not draft.is_alone:
            folder = os.path.dirname(self._stand_in.home)
            yield "Needs", f"It may need your modules and files, and may change them. Run it in a copy of {folder}."
        if self.made_up and draft.variables is None:
            yield "Needs", "Your environment variables. It did not crash with only a few of them."
        if file_behind(0) and _READS_INPUT.search(trees.text_of(draft.tree)):
            yield "Needs", "The file that you gave it as its input."
        if options := self._python.interpreter[1:]:
            yield "Options", f"Python was run with {shlex.join(options)}."
        if not self._stand_in.is_cut_off and (draft.data or constants(draft.tree)):
            yield "Note", _NOT_REPLACED
