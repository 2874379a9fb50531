"""Facts become a saved report: the last step of every capture."""

import os
import shlex
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from segdbg import debug_log
from segdbg.analysis.blind_spots import unseen_by_guard
from segdbg.analysis.conclude import analyse
from segdbg.errors import SegdbgError
from segdbg.frames.commands import is_worker
from segdbg.frames.libraries import GUARD, belongs_to
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.other_ranks import said_by_another_rank
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.linux import proc
from segdbg.model.facts import Facts, Gap, Repeats
from segdbg.model.options import REPORTS_PER_PLACE, ReportOptions
from segdbg.model.printable import printable, storable
from segdbg.model.report import Report
from segdbg.model.strings import map_strings
from segdbg.render.headline import headline
from segdbg.render.text import text_and_closing
from segdbg.share.redact.private_values import Invocation, note_private
from segdbg.storage import folders, saving


def with_run(facts: Facts, setup: ReportSetup) -> Facts:
    """Add what only segdbg's own command line tells."""
    if setup.command and not (facts.process.job_argv and is_worker(setup.command)):
        facts = replace(facts, process=replace(facts.process, job_argv=setup.command))
    gap = unseen_by_guard(facts)
    if setup.is_guarded and facts.modules and not any(belongs_to(module.path, GUARD) for module in facts.modules):
        why = "it was not in this process, which is linked statically, is setuid, or was started without LD_PRELOAD"
        gap = Gap(what="all checks by the guard", why=why)
    return replace(facts, gaps=[gap, *facts.gaps]) if gap else facts


def conclude(facts: Facts, environ: Mapping[str, str], uid: int | None) -> Report:
    facts = map_strings(facts, storable)
    return analyse(note_private(facts, environ, uid, _relatives(facts)))


def _relatives(facts: Facts) -> list[Invocation]:
    """The processes whose secrets may be in the job's output: segdbg itself, and a live process's ancestors."""
    found: list[Invocation] = []
    for pid in [os.getpid(), *(proc.lineage(facts.process.parent_pid) if facts.process.host else [])]:
        with suppress(OSError):
            found.append((proc.arguments(pid), proc.as_variables(proc.strings(pid, "environ"))))
    return found


def save_and_describe(report: Report, setup: ReportSetup, *, colour: bool) -> Notice:
    location = report.python_location
    place = f"{report.signature} {location and (location.file, location.line)}"
    number = signal.Signals.__members__.get(report.signal.name or "") if report.signal else None
    if report.kind == "crash" and not report.signal:
        number = signal.SIGABRT  # a sanitizer's exit counts as it would under abort_on_error
    notice = Notice("", headline(report), place, "", None, number and int(number), location is not None)
    notice = notice._replace(signature=report.signature or "", is_stuck_worker=bool(report.process.worker_signal))
    may_repeat = number or notice.is_stuck_worker
    if setup.take:
        setup.take(report)
        return notice
    with setup.ledger.locked():
        saved = saved_at(place, setup)
        if may_repeat and len(saved) >= REPORTS_PER_PLACE:
            count_repeat(saved[0], report.process.rank, report.time)
            return notice._replace(folder=saved[0], only_counted=True)
        folder, where = _save(report, setup.out)
        if folder and may_repeat:
            setup.ledger.set((setup.ledger.get() or {}) | {place: [*saved, str(folder)]})
    if folder and setup.options.bundle:
        where += _bundle(report, folder)
    remark = said_by_another_rank(report, folder) if folder else None
    text, closing = _text(report, colour=colour) if remark is None else (remark, "")
    return notice._replace(
        text=text,
        closing=closing,
        where=where,
        folder=str(folder) if folder else None,
        is_told_elsewhere=remark is not None,
    )


def saved_at(place: str, setup: ReportSetup) -> list[str]:
    """With the ledger locked. Reports that have been cleaned away since make room for new ones."""
    saved = (setup.ledger.get() or {}).get(place, [])
    return [folder for folder in saved if os.path.exists(os.path.join(folder, folders.REPORT_FILE))]


def saved_again(notice: Notice, report: Report, options: ReportOptions, *, colour: bool) -> Notice:
    """For a report whose conclusions have changed."""
    folder = Path(notice.folder or "")
    with suppress(OSError):  # the first version stays
        saving.rewrite(folder, report, "".join(_text(report)))
        if options.bundle:
            _bundle(report, folder)
    text, closing = _text(report, colour=colour)
    return notice._replace(text=notice.text and text, closing=closing, headline=headline(report))


def _text(report: Report, *, colour: bool = False) -> tuple[str, str]:
    """The report, and its closing lines."""
    try:
        return text_and_closing(report, colour=colour)
    except Exception as error:  # a fault in a view must not cost the facts
        debug_log.note_failure("the text view")
        return f"segdbg could not lay this report out ({error!r}). All of it is in report.json.\n", ""


def _save(report: Report, out: Path) -> tuple[Path | None, str]:
    text = "".join(_text(report))
    try:
        folder = saving.save(report, text, out)
    except OSError as error:
        debug_log.note_failure("saving the report")
        problem = f"Could not save it in {_shown(out)}: {error.strerror}."
    else:
        argument = "" if out in folders.default_folders() else f" {_shown(folder)}"
        line = f"Saved in {_shown(folder)} · to share it: segdbg bundle{argument}"
        return folder, (line if len(line) <= 80 else line.replace(" · to share", "\nTo share")) + "\n"
    try:
        folder = saving.save(report, text, folders.private_folder())
    except OSError:
        return None, f"{problem} Copy this text, and free some space or use --out.\n" + _registers(report)
    return folder, f"{problem}\nSaved in {_shown(folder)} instead\n"


def _registers(report: Report) -> str:
    registers = report.signal and report.signal.registers
    return f"Registers: {' '.join(f'{name}={value}' for name, value in registers.items())}\n" if registers else ""


def _bundle(report: Report, folder: Path) -> str:
    from segdbg.share.bundle_writing import write_beside

    try:
        return f"Redacted bundle to post: {_shown(write_beside(report, folder))}\n"
    except SegdbgError as error:
        debug_log.note_failure("the bundle")
        return f"No bundle: {printable(error.cause)}\n"


def count_repeat(first: str, rank: int | None, time: str | None, others: Repeats | None = None) -> None:
    """`others` are the repeats that the counted report had itself, and `time` is the latest of them all."""
    from segdbg.storage.loading import load

    with suppress(OSError, SegdbgError):  # the count is printed at the end in any case
        report, _ = load(Path(first))
        repeats, others = report.repeats or Repeats(), others or Repeats()
        ranks = sorted({*repeats.ranks, *others.ranks, *([] if rank is None else [rank])})
        repeats = Repeats(count=repeats.count + others.count + 1, ranks=ranks)
        report = replace(report, repeats=repeats, last_repeat=max(report.last_repeat or "", time or "") or None)
        saving.rewrite(Path(first), report, "".join(_text(report)))


def _shown(path: Path) -> str:
    return printable(shlex.quote(str(path)))
