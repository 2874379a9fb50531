"""The command line as typer sees it."""

import typer

from segdbg import __version__
from segdbg.cli import capturing, reading

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,  # rich would double the time of --help
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=capturing.RunCommand, context_settings={"allow_interspersed_args": False})(capturing.run)
app.command()(capturing.attach)
app.command()(capturing.core)
app.command()(reading.explain)
app.command()(reading.show)
app.command("list")(reading.list_reports)
app.command()(reading.bundle)
app.command()(capturing.doctor)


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
