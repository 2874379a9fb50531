"""Parses the common forms of `segdbg run` without typer, whose import would double what a healthy job pays.

Any other arguments go to typer, so it still explains every mistake.
"""

from segdbg.cli.exit_status import CANNOT_START, explained, require_linux
from segdbg.model.options import Launcher, ReportOptions, RunOptions

_SWITCHES = {"--no-capture", "--fail-on-crash", "--best-effort", "--bundle", "--keep-going"}
_INTERRUPTED = 130


def parse_plain_run(arguments: list[str]) -> tuple[list[str], RunOptions, ReportOptions] | None:
    if arguments[:1] != ["run"] or "--" not in arguments[:-1]:
        return None
    end = arguments.index("--")
    options = arguments[1:end]
    out, launcher = _take_value(options, "--out"), _take_value(options, "--launcher")
    if not _SWITCHES.issuperset(options) or launcher not in (None, *Launcher):
        return None
    running = RunOptions(
        launcher=Launcher(launcher) if launcher else None,
        relay_output="--no-capture" not in options,
        fail_on_crash="--fail-on-crash" in options,
        best_effort="--best-effort" in options,
        keep_going="--keep-going" in options,
    )
    reporting = ReportOptions(out, bundle="--bundle" in options)
    return arguments[end + 1 :], running, reporting


def _take_value(options: list[str], name: str) -> str | None:
    if name not in options[:-1]:
        return None
    position = options.index(name)
    del options[position]
    return options.pop(position)


def run_job(command: list[str], running: RunOptions, reporting: ReportOptions) -> int:
    with explained(CANNOT_START):
        require_linux("run")
        try:
            from segdbg.launch.opening import open_and_run

            return open_and_run(command, running, reporting)
        except KeyboardInterrupt:  # before the job has started; from then on, Ctrl-C is the job's
            return _INTERRUPTED
