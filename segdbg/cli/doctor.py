"""`segdbg doctor`: check that capture works here."""

from typing import Annotated

import typer

from segdbg.cli.arguments import GdbOption
from segdbg.cli.exit_status import FAILED, explained, require_linux


def doctor(
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter to check. Default: python on PATH.")
    ] = None,
    gdb: GdbOption = None,
) -> None:
    """Check that capture works here, and say how to fix it.

    \b
    Example:
      segdbg doctor --python .venv/bin/python
    """
    with explained():
        require_linux("doctor")
        from segdbg.launch.self_check import doctor

        raise typer.Exit(0 if doctor(gdb, python) else FAILED)
