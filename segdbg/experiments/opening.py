"""A lab for a job on this machine."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from segdbg.errors import SegdbgError, TracingRefused
from segdbg.experiments.budget import Budget
from segdbg.experiments.lab import Lab
from segdbg.experiments.progress import Display
from segdbg.experiments.room import Room
from segdbg.experiments.running import RealRunner
from segdbg.experiments.tools import Tools
from segdbg.experiments.trial import Trial
from segdbg.isolation.means import Kind, Means
from segdbg.isolation.scratch import scratch_folder
from segdbg.launch.watch.seize import check_tracing
from segdbg.linux import permission, proc
from segdbg.model.options import Launcher

_WHERE = {
    Kind.LAYER: "in a throw-away layer over your files",
    Kind.COPY: "in a throw-away copy of this folder",
    Kind.NONE: "on your real files and servers",
}


class Asked(NamedTuple):
    """The options that the three commands share."""

    command: list[str]
    budget: float
    jobs: int | None
    network: bool
    in_place: bool
    timeout: float | None


@contextmanager
def open_lab(asked: Asked, what: str) -> Iterator[tuple[Lab, Tools]]:
    """`what` is the start of the line that tells the user what will happen."""
    permission.require_own_proc()
    job = Trial(asked.command, _variables(), _working_folder(), _launcher())
    with ExitStack() as cleanup:
        display = cleanup.enter_context(closing(Display(asked.budget)))
        budget = Budget(asked.budget, display)
        cleanup.enter_context(budget.ending_at_signals())
        scratch = cleanup.enter_context(scratch_folder())
        runner = RealRunner(job, scratch, in_place=asked.in_place, reaches_out=asked.network)
        cleanup.callback(runner.close)
        lab = Lab(job, runner, budget, Room(asked.jobs), display, asked.timeout)
        cleanup.callback(lab.pool.clear)
        display.say(f"{what}, {_where(runner.means)}. Ctrl-C stops it")
        yield lab, cleanup.enter_context(closing(Tools(scratch, lab)))


def _where(means: Means) -> str:
    has_servers = means.reaches_out and means.kind is not Kind.NONE
    return _WHERE[means.kind] + (", but with real servers" if has_servers else "")


def _variables() -> dict[str, str]:
    """Not os.environ: Python's locale coercion adds LC_CTYPE to it."""
    variables = proc.as_variables(proc.strings("self", "environ"))
    variables.pop("PYTEST_CURRENT_TEST", None)  # a test that started segdbg is not the job's
    return variables


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        raise SegdbgError("the working folder has been deleted", "Change to the job's folder.") from None


def _launcher() -> Launcher:
    try:
        check_tracing()
    except TracingRefused:
        return Launcher.preload
    return Launcher.watch
