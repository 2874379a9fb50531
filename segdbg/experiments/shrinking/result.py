"""A draft as the file to post, and what is to be said about it."""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from segdbg.experiments.shrinking import telling, trees
from segdbg.experiments.shrinking.draft import Draft
from segdbg.experiments.shrinking.stand_in import lines_with
from segdbg.model.facts import Private
from segdbg.model.report import Report
from segdbg.render.investigation_lines import crash_in_a_line
from segdbg.render.lines import counted, cut_middle
from segdbg.share.python_source import imports
from segdbg.share.redact.fields import Role
from segdbg.share.redact.redaction import Redactor
from segdbg.share.script import MAX_SCRIPT_BYTES, Script
from segdbg.share.script_header import find_pins, with_header

_MOST_LISTED = 60
_LONGEST_VALUE = 70
_LABEL = 12


class Shrunk(NamedTuple):
    text: str | None
    notes: list[str]
    files: dict[str, bytes] = {}
    """For the folder beside it."""
    inputs: Sequence[str] = ()
    """The job's modules and data."""
    is_as_it_was: bool = False


class Story(NamedTuple):
    """How a draft came about."""

    crash: Report
    """Of the draft, if it has been run."""
    sources: Sequence[str]
    """The text of each of the user's modules."""
    data_bytes: int
    runs: int
    secrets: Sequence[str]
    has_made_up: bool
    """Whether each value that is left was seen to be needed."""
    special: Sequence[str]
    rows: Sequence[tuple[str, str]]
    """More to say, each with its label."""


def result(draft: Draft, story: Story, folder: str | None) -> Shrunk:
    """`folder` is an expression for where its other files will be. With None they are there already."""
    crash, written = story.crash, draft.written(folder)
    lines = written.text.split("\n")
    for number in lines_with(draft.tree, trees.CRASHES):
        if '"""' not in lines[at := number - 1 + written.added_lines]:
            lines[at] += f"  # {crash_in_a_line(crash)}"
    text = "\n".join(line for line in lines if line != "pass")  # left by each file that goes beside the script
    redactor = redactor_of(crash, story.secrets, [*story.sources, text])
    hidden = redactor.text(text, Role.CODE)
    files = {name: _redacted(content, redactor) for name, content in written.files.items()} if folder else {}
    was_redacted = hidden != text or any(files[name] != written.files[name] for name in files)

    rows = [("Special", cut_middle(redactor.text(each), 3 * _LONGEST_VALUE)) for each in story.special]
    rows += _what_is_left(draft, story, redactor.text)
    if was_redacted:
        rows.append(("Redacted", "Secrets or names that it held. It has not been run without them."))
    if draft.arguments:
        rows.append(("Arguments", shlex.join(draft.arguments)))
    if draft.variables:
        rows.append(("Variables", shlex.join(f"{name}={value}" for name, value in draft.variables.items())))
    rows += story.rows
    labels = {label for label, _ in rows}
    summary = f"From {_original(story)} to {counted(_size(text), 'line')}, in {story.runs} runs."
    if "Yours" in labels:
        summary += " It still holds values of yours."
    elif draft.is_alone and labels.isdisjoint(("Variables", "Needs")):
        summary += " No value of yours is left in it."
    notes = [summary, ""]
    for index, (label, words) in enumerate(rows):
        notes.append(f"  {'' if index and rows[index - 1][0] == label else label:{_LABEL}}{redactor.text(words)}")
    notes += ["", "The names in the code are still yours, so read it before you post it."]
    pins = find_pins(crash, Script(Path(os.devnull), text, imports(text), False))
    return Shrunk(
        with_header(hidden, pins, crash.process.python_version) if pins.requirements else hidden, notes, files
    )


def redactor_of(crash: Report, secrets: Sequence[str], sources: Sequence[str]) -> Redactor:
    private = crash.private or Private()
    return Redactor(replace(crash, private=replace(private, secrets=[*private.secrets, *secrets])), "\n".join(sources))


def _what_is_left(draft: Draft, story: Story, redacted: Callable[[str], str]) -> list[tuple[str, str]]:
    rows = []
    if values := telling.theirs(draft):
        shown = [cut_middle(redacted(telling.shown_value(each)), _LONGEST_VALUE) for each in values[:_MOST_LISTED]]
        more = f" and {len(values) - _MOST_LISTED:,} more" if values[_MOST_LISTED:] else ""
        why = "Had to stay" if story.has_made_up else "Not replaced"
        rows.append(("Yours", f"{why}: {', '.join(shown)}{more}"))
    if files := telling.sealed_files(draft):
        rows.append(("Yours", f"Whole files: {', '.join(files)}"))
    return rows


def _redacted(content: bytes, redactor: Redactor) -> bytes:
    if b"\0" in content or len(content) > MAX_SCRIPT_BYTES:
        return content
    return redactor.text(content.decode("utf-8", "surrogateescape")).encode("utf-8", "surrogateescape")


def _original(story: Story) -> str:
    modules = sum(map(bool, map(_size, story.sources)))
    parts = [counted(modules, "module")] if modules > 1 else []
    parts.append(counted(sum(map(_size, story.sources)), "line"))
    size = story.data_bytes
    parts += [f"{size / 1e6:.0f} MB of data" if size >= 1e6 else f"{size / 1e3:.0f} kB of data"] if size >= 1e3 else []
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _size(text: str) -> int:
    return sum(bool(line.strip()) for line in text.splitlines())
