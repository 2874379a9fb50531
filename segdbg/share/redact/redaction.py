"""Make a report fit to post: one pure step over every string in it."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from segdbg.analysis.later_advice import without_investigate
from segdbg.model.facts import Frame, NativeCall, PastStack, Task, Thread
from segdbg.model.investigation import Investigation
from segdbg.model.report import Report
from segdbg.share.python_source import free_text, trees
from segdbg.share.redact.colours import find_through_colours, uncoloured
from segdbg.share.redact.fields import Role, map_fields
from segdbg.share.redact.identity import HOST, Identity
from segdbg.share.redact.native_secrets import members, secret_literals
from segdbg.share.redact.own_words import OwnSentences, is_own_word
from segdbg.share.redact.random_text import evidence_words, find_random
from segdbg.share.redact.secret_names import is_password_name, is_secret_name, looks_random, says_nothing
from segdbg.share.redact.secret_shapes import find_shapes
from segdbg.share.redact.secret_values import UNMISTAKABLE, find_values, secret_arguments, spellings
from segdbg.share.redact.spans import SECRET, Found
from segdbg.share.redact.urls import hosts_only
from segdbg.share.redact.valid_code import find_in_code, find_in_reprs, fitted_to_code

S = TypeVar("S", Thread, PastStack, Task)

_MOST_LEARNED = 200
"""Each secret value that is found in the report costs a search of all of it, so their number is bounded."""
_WORD = re.compile(r"[A-Za-z][a-z]{0,11}")
_STRING_LITERAL = re.compile(r"""b?['"](.+?)(?:['"]|\.\.\.|…){1,2}""", re.DOTALL)
_QUOTED = re.compile(r"'([^']*)'")


def redact(report: Report) -> Report:
    return Redactor(report).report()


