"""What an investigation found: the cures to paste, the runs behind them, and what did not help."""

from collections.abc import Iterator
from itertools import islice

from segdbg.model.causes import CERTAIN, Cause
from segdbg.model.investigation import Cure, Experiment, Investigation
from segdbg.model.report import Report
from segdbg.render import places
from segdbg.render.fitted_names import telling_name
from segdbg.render.full_sections import command_line
from segdbg.render.lines import WIDTH, Line, Span, clean, columns, counted, wrap, wrap_advice
from segdbg.render.markdown_escaping import fenced, prose
from segdbg.render.verdict import ROOM, labelled

_LABELS = {"hides": "Hides it", "unconfirmed": "Unproven", "no-help": "No help", "fails": "Fails"}
_GUARD_VERDICTS = {"misuse": "a misuse under", "no-misuse": "no misuse under"}
NOT_REPRODUCED = "Not reproduced"
_BRIEF_LINES = 8
# Where one of these is certain, its advice is the remedy.
_REMEDIED = {
    cause.id
    for cause in (
        Cause.SENT_BY_PROCESS,
        Cause.OUT_OF_MEMORY,
        Cause.TRUNCATED_POINTER,
        Cause.TRUNCATED_MAPPING,
        Cause.MISSING_GIL,
        Cause.RESOURCE_LIMIT,
    )
}


def crash_in_a_line(report: Report) -> str:
    culprit, what = report.culprit, (report.signal and report.signal.name) or "A crash"
    if culprit and (culprit.function or culprit.module):
        what += (
            f" in {telling_name(culprit.function, 40) if culprit.function else places.shown_name(culprit.module or '')}"
        )
    package = culprit and places.package_and_version(culprit.package, culprit.version)
    return f"{what} ({package})" if package else what


def investigation_lines(investigation: Investigation) -> list[Line]:
    """A command is never broken or cut, so that it can be pasted."""
    lines = [[Span(text, "bold red")] for text in wrap(_title(investigation), WIDTH)] + [[]]
    for index, cure in enumerate(investigation.cures):
        lines += labelled("Or" if index else "Cure", wrap(_evidence(cure), ROOM))
        lines += labelled("", [clean(cure.command)], "bold green")
    for label, text in _rows(investigation):
        lines += labelled(label, wrap(text, ROOM))
    return lines


def brief_lines(report: Report) -> list[Line]:
    """For the end of a report's short view: its cures, or how to look for some."""
    if investigation := report.investigation:
        found = [_evidence(cure) for cure in investigation.cures] or [
            f"none {'proven' if investigation.refused else 'found'}"
        ]
        texts = wrap(f"{'; '.join(found)}. The commands and experiments are shown with --all", ROOM, _BRIEF_LINES)
        return [[], *labelled("Cure", texts)]
    return invitation_lines(report)


def invitation_lines(report: Report) -> list[Line]:
    """The job's command is left out where it could not be pasted as it is shown."""
    command = investigate_command(report)
    if not command:
        return []
    texts = [command] if columns(command) <= ROOM else wrap_advice(f"`{command[:1000]}`", ROOM)
    if len(texts) > _BRIEF_LINES or clean(command) != command or "`" in command:
        texts = ["segdbg investigate -- COMMAND"]
    return [[], *labelled("Find a cure", texts)]


def investigate_command(report: Report) -> str | None:
    """None where the remedy is known already, or where there is no crash or no command to repeat."""
    process = report.process
    argv = process.job_argv or ([] if process.is_child else process.argv)
    has_remedy = any(finding.id in _REMEDIED and finding.level is CERTAIN for finding in report.findings)
    if report.kind != "crash" or report.investigation or report.memory_error or has_remedy or not argv:
        return None
    return f"segdbg investigate -- {command_line(argv)}"


def investigation_markdown(investigation: Investigation, most_bytes: int) -> Iterator[str]:
    """Whole blocks, for as long as they fit."""
    for block in _markdown_blocks(investigation):
        most_bytes -= len(block.encode()) + 2
        if most_bytes > 0:
            yield block


def _markdown_blocks(investigation: Investigation) -> Iterator[str]:
    yield "### Investigation"
    yield prose(_title(investigation))
    for index, cure in enumerate(investigation.cures):
        yield f"**{'Or' if index else 'Cure'}:** {prose(_evidence(cure))}"
        yield fenced([clean(cure.command)])
    yield "\n".join(
        f"- {f'**{label}:** ' * bool(label)}{prose(text, 1000)}" for label, text in islice(_rows(investigation), 20)
    )


def _title(investigation: Investigation) -> str:
    unchanged = next((each for each in investigation.experiments if each.kind == "unchanged"), None)
    if not investigation.crash or not unchanged:
        return NOT_REPRODUCED
    return f"{investigation.crash}: {unchanged.outcomes.crashed} of {counted(unchanged.runs, 'run')}"


def _evidence(cure: Cure) -> str:
    return f"{cure.change}: 0 of {cure.runs} runs crash" + (f". {cure.note}" if cure.note else "")


def _rows(investigation: Investigation) -> Iterator[tuple[str, str]]:
    by_verdict: dict[str | None, list[Experiment]] = {}
    for experiment in investigation.experiments:
        by_verdict.setdefault(experiment.verdict, []).append(experiment)
    if planned := by_verdict.get("planned"):
        yield from (("" if index else "Would try", each.change) for index, each in enumerate(planned))
    elif investigation.crash and not investigation.cures:
        result = "Unknown: the job could not do all of its work" if investigation.refused else "No cure found"
        yield "Cure", f"{result}, in {counted(investigation.runs, 'run')}"
    if investigation.refused:
        yield "Refused", investigation.refused
    for verdict, label in _LABELS.items():
        experiments = by_verdict.get(verdict, [])
        if verdict == "no-help" and experiments:
            yield label, ", ".join(dict.fromkeys(part for each in experiments for part in each.change.split(", ")))
        else:
            yield from (("" if index else label, _with_reason(each)) for index, each in enumerate(experiments))
    guarded = [each for each in investigation.experiments if each.verdict in _GUARD_VERDICTS]
    if guarded:
        yield "Memory", ", ".join(f"{_GUARD_VERDICTS[each.verdict or '']} {each.change}" for each in guarded)
    if written := investigation.files_written:
        yield "Your files", f"were not changed. The job would have written {written}"
    yield from (("" if index else "Note", note) for index, note in enumerate(investigation.notes))


def _with_reason(experiment: Experiment) -> str:
    too_few = f"{counted(experiment.outcomes.ended_well, 'good run')} could be luck"
    return f"{experiment.change}: {(experiment.note or too_few)[: 2 * ROOM]}"
