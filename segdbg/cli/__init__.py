"""Arguments in, exit status out. Each command imports its workflow only when it runs, to keep start-up short."""

import gc
import os
import sys

from segdbg import __version__, debug_log
from segdbg.cli.plain_run import parse_plain_run, run_job

_OBJECTS_PER_COLLECTION = 20_000
"""More than the imports make, which leave nothing to collect."""


def main() -> None:
    debug_log.start(__version__)
    if plain := parse_plain_run(sys.argv[1:]):
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        status = run_job(*plain)
        debug_log.note(f"segdbg exits with status {status}")
        os._exit(status)  # all is written, and Python's clean-up would only keep the caller waiting
    from segdbg.cli.app import app

    app(prog_name="segdbg")
