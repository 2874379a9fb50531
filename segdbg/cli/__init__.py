"""Arguments in, exit status out. Each command imports its workflow only when it runs, to keep start-up short."""

import gc
import os
import sys

from segdbg import __version__, debug_log
from segdbg.cli.plain_run import parse_plain_run, run_job


def main() -> None:
    debug_log.start(__version__)
    if plain := parse_plain_run(sys.argv[1:]):
        gc.freeze()  # or each collection during the imports would go through all that is there already
        status = run_job(*plain)
        debug_log.note(f"segdbg exits with status {status}")
        os._exit(status)  # all is written, and Python's clean-up would only keep the caller waiting
    from segdbg.cli.app import app

    app(prog_name="segdbg")
