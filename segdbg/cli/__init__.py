"""Arguments in, exit status out. Each command imports its workflow only when it runs, to keep start-up short."""

import sys

from segdbg import __version__, debug_log
from segdbg.cli.plain_run import parse_plain_run, run_job


def main() -> None:
    debug_log.start(__version__)
    if plain := parse_plain_run(sys.argv[1:]):
        sys.exit(run_job(*plain))
    from segdbg.cli.app import app

    app(prog_name="segdbg")
