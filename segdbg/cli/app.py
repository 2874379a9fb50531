"""The command line as typer sees it."""

import typer

from segdbg import __version__
from segdbg.cli.attach import attach
from segdbg.cli.bisect import bisect
from segdbg.cli.bundle import bundle
from segdbg.cli.core import core
from segdbg.cli.doctor import doctor
from segdbg.cli.explain import explain
from segdbg.cli.investigate import investigate
from segdbg.cli.list import list_reports
from segdbg.cli.run import RunCommand, run
from segdbg.cli.show import show
from segdbg.cli.shrink import shrink

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,  # rich would double the time of --help
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=RunCommand, context_settings={"allow_interspersed_args": False})(run)
app.command(context_settings={"allow_interspersed_args": False})(investigate)
app.command()(bisect)
app.command(context_settings={"allow_interspersed_args": False})(shrink)
app.command()(attach)
app.command()(core)
app.command()(explain)
app.command()(show)
app.command("list")(list_reports)
app.command()(bundle)
app.command()(doctor)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"segdbg {__version__}")
        raise typer.Exit


@app.callback()
def _segdbg(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version."),
) -> None:
    """Turn a Python job's "Segmentation fault" into one short backtrace, with its Python and native frames merged.

    \b
    Example:
      segdbg run -- python train.py
    """
