"""segdbg's side: it lays the plugin out, restarts a pytest that is the job's own command, and sets the status."""

import os
import random
import re
import shutil
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from segdbg import __version__
from segdbg.errors import SegdbgError
from segdbg.launch.keep_going.plugin import variables
from segdbg.launch.keep_going.plugin.deaths import note_end, settle, with_workers
from segdbg.launch.keep_going.plugin.journal import RESTARTED_BY_SEGDBG, SESSION, TO_RESUME, History
from segdbg.launch.keep_going.verdicts import VerdictReporter
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.runner import Job, Outcome, Runner
from segdbg.linux import proc

_PYTHON = re.compile(r"python[\d.]*t?")
_IGNORES_PYTHONPATH = re.compile(r"-[a-zA-VYZ]*[IE]")
_NO_PYTEST = (
    "--keep-going had no effect: it is for pytest, and this command started none that segdbg could reach.\n"
    "  If it did run pytest, put segdbg right before it, with Python 3.8 or later and without -I or -E:\n"
    "  segdbg run --keep-going -- python -m pytest"
)
_UNFINISHED = "pytest could not go on after that crash, so some tests may not have run"


def run_to_the_end(runner: Runner, job: Job, announcer: Announcer) -> Outcome:
    """Like `Runner.run`. The status is not 0 if any process has crashed, or one of pytest's own has died."""
    is_direct = is_pytest(job.command)
    folder = _lay_out()
    try:
        environment = _with_plugin(job.environment, folder, is_direct=is_direct)
        job = job._replace(environment=environment, reporter=partial(VerdictReporter, str(folder)))
        outcome = _restart(runner, job, announcer, folder) if is_direct else runner.run(job, announcer)
        return _sum_up(outcome, _sessions(folder), announcer, is_direct=is_direct)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def is_pytest(command: list[str]) -> bool:
    """Whether the command is pytest and nothing else, in a Python that heeds PYTHONPATH."""
    name = os.path.basename(command[0])
    if name in ("pytest", "py.test"):
        switches = _first_line(command[0]).split()[1:]
    elif _PYTHON.fullmatch(name) and "-m" in command and command[command.index("-m") + 1 :][:1] == ["pytest"]:
        switches = command[1 : command.index("-m")]
        values = {index + 1 for index, word in enumerate(switches) if word in ("-X", "-W")}
        if not all(word.startswith("-") or index in values for index, word in enumerate(switches)):
            return False  # a script, whose own arguments these are
    else:
        return False
    return not any(map(_IGNORES_PYTHONPATH.match, switches))


def _first_line(program: str) -> str:
    with suppress(OSError), open(shutil.which(program) or program, errors="replace") as file:
        return file.readline(1000)
    return ""


def _lay_out() -> Path:
    """A folder for PYTHONPATH, in which the plugin looks installed. The journals go there too."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="segdbg-pytest-")).absolute()
        shutil.copytree(Path(__file__).with_name("plugin"), folder / variables.PACKAGE)
        about = folder / f"{variables.PACKAGE}-{__version__}.dist-info"
        about.mkdir()
        (about / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {variables.DISTRIBUTION}\nVersion: {__version__}\n"
        )
        entries = {"pytest11": variables.PLUGIN, "tox": f"{variables.PACKAGE}.tox_hooks"}
        (about / "entry_points.txt").write_text("".join(f"[{to}]\n{name} = {name}\n" for to, name in entries.items()))
    except OSError as error:
        cause = f"--keep-going could not write to the temporary folder: {error.strerror}"
        raise SegdbgError(cause, "Free some space there, or set TMPDIR to another folder.") from None
    return folder


def _with_plugin(environment: list[bytes], folder: Path, *, is_direct: bool) -> list[bytes]:
    before = proc.as_variables(environment)
    after = dict(before)
    variables.add(after, str(folder), by_name=is_direct)
    if is_direct:
        (folder / RESTARTED_BY_SEGDBG).touch()
        # Tests that take their parameters from a set must get them in one order in every process.
        if "PYTHONHASHSEED" not in before:
            (folder / variables.OWN_HASH_SEED).touch()
            after["PYTHONHASHSEED"] = str(random.randrange(1, 1 << 32))
    changed = {os.fsencode(name): os.fsencode(value) for name, value in after.items() if before.get(name) != value}
    kept = [entry for entry in environment if entry.partition(b"=")[0] not in changed]
    return kept + [name + b"=" + value for name, value in changed.items()]


def _sessions(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob(f"{SESSION}*")))


def _restart(runner: Runner, job: Job, announcer: Announcer, folder: Path) -> Outcome:
    began, outcome = time.monotonic(), runner.run(job, announcer)
    while len(sessions := _sessions(folder)) == 1:
        runner.signals.pass_on(0, None)
        if not note_end(sessions[0], outcome.status, was_asked_for=outcome.timed_out or runner.signals.was_told_to_end):
            break
        (folder / TO_RESUME).symlink_to(sessions[0])
        earlier, outcome = outcome, runner.run(job._replace(time_used=time.monotonic() - began), announcer)
        crash_signal = earlier.crash_signal or outcome.crash_signal
        outcome = outcome._replace(crash_signal=crash_signal, reports=earlier.reports + outcome.reports)
    return outcome


def _sum_up(outcome: Outcome, sessions: list[str], announcer: Announcer, *, is_direct: bool) -> Outcome:
    if not sessions:  # pytest itself may have crashed before it loaded the plugin
        announcer.say(_UNFINISHED if is_direct and outcome.crash_signal else _NO_PYTEST)
    status = outcome.status
    for session in sessions:
        settle(session)
        own, *workers = map(History, with_workers(session))
        deaths = [death for history in (own, *workers) for death in history.deaths]
        status = status or next((death.status for death in deaths), 0)
        if deaths and not own.is_ending:
            announcer.say(_UNFINISHED)
        elif own.outside_nodes or any(history.outside_nodes for history in workers):
            announcer.say("pytest crashed outside its tests, so its summary does not count that crash")
    if outcome.crash_signal and not status:
        status = 128 + outcome.crash_signal
        announcer.say(f"the command ended well, but one of its processes crashed, so the exit status is {status}")
    return outcome._replace(status=status)
