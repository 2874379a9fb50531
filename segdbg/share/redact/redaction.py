"""Make a report fit to post: one pure step over every string in it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from segdbg.model.facts import Frame
from segdbg.model.report import Report
from segdbg.model.strings import map_strings, strings_in
from segdbg.share.redact.identity import HOST, Identity
from segdbg.share.redact.secret_names import is_password_name, is_secret_name, looks_random, says_nothing
from segdbg.share.redact.secret_shapes import find_shapes
from segdbg.share.redact.secret_values import UNMISTAKABLE, find_values, secret_arguments, spellings
from segdbg.share.redact.spans import SECRET, Found

_MOST_LEARNED = 200
"""Each secret value that is found in the report costs a search of all of it, so their number is bounded."""
# Addresses and the report's own keywords are never hidden, even for someone whose password is `python`.
_STRUCTURE = re.compile(
    r"0x[0-9a-f]{1,16}|native|python|gap|crash|hang|snapshot|killed|held|waiting|released|certain|likely|possible"
)
_WORD = re.compile(r"[A-Za-z][a-z]{0,11}")
_STRING_LITERAL = re.compile(r"""b?['"](.+?)(?:['"]|\.\.\.|…){1,2}""", re.DOTALL)


def redact(report: Report) -> Report:
    return Redactor(report).report()


class Redactor:
    """Hides what is private to one report, in that report and in the script that goes with it."""

    def __init__(self, report: Report, script: str = "") -> None:
        self.hidden: Counter[str] = Counter()
        """How many times each kind of thing was hidden, in distinct strings."""
        # As one text, the output shows a key or a value that runs over several lines.
        self._output = "\n".join(report.output_tail)
        self._report = replace(report, private=None, output_tail=[])
        sources = {script, *(frame.source for frame in _frames(report))}
        texts = {*strings_in(self._report), self._output, script}
        self._shapes = {text: list(find_shapes(text, is_code=text in sources)) for text in texts}
        self._identity = Identity(report, texts)
        noted = report.private.secrets if report.private else []
        values = [*noted, *list(dict.fromkeys(self._learned()))[:_MOST_LEARNED]]
        self._values = sorted({spelling for value in values for spelling in spellings(value)})
        self._done: dict[str, str] = {}

    def report(self) -> Report:
        output = self.text(self._output).split("\n") if self._output else []
        return replace(map_strings(self._without_named_values(), self.text), output_tail=output)

    def text(self, text: str) -> str:
        if text not in self._done:
            self._done[text] = text if _STRUCTURE.fullmatch(text) else self._hide(text)
        return self._done[text]

    def _hide(self, text: str) -> str:
        """Everything is looked for in the original, so that hiding one thing cannot cut another in two."""
        shapes = self._shapes[text] if text in self._shapes else find_shapes(text)
        found = [*shapes, *find_values(text, self._values), *self._identity.find(text)]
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
        argv = report.process.argv
        yield from (argv[index][start:] for index, start in secret_arguments(argv).items())
        yield from _secret_items(report.environment.variables).values()
        guesses = [
            literal[1]
            for frame in _frames(report)
            for value in _secret_items(frame.locals or {}).values()
            if (literal := _STRING_LITERAL.fullmatch(value))
        ]
        for text in sorted(text for text, shapes in self._shapes.items() if shapes):
            for found in self._shapes[text]:
                value = text[found.start : found.end]
                if found.sure or looks_random(value):
                    guesses.append(value)
        # `token = "transformer"` must not take that word out of the stack.
        yield from (value for value in guesses if len(value) >= UNMISTAKABLE - 1 and not _WORD.fullmatch(value))

    def _without_named_values(self) -> Report:
        """Secrets whose name and value are separate strings in the report."""
        report = self._report
        starts = secret_arguments(report.process.argv)
        argv = list(report.process.argv)
        for index, start in starts.items():
            argv[index] = argv[index][:start] + SECRET
        self.hidden.update(
            ["secret arguments"] * len(starts) + ["host name"] * (report.process.host not in (None, HOST))
        )
        threads = [
            replace(thread, frames=[self._without_secret_locals(frame) for frame in thread.frames])
            for thread in report.threads
        ]
        return replace(
            report,
            process=replace(report.process, argv=argv, host=report.process.host and HOST),
            environment=replace(report.environment, variables=self._without_secrets(report.environment.variables)),
            threads=threads,
        )

    def _without_secret_locals(self, frame: Frame) -> Frame:
        return replace(frame, locals=self._without_secrets(frame.locals)) if frame.locals else frame

    def _without_secrets(self, values: dict[str, str]) -> dict[str, str]:
        secrets = _secret_items(values)
        self.hidden.update(["secret values"] * len(secrets))
        return values | dict.fromkeys(secrets, SECRET)


def _frames(report: Report) -> Iterator[Frame]:
    return (frame for thread in report.threads for frame in thread.frames)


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
