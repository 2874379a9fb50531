"""Parses the common forms of `segdbg run` without typer, whose import would double what a healthy job pays.

Any other arguments go to typer, so it still explains every mistake.
"""

from pathlib import Path

from segdbg.cli.exit_status import CANNOT_START, explained, require_linux
from segdbg.model.options import ReportOptions, RunOptions

_SWITCHES = {"--no-capture", "--fail-on-crash", "--best-effort", "--bundle"}


def parse_plain_run(arguments: list[str]) -> tuple[list[str], RunOptions, ReportOptions] | None:
    if arguments[:1] != ["run"] or "--" not in arguments[:-1]:
        return None
    end = arguments.index("--")
    options, out = arguments[1:end], None
    if "--out" in options[:-1]:
        position = options.index("--out")
        out = Path(options.pop(position + 1))
        del options[position]
    if not _SWITCHES.issuperset(options):
        return None
    running = RunOptions(
        relay_output="--no-capture" not in options,
        fail_on_crash="--fail-on-crash" in options,
        best_effort="--best-effort" in options,
    )
    return arguments[end + 1 :], running, ReportOptions(out, bundle="--bundle" in options)


def run_job(command: list[str], running: RunOptions, reporting: ReportOptions) -> int:
    with explained(CANNOT_START):
        require_linux("run")
        from segdbg.launch.run_job import run

        return run(command, running, reporting)
