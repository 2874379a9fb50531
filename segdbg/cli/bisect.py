"""`segdbg bisect`: the releases of a package that crash, and the nearest that do not."""

import re
import sys
from typing import Annotated

import typer

from segdbg.cli.exit_status import FAILED, explained, require_linux
from segdbg.cli.investigate import (
    DEFAULT_BUDGET,
    BudgetOption,
    InPlaceOption,
    JobArgument,
    JobsOption,
    NetworkOption,
    ResultFormat,
    ResultFormatOption,
    TimeoutOption,
)


def _package_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
        raise typer.BadParameter("give the name alone, as `pip list` shows it")
    return name


def bisect(
    package: Annotated[str, typer.Argument(metavar="PACKAGE", callback=_package_name, help="As `pip list` names it.")],
    command: JobArgument,
    budget: BudgetOption = DEFAULT_BUDGET,
    view: ResultFormatOption = ResultFormat.text,
    jobs: JobsOption = None,
    network: NetworkOption = False,
    in_place: InPlaceOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Find the releases of a package that crash, and the nearest that do not.

    Your files stay as they are. It exits 0 if it found a good release on either side of the installed one.

    \b
    Example:
      segdbg bisect pyarrow -- python load.py
    """
    with explained():
        require_linux("bisect")
        import msgspec

        from segdbg.experiments.opening import Asked, open_lab
        from segdbg.experiments.versions.window import Bisection
        from segdbg.render.lines import join
        from segdbg.render.printing import print_json, print_text, wants_colour
        from segdbg.render.window_lines import window_lines

        what = "this will download other releases, and run the job many times"
        with open_lab(Asked(command, budget, jobs, network, in_place, timeout), what) as (lab, tools):
            window = Bisection(lab, tools, package).run()
        if view is ResultFormat.json:
            print_json(msgspec.to_builtins(window))
        else:
            print_text(join(window_lines(window), colour=wants_colour(sys.stdout)))
    raise typer.Exit(0 if window.last_good or window.first_fixed else FAILED)
