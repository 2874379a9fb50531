"""What an investigation found: the cures to paste, the runs behind them, and what did not help."""

import shlex
from collections.abc import Iterable, Iterator
from itertools import islice

from segdbg.frames.commands import is_worker
from segdbg.frames.stacks import current_call, own_frames
from segdbg.model.causes import CERTAIN, Cause
from segdbg.model.investigation import APPLY_PATCH, Cure, Experiment, Investigation
from segdbg.model.report import Culprit, Report
from segdbg.render import places
from segdbg.render.fitted_names import telling_name
from segdbg.render.full_sections import command_line
from segdbg.render.lines import WIDTH, Line, Span, clean, columns, counted, cut_end, fit, wrap, wrap_advice
from segdbg.render.markdown_escaping import fenced, prose
from segdbg.render.verdict import ROOM, advice_lines, cause_lines, labelled

_LABELS = {"hides": "Hides it", "unconfirmed": "Unproven", "no-help": "No help", "fails": "Fails"}
_IN_VAIN = ("no-help", "fails")
_HANG = "A hang"
_PATCH_LINES = 24
_GAP = " …"
_PATCH_STYLES = {"+": "green", "-": "red"}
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
    if report.kind == "hang":
        culprit, what = _where_it_waits(report), _HANG
    if culprit and (culprit.function or culprit.module):
        name = telling_name(culprit.function, 40) if culprit.function else places.shown_name(culprit.module or "")
        what += f" in {name}"
    package = culprit and places.package_and_version(culprit.package, culprit.version)
    return f"{what} ({package})" if package else what


def _where_it_waits(report: Report) -> Culprit | None:
    """In a package's native code, or else in a Python function."""
    place = report.python_location
    for frame in own_frames(current_call(report.located_thread, report), report):
        if (module := report.module_at(frame.module)) and module.installer in ("pip", "conda") and frame.function:
            return Culprit(function=frame.function, package=module.package, version=module.version)
    return Culprit(function=place.function) if place else None


def result_lines(report: Report | None, investigation: Investigation) -> list[Line]:
    """What `investigate` prints. The answer comes first, and what did not help gets one line."""
    lines = _title_lines(investigation)
    if report:
        lines += map(fit, cause_lines(report))
    if investigation.cures or not (report and report.has_answer):
        lines += _cure_lines(investigation, _PATCH_LINES)
    if report:
        lines += map(fit, advice_lines(report))
    return lines + _row_lines(investigation, everything=False)


def investigation_lines(investigation: Investigation) -> list[Line]:
    """All of it, to follow a report's verdict."""
    return _title_lines(investigation) + _cure_lines(investigation, None) + _row_lines(investigation, everything=True)


def _title_lines(investigation: Investigation) -> list[Line]:
    return [[Span(text, "bold red")] for text in wrap(_title(investigation), WIDTH)] + [[]]


def _cure_lines(investigation: Investigation, most_of_a_patch: int | None) -> list[Line]:
    """A command is never broken or cut, so that it can be pasted."""
    lines: list[Line] = []
    for index, cure in enumerate(investigation.cures):
        lines += labelled("Or" if index else "Cure", wrap(_evidence(cure, investigation), ROOM))
        if cure.patch and (most_of_a_patch is None or not index):
            is_saved = cure.command != APPLY_PATCH
            lines += [[], *_patch_lines(cure.patch, most_of_a_patch if is_saved else None), []]
        if cure.patch and not cure.command.startswith(APPLY_PATCH) and cure.patch_file:
            lines += labelled("", [clean(f"{APPLY_PATCH} < {shlex.quote(cure.patch_file)}")], "bold green")
        else:
            lines += labelled("", [clean(cure.command)], "bold green")
    if investigation.crash and not investigation.cures and not _with_verdict(investigation, "planned"):
        lines += labelled("Cure", wrap(_no_cure(investigation), ROOM))
    return lines


def _no_cure(investigation: Investigation) -> str:
    result = "Unknown: the job could not do all of its work" if investigation.refused else "No cure found"
    return f"{result}, in {counted(investigation.runs, 'run')}"


def _patch_lines(patch: str, limit: int | None) -> list[Line]:
    texts = [clean(text.rstrip("\r").expandtabs(4)) for text in patch.split("\n")[:-1]]
    if limit:
        texts = [cut_end(text, 3 * ROOM) for text in _changes_in(texts[2:])]
        texts = texts[:limit] + ([_GAP] if texts[limit:] else [])
    return [line for text in texts for line in labelled("", [text], _PATCH_STYLES.get(text[:1], "dim"))]


def _changes_in(hunks: list[str]) -> list[str]:
    """The lines that change, each with the line that tells where: the one above, or the one below a decorator."""
    body = [text for text in hunks if text.strip("+- ") and not text.startswith("\\")]
    kept = []
    for above, text, below in zip([" ", *body], body, [*body[1:], " "], strict=False):
        is_decorated = above[0] == "+" and above[1:].lstrip().startswith("@")
        tells_where = below[0] in "+-" and not below[1:].lstrip().startswith("@")
        kept.append(text if text[0] in "+-" or (text[0] == " " and (is_decorated or tells_where)) else _GAP)
    return [text for text, above in zip(kept, [_GAP, *kept], strict=False) if text != _GAP or above != _GAP]


