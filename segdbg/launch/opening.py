"""The first steps of `segdbg run`. The rest is imported while the witness's Python starts, on another core."""

from contextlib import closing

from segdbg.errors import TracingRefused
from segdbg.launch.job.forwarding import Forwarder
from segdbg.launch.job.streams import Streams
from segdbg.linux import permission
from segdbg.model.options import ReportOptions, RunOptions


def open_and_run(command: list[str], options: RunOptions, reporting: ReportOptions) -> int:
    """Returns the exit status."""
    try:
        permission.require_own_proc()
    except TracingRefused as refusal:
        if not options.best_effort:
            raise
        from segdbg.launch.run_job import become_job

        become_job(command, refusal)
    streams = Streams.inherited()
    with closing(Forwarder()) as forwarder:
        from segdbg.launch.run_job import run

        return run(command, options, reporting, streams, forwarder)