class Redactor:
    """Hides what is private to one report, in that report and in the script that goes with it."""

    def __init__(self, report: Report, script: str = "") -> None:
        self.hidden: Counter[str] = Counter()
        """How many times each kind of thing was hidden, in distinct strings."""
        # As one text, the output shows a key or a value that runs over several lines.
        self._output = "\n".join(report.output_tail)
        findings, investigation = list(map(without_investigate, report.findings)), _with_hosts_only(report)
        self._report = replace(report, private=None, output_tail=[], findings=findings, investigation=investigation)
        self._script = script
        self._evidence = evidence_words(report)
        self._shapes: dict[tuple[str, Role], list[Found]] = {}
        map_fields(self._report, self._note_shapes)
        self._note_shapes(self._output, Role.JOB)
        self._note_shapes(script, Role.CODE)
        self._identity = Identity(report, {text for text, _ in self._shapes})
        job_texts = [text for text, role in self._shapes if role is not Role.SENTENCE]
        self._sentences = OwnSentences([*job_texts, *map(" ".join, (report.process.argv, report.process.job_argv))])
        noted = report.private.secrets if report.private else []
        values = [*noted, *list(dict.fromkeys(self._learned()))[:_MOST_LEARNED]]
        self._values = sorted({spelling for value in values for spelling in spellings(value)})
        self._done: dict[tuple[str, Role], str] = {}

    def report(self) -> Report:
        output = self.text(self._output).split("\n") if self._output else []
        return replace(map_fields(self._without_named_values(), self.text), output_tail=output)

    def text(self, text: str, role: Role = Role.JOB) -> str:
        if (text, role) not in self._done:
            self._done[text, role] = self._hide(text, role)
        return self._done[text, role]

    def _note_shapes(self, text: str, role: Role) -> str:
        if (text, role) not in self._shapes:
            is_code = role is Role.CODE
            self._shapes[text, role] = list(find_in_code(text)) if is_code else find_through_colours(text, _in_text)
        return text

    def _known(self, text: str) -> list[Found]:
        return [*find_values(text, self._values), *self._identity.find(text)]

    def _random(self, text: str, role: Role) -> Iterator[Found]:
        """In what the other rules leave. In code, only strings and comments can hold a secret."""
        if role is Role.NAME:
            return
        rest = list(text)
        for item in _merged(self._shapes[text, role]):
            rest[item.start : item.end] = " " * (item.end - item.start)
        for start, end in free_text(text) if role is Role.CODE else [(0, len(text))]:
            found = find_through_colours("".join(rest[start:end]), partial(find_random, evidence=self._evidence))
            yield from (item._replace(start=item.start + start, end=item.end + start) for item in found)

    def _hide(self, text: str, role: Role) -> str:
        """Everything is looked for in the original, so that hiding one thing cannot cut another in two."""
        known = self._known(text)
        if uncoloured(text) != text:
            known += find_through_colours(text, self._known)
        if role is Role.SENTENCE:
            known = [item for item in known if not self._sentences.wrote(text, item)]
        elif role is Role.NAME:
            known = [item for item in known if not is_own_word(text[item.start : item.end])]
        self._note_shapes(text, role)
        found = _merged([*self._shapes[text, role], *known, *self._random(text, role)])
        if found and role is Role.CODE and (text == self._script or trees(text)):
            found = list(fitted_to_code(text, found))
        pieces, position = [], 0
        for item in _merged(found):
            pieces += [text[position : item.start], item.replacement]
            position = item.end
            if text[item.start : item.end] != item.replacement:
                self.hidden[item.kind] += 1
        return "".join(pieces) + text[position:]

    def _learned(self) -> Iterator[str]:
        """A value that is named as a secret in one place is hidden in the others too."""
        report = self._report
        for argv in (report.process.argv, report.process.job_argv):
            yield from (argv[index][start:] for index, start in secret_arguments(argv).items())
        yield from _secret_items(report.environment.variables).values()
        guesses = [
            literal[1]
            for frame in report.all_frames
            for value in _secret_items(frame.variables).values()
            if (literal := _STRING_LITERAL.fullmatch(value))
        ]
        guesses += [
            literal[1]
            for frame in report.all_frames
            if frame.kind == "native"
            for value in frame.variables.values()
            for start, end in _secret_members(value)
            for literal in _QUOTED.finditer(value, start, end)
        ]
        for text, shapes in sorted((text, shapes) for (text, _), shapes in self._shapes.items() if shapes):
            for found in shapes:
                value = uncoloured(text[found.start : found.end])
                if found.sure or looks_random(value):
                    guesses.append(value)
        # `token = "transformer"` must not take that word out of the stack.
        yield from (value for value in guesses if len(value) >= UNMISTAKABLE - 1 and not _WORD.fullmatch(value))

    def _without_named_values(self) -> Report:
        """Secrets whose name and value are separate strings in the report."""
        report = self._report
        self.hidden.update(["host name"] * (report.process.host not in (None, HOST)))
        argv, job_argv = map(self._without_secret_arguments, (report.process.argv, report.process.job_argv))
        if error := report.memory_error:
            error = replace(error, **{name: self._without_secret_locals(stack) for name, stack in error.stacks.items()})
        return replace(
            report,
            process=replace(report.process, argv=argv, job_argv=job_argv, host=report.process.host and HOST),
            environment=replace(report.environment, variables=self._without_secrets(report.environment.variables)),
            threads=[self._without_secret_locals(thread) for thread in report.threads],
            tasks=[self._without_secret_locals(task) for task in report.tasks],
            memory_error=error,
            call=report.call and self._without_secret_keywords(report.call),
            investigation=report.investigation and self._without_secrets_in_cures(report.investigation, job_argv),
        )

    def _without_secrets_in_cures(self, investigation: Investigation, hidden: list[str]) -> Investigation:
        """A cure quotes the job's arguments. A short secret among them is known only by the word before it."""
        argv, cures = self._report.process.job_argv, investigation.cures
        for index in secret_arguments(argv):
            for start in (max(index - 1, 0), *([index] if argv[index].startswith("-") else [])):
                old, new = (shlex.join(words[start : index + 1]) for words in (argv, hidden))
                cures = [replace(cure, command=cure.command.replace(old, new)) for cure in cures]
        return replace(investigation, cures=cures)

    def _without_secret_arguments(self, argv: list[str]) -> list[str]:
        starts = secret_arguments(argv)
        self.hidden.update(["secret arguments"] * len(starts))
        return [word[: starts[index]] + SECRET if index in starts else word for index, word in enumerate(argv)]

    def _without_secret_keywords(self, call: NativeCall) -> NativeCall:
        """A password's length is part of the secret."""
        arguments = [
            replace(each, value=each.value and SECRET, length=None)
            if each.name and (_is_secret_item(each.name, each.value) if each.value else is_secret_name(each.name))
            else each
            for each in call.arguments
        ]
        return replace(call, arguments=arguments)

    def _without_secret_locals(self, stack: S) -> S:
        return replace(stack, frames=[self._without_secrets_in_frame(frame) for frame in stack.frames])

    def _without_secrets_in_frame(self, frame: Frame) -> Frame:
        def hidden(values: dict[str, str] | None) -> dict[str, str] | None:
            if values and frame.kind == "native":
                values = {name: self._without_spans(value, _secret_members(value)) for name, value in values.items()}
            return values and self._without_secrets(values)

        if frame.source and frame.kind == "native":
            frame = replace(frame, source=self._without_spans(frame.source, secret_literals(frame.source)))
        return replace(frame, arguments=hidden(frame.arguments), locals=hidden(frame.locals))

    def _without_spans(self, text: str, spans: Iterable[tuple[int, int]]) -> str:
        for item in reversed(_merged(Found(start, end, "secret values") for start, end in spans)):
            text = text[: item.start] + SECRET + text[item.end :]
            self.hidden[item.kind] += 1
        return text

    def _without_secrets(self, values: dict[str, str]) -> dict[str, str]:
        secrets = _secret_items(values)
        self.hidden.update(["secret values"] * len(secrets))
        return values | dict.fromkeys(secrets, SECRET)


def _with_hosts_only(report: Report) -> Investigation | None:
    """Its notes quote installers, and any part of a private index's URL may be its token. A patch is private code."""
    if not (found := report.investigation):
        return None
    experiments = [replace(each, note=each.note and hosts_only(each.note)) for each in found.experiments]
    cures = [replace(each, patch=None) for each in found.cures]
    return replace(found, experiments=experiments, cures=cures, notes=[hosts_only(note) for note in found.notes])


def _in_text(text: str) -> list[Found]:
    return [*find_shapes(text), *find_in_reprs(text)]


def _secret_members(value: str) -> list[tuple[int, int]]:
    return [(start, end) for name, start, end in members(value) if _is_secret_item(name, value[start:end])]


def _secret_items(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if _is_secret_item(name, value)}


def _is_secret_item(name: str, value: str) -> bool:
    if says_nothing(value) or not is_secret_name(name, bare_key=True):
        return False
    if is_secret_name(name):
        return is_password_name(name) or not re.fullmatch(r"-?\d{1,6}", value)
    return looks_random(value.removeprefix("b").strip("'\""))


def _merged(found: Iterable[Found]) -> list[Found]:
    merged: list[Found] = []
    for item in sorted(found, key=lambda item: (item.start, -item.end)):
        if not merged or item.start >= merged[-1].end:
            merged.append(item)
        elif item.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=item.end, replacement=SECRET)
    return merged