def _row_lines(investigation: Investigation, *, everything: bool) -> list[Line]:
    rows = _rows(investigation, everything=everything)
    return [line for label, text in rows for line in labelled(label, wrap(text, ROOM))]


def brief_lines(report: Report) -> list[Line]:
    """For the end of a report's short view: its cures."""
    investigation = report.investigation
    if not investigation or (report.has_answer and not investigation.cures):
        return []
    found = [_evidence(cure, investigation) for cure in investigation.cures] or [
        f"none {'proven' if investigation.refused else 'found'}"
    ]
    texts = wrap(f"{'; '.join(found)}. The commands and experiments are shown with --all", ROOM, _BRIEF_LINES)
    return [[], *labelled("Cure", texts)]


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
    ranks = report.environment.variables
    # A trial is one command on one host.
    if is_worker(argv) or ranks.get("LOCAL_WORLD_SIZE") not in (None, ranks.get("WORLD_SIZE")):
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
        yield f"**{'Or' if index else 'Cure'}:** {prose(_evidence(cure, investigation))}"
        yield fenced([clean(cure.command)])
    rows = islice(_rows(investigation, everything=True), 20)
    if investigation.crash and not investigation.cures:
        yield f"**Cure:** {_no_cure(investigation)}"
    yield "\n".join(f"- {f'**{label}:** ' * bool(label)}{prose(text, 1000)}" for label, text in rows)


def _title(investigation: Investigation) -> str:
    unchanged = next((each for each in investigation.experiments if each.kind == "unchanged"), None)
    if not investigation.crash or not unchanged:
        return NOT_REPRODUCED
    title = f"{investigation.crash}: {unchanged.outcomes.crashed} of {counted(unchanged.runs, 'run')}"
    for provoked in _with_verdict(investigation, "provokes"):
        bad, failed = provoked.outcomes.crashed + provoked.outcomes.failed, provoked.outcomes.failed
        title += f", and {bad} of {provoked.runs} when {provoked.change}"
        title += f" ({failed} of those with another error)" if failed else ""
    return title


def _evidence(cure: Cure, investigation: Investigation) -> str:
    verb = "hang" if (investigation.crash or "").startswith(_HANG) else "crash"
    when = "".join(f" when {each.change}" for each in _with_verdict(investigation, "provokes"))
    return f"{cure.change}: 0 of {cure.runs} runs {verb}{when}" + (f". {cure.note}" if cure.note else "")


def _with_verdict(investigation: Investigation, verdict: str) -> list[Experiment]:
    return [each for each in investigation.experiments if each.verdict == verdict]


def _rows(investigation: Investigation, *, everything: bool) -> Iterator[tuple[str, str]]:
    planned = _with_verdict(investigation, "planned")
    yield from (("" if index else "Would try", each.change) for index, each in enumerate(planned))
    if investigation.refused:
        yield "Refused", investigation.refused
    for verdict, label in _LABELS.items():
        experiments = _with_verdict(investigation, verdict) if everything or verdict not in _IN_VAIN else []
        if verdict == "no-help" and experiments:
            yield label, ", ".join(_parts(experiments))
        else:
            yield from (("" if index else label, _with_reason(each)) for index, each in enumerate(experiments))
    if not everything and (in_vain := _parts(e for each in _IN_VAIN for e in _with_verdict(investigation, each))):
        yield (
            "No help",
            f"{counted(len(in_vain), 'other change' if investigation.cures else 'change')}: segdbg show --all",
        )
    tried = [each for each in investigation.experiments if each.kind == "provoke" and not each.verdict]
    if tried and (everything or not _with_verdict(investigation, "provokes")):
        yield "Provoked", "; ".join(f"{each.outcomes.crashed} of {each.runs} when {each.change}" for each in tried)
    guarded = [each for each in investigation.experiments if each.verdict in _GUARD_VERDICTS]
    if guarded:
        yield "Memory", ", ".join(f"{_GUARD_VERDICTS[each.verdict or '']} {each.change}" for each in guarded)
    if written := investigation.files_written:
        yield "Your files", f"were not changed. The job would have written {counted(written, 'file')}"
    yield from (("" if index else "Note", note) for index, note in enumerate(investigation.notes))


def _with_reason(experiment: Experiment) -> str:
    too_few = f"{counted(experiment.outcomes.ended_well, 'good run')} could be luck"
    return f"{experiment.change}: {(experiment.note or too_few)[: 2 * ROOM]}"


def _parts(experiments: Iterable[Experiment]) -> list[str]:
    """Variables are tried in groups."""
    groups = (each.change.split(", ") if each.kind == "variable" else [each.change] for each in experiments)
    return list(dict.fromkeys(part for group in groups for part in group))
