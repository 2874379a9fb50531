"""`segdbg investigate`: run a job again and again, changed, to find what cures its crash."""

import shlex
import sys
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from segdbg.cli.arguments import OutOption
from segdbg.cli.exit_status import FAILED, explained, require_linux

if TYPE_CHECKING:
    from segdbg.model.report import Report

DEFAULT_BUDGET = 600.0


class ResultFormat(str, Enum):
    text = "text"
    json = "json"


def _positive(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < float("inf"):
        raise typer.BadParameter("give a number of seconds above 0")
    return seconds


JobArgument = Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The job, as you would type it.")]
BudgetOption = Annotated[
    float, typer.Option("--budget", metavar="SECONDS", callback=_positive, help="Stop then, with what is known.")
]
JobsOption = Annotated[
    int | None,
    typer.Option("--jobs", metavar="N", min=1, max=256, help="Trials at once. Default: as many as there is room for."),
]
NetworkOption = Annotated[
    bool, typer.Option("--network", help="Let the trials reach real servers and sockets, one trial at a time.")
]
InPlaceOption = Annotated[
    bool, typer.Option("--in-place", help="No isolation: the trials work on your real files, one at a time.")
]
TimeoutOption = Annotated[
    float | None,
    typer.Option("--timeout", metavar="SECONDS", callback=_positive, help="A run that lasts longer has hung."),
]
ResultFormatOption = Annotated[ResultFormat, typer.Option("--format", help="How the result is printed.")]


def investigate(
    command: JobArgument,
    budget: BudgetOption = DEFAULT_BUDGET,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Run once, and print the experiments that would follow.")
    ] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Download nothing, so try no other versions.")] = False,
    view: ResultFormatOption = ResultFormat.text,
    out: OutOption = None,
    jobs: JobsOption = None,
    network: NetworkOption = False,
    in_place: InPlaceOption = False,
    timeout: TimeoutOption = None,
    good: Annotated[
        str | None,
        typer.Option("--good", metavar="WHAT", help="What last worked: a lock file, an environment or a git revision."),
    ] = None,
) -> None:
    """Run a job again and again, changed, to find what cures its crash or its hang.

    It makes a rare crash frequent, and tries small patches to your code, the guard, variables, the order of imports
    and tests, the start method, the stack's size and other versions. No run changes your files or reaches a server.
    It exits 0 if it found a cure, a misuse of memory, a lost reference or invalid input.

    \b
    Example:
      segdbg investigate -- python train.py --epochs 1
    """
    with explained():
        require_linux("investigate")
        import msgspec

        from segdbg.experiments.cures.search import Search
        from segdbg.experiments.opening import Asked, open_lab
        from segdbg.experiments.versions.locks import read_good
        from segdbg.render.investigation_lines import result_lines
        from segdbg.render.lines import join
        from segdbg.render.printing import print_json, print_text, wants_colour
        from segdbg.storage.folders import choose_out

        last_good = None if good is None else read_good(good)
        folder = choose_out(out)
        downloads = "" if offline else "may download other versions, and "
        what = "running the job once" if dry_run else f"this {downloads}will run the job many times"
        with open_lab(Asked(command, budget, jobs, network, in_place, timeout), what) as (lab, tools):
            report, investigation = Search(lab, tools, offline=offline, only_plans=dry_run, good=last_good).run()
        report, where = _save(report, folder) if report else (None, "")
        investigation = (report and report.investigation) or investigation
        if view is ResultFormat.json:
            print_json(msgspec.to_builtins(report or {"investigation": investigation}))
        else:
            print_text(join(result_lines(report, investigation), colour=wants_colour(sys.stdout)))
        print(where, end="", file=sys.stderr)
    has_found = report and (dry_run or investigation.cures or report.memory_error or report.has_answer)
    raise typer.Exit(0 if has_found else FAILED)


def _save(report: "Report", out: Path) -> tuple["Report", str]:
    """Returns it as it was saved, and where that is."""
    from segdbg.model.printable import printable
    from segdbg.render.text import render_text
    from segdbg.storage.patch_files import with_saved_patches
    from segdbg.storage.saving import rewrite, save

    try:
        folder = save(report, render_text(report), out)
        report = with_saved_patches(report, folder)
        rewrite(folder, report, render_text(report))
    except OSError as error:
        return report, f"Could not save the report in {printable(str(out))}: {error.strerror}. Use --out.\n"
    shown = printable(shlex.quote(str(folder)))
    return report, f"Saved in {shown}\nTo share it: segdbg bundle {shown}\n"
