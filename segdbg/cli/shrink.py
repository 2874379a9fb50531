"""`segdbg shrink`: cut a script, or a pytest run, down to what still crashes."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from segdbg.cli.exit_status import FAILED, explained, require_linux
from segdbg.cli.investigate import (
    DEFAULT_BUDGET,
    BudgetOption,
    InPlaceOption,
    JobArgument,
    JobsOption,
    NetworkOption,
    TimeoutOption,
)
from segdbg.errors import SegdbgError
from segdbg.model.printable import printable

if TYPE_CHECKING:
    from segdbg.experiments.lab import Lab
    from segdbg.experiments.shrinking.small_script import Shrunk

_WHAT = "this will run the job many times, with lines left out and so with other values"


def shrink(
    command: JobArgument,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write the small script here, not to stdout.")
    ] = None,
    budget: BudgetOption = DEFAULT_BUDGET,
    jobs: JobsOption = None,
    network: NetworkOption = False,
    in_place: InPlaceOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Cut a script, or a pytest run, down to what still crashes for the same reason.

    For pytest, it prints a command with the fewest tests, in their order.

    \b
    Examples:
      segdbg shrink -o small.py -- python train.py --epochs 1
      segdbg shrink -- pytest -n 4 tests
    """
    if output and any(os.path.exists(word) and output.exists() and output.samefile(word) for word in command):
        raise typer.BadParameter("that file is part of the job: name another", param_hint="-o")
    if output and (output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK)):
        raise typer.BadParameter("name a file in a folder that you can write to", param_hint="-o")
    with explained():
        require_linux("shrink")
        from segdbg.experiments.hindrances import doubts, refused
        from segdbg.experiments.opening import Asked, open_lab
        from segdbg.render.printing import print_text

        with open_lab(Asked(command, budget, jobs, network, in_place, timeout), _WHAT) as (lab, _):
            (text, notes), is_script = _shrink(lab)
            notes += filter(None, [refused(lab), *doubts(lab)])
        is_written = bool(text and output and is_script and _write(output, text, notes))
        if text and not is_written:
            print_text(text, for_a_file=True)
        print(*map(printable, notes), sep="\n", file=sys.stdout if is_written else sys.stderr)
    raise typer.Exit(0 if text else FAILED)


def _shrink(lab: "Lab") -> tuple["Shrunk", bool]:
    from segdbg.experiments.budget import Stopped
    from segdbg.experiments.changes import python_command
    from segdbg.experiments.hindrances import why_no_crash
    from segdbg.experiments.pytest_order import is_in_pytest
    from segdbg.experiments.shrinking.fewest_tests import shrink_tests
    from segdbg.experiments.shrinking.small_script import ScriptShrinker, Shrunk

    try:
        crash = lab.find_crash()
        if not crash:
            return Shrunk(None, [why_no_crash(lab)]), False
        if is_in_pytest(crash):
            return shrink_tests(lab), False
        python = python_command(lab.job.command)
        if not python or python.how != "script":
            remedy = "Put the call that crashes in a script, and run `segdbg shrink -- python script.py`."
            raise SegdbgError("the command is neither pytest nor Python with a script", remedy, status=2)
        return ScriptShrinker(lab, python, crash).run(), True
    except Stopped as stop:
        return Shrunk(None, [str(stop)]), False


def _write(output: Path, text: str, notes: list[str]) -> bool:
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        notes.append(f"Could not write {output}: {error.strerror}. So the script is printed instead.")
        return False
    notes.insert(0, f"Wrote {output}")
    return True
