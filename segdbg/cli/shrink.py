"""`segdbg shrink`: cut a job down to one small file, or a pytest run to a few tests, that still crashes."""

import os
import sys
from collections.abc import Iterable
from itertools import count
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
from segdbg.model.printable import printable

if TYPE_CHECKING:
    from segdbg.experiments.lab import Lab
    from segdbg.experiments.shrinking.result import Shrunk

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
    """Cut a job down to one small file that crashes for the same reason, without your modules or data.

    For pytest, it prints a command with the fewest tests, in their order.

    \b
    Examples:
      segdbg shrink -o small.py -- python train.py --epochs 1
      segdbg shrink -- pytest -n 4 tests
    """
    if output and _is_one_of(output, command):
        raise typer.BadParameter("that file is part of the job: name another", param_hint="-o")
    if output and (output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK)):
        raise typer.BadParameter("name a file in a folder that you can write to", param_hint="-o")
    with explained():
        require_linux("shrink")
        from segdbg.experiments.hindrances import doubts, refused
        from segdbg.experiments.opening import Asked, open_lab
        from segdbg.render.printing import print_text

        with open_lab(Asked(command, budget, jobs, network, in_place, timeout), _WHAT) as (lab, _):
            (text, notes, files, inputs, is_as_it_was), is_script = _shrink(lab, output, folder := _new_folder(output))
            notes += filter(None, [refused(lab), *doubts(lab)])
        if output and _is_one_of(output, inputs):
            notes.append(f"{output} is part of the job. So the script is printed instead.")
            output = None
        if files:
            _write_beside(folder, files, notes)
        is_written = bool(text and output and is_script and _write(output, text, notes))
        if text and not is_written:
            print_text(text, for_a_file=True)
        print(*map(printable, notes), sep="\n", file=sys.stdout if is_written else sys.stderr)
    raise typer.Exit(0 if text and not is_as_it_was else FAILED)


def _shrink(lab: "Lab", output: Path | None, folder: Path) -> tuple["Shrunk", bool]:
    from segdbg.experiments.budget import Stopped
    from segdbg.experiments.hindrances import why_no_crash
    from segdbg.experiments.pytest_order import is_in_pytest
    from segdbg.experiments.shrinking.fewest_tests import shrink_tests
    from segdbg.experiments.shrinking.result import Shrunk
    from segdbg.experiments.shrinking.small_script import ScriptShrinker
    from segdbg.experiments.shrinking.starting import python_of

    try:
        lab.find_crash()
    except Stopped as stop:
        if not lab.crash:
            return Shrunk(None, [str(stop)]), False
    if not lab.crash:
        return Shrunk(None, [why_no_crash(lab)]), False
    if is_in_pytest(lab.crash):
        return shrink_tests(lab), False
    where = f"os.path.join(os.path.dirname(__file__), {folder.name!r})" if output else repr(os.path.relpath(folder))
    return ScriptShrinker(lab, python_of(lab, lab.crash), lab.crash, where, is_printed=not output).run(), True


def _is_one_of(output: Path, paths: Iterable[str]) -> bool:
    return output.exists() and any(os.path.exists(path) and output.samefile(path) for path in paths)


def _new_folder(output: Path | None) -> Path:
    """For the files that a script cannot hold. One that is only printed must not litter the user's project."""
    from segdbg.storage.folders import choose_out

    script = output or choose_out(None) / "small.py"
    names = (script.with_name(f"{script.stem}-files{f'-{number}' if number > 1 else ''}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _write_beside(folder: Path, files: dict[str, bytes], notes: list[str]) -> None:
    try:
        folder.mkdir(parents=True)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        notes.append(f"It needs other files, but they could not be written to {folder}: {error.strerror}.")
    else:
        notes.insert(0, f"One file was not enough. It also needs the folder {folder}: {', '.join(files)}")


def _write(output: Path, text: str, notes: list[str]) -> bool:
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        notes.append(f"Could not write {output}: {error.strerror}. So the script is printed instead.")
        return False
    notes.insert(0, f"Wrote {output}")
    return True
