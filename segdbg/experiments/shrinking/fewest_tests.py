"""From a run of pytest that crashes to the command for the fewest tests that still do."""

import shlex

from segdbg.experiments import decisions
from segdbg.experiments.budget import Stopped
from segdbg.experiments.decisions import RARE_MISS
from segdbg.experiments.lab import Lab
from segdbg.experiments.pytest_order import Order, Session
from segdbg.experiments.shrinking.result import Shrunk
from segdbg.render.lines import counted


def shrink_tests(lab: Lab) -> Shrunk:
    order, session, notes = Order(lab), None, []
    try:
        lab.measure()
        session = order.record()
        if not session or not session.tests:
            return Shrunk(None, ["No test could be tied to the crash. It may come while pytest collects them."])
        if not (needed := order.reduce(session)):
            return Shrunk(None, ["The tests of the process that crashed do not crash when they run by themselves."])
        if not _crashes(lab, session.command(needed)):
            return _with_all_collected(lab, session, needed)
    except Stopped as stop:
        notes += [str(stop), "This command has not been run, and fewer tests may do."]
    if not session or not order.needed:
        return Shrunk(None, notes[:1])
    summary = f"From {counted(len(session.files), 'test')} to {len(order.needed)}, in {lab.budget.runs} runs."
    return Shrunk(shlex.join(session.command(order.needed)) + "\n", [summary, *notes])


def _with_all_collected(lab: Lab, session: Session, needed: list[str]) -> Shrunk:
    """pytest imports only the files that it is given. Another file may do the damage as it is imported."""
    files = sorted({*session.files.values()} - {session.files[test] for test in needed})
    left_out = {file: [f"--deselect={test.partition('::')[0]}::"] for test, file in session.files.items()}

    def command(some: list[str]) -> list[str]:
        return [*session.command(needed, imported=some), *(word for file in some for word in left_out[file])]

    if not files or not _crashes(lab, command(files)):
        return Shrunk(None, [f"These tests crash in the job, but not when pytest is given them: {', '.join(needed)}."])
    files = decisions.fewest(files, lambda some: _crashes(lab, command(some)))
    note = f"The crash needs {counted(len(needed), 'test')}, and the import of {counted(len(files), 'other file')}."
    return Shrunk(shlex.join(command(files)) + "\n", [note])


def _crashes(lab: Lab, command: list[str]) -> bool:
    lab.display.begin("checking the command")
    runs = lab.unchanged.runs_to_see_a_crash(RARE_MISS)
    return lab.first_of(lab.job._replace(command=command), runs, lab.is_the_crash) is not None
