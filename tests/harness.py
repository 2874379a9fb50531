"""Runs the real command on real programs, and reads what it saved."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from segdbg.capture.gdb.locate import check_gdb, gdb_path

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "samples"
PROGRAMS = ROOT / "tests" / "programs"
SEGDBG = str(Path(sys.executable).with_name("segdbg"))
# How many times longer a test may wait, as under emulation.
SLOWDOWN = int(os.environ.get("SEGDBG_TEST_SLOWDOWN", "1"))


class Segdbg:
    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "segdbg-reports"
        self._started = []

    def __call__(self, *arguments, env=None, **options):
        """Run `segdbg ARGUMENTS` to its end. `env` adds to the environment."""
        defaults = {"capture_output": True, "text": True, "timeout": 120 * SLOWDOWN, "cwd": self.folder}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        return subprocess.run([SEGDBG, *map(str, arguments)], env=os.environ | (env or {}), **defaults | options)

    def start(self, *command, env=None, **options):
        """Start any command with pipes, in a session that ends with the test."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=os.environ | (env or {}),
            start_new_session=True,
            **pipes | options,
        )
        self._started.append(process)
        return process

    def end_started(self):
        for process in self._started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def script(self, source, name="job.py"):
        path = self.folder / name
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    def reports(self):
        """Every saved report, earliest first."""
        found = [json.loads(path.read_text()) for path in self.out.glob("*/report.json")]
        return sorted(found, key=lambda report: report["time"])

    def report(self):
        (only,) = self.reports()
        return only

    def crash(self, *command, options=(), env=None):
        """Run a job that crashes once, and return its report."""
        done = self("run", *options, "--", *command, env=env)
        assert len(self.reports()) == 1, done.stderr
        return self.report()


def crashed_thread(report):
    (thread,) = [thread for thread in report["threads"] if thread["crashed"]]
    return thread


def frames(thread, kind):
    return [frame for frame in thread["frames"] if frame["kind"] == kind]


def functions(thread, kind):
    return [frame["function"] or "" for frame in frames(thread, kind)]


def findings(report):
    """Each finding's confidence, by id."""
    return {finding["id"]: finding["confidence"] for finding in report["findings"]}


def wait_until(condition, what="the condition"):
    """For a state of the kernel's that no pipe can signal."""
    deadline = time.monotonic() + 60 * SLOWDOWN
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return result


def status_of(pid, field):
    """A task may go at any moment. Then every field is `X`, the kernel's state for the dead."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return "X"
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def is_alive(pid):
    return status_of(pid, "State") not in "ZX"


def process_with(argument):
    """For a job that cannot tell its id, as it is isolated. The argument is one that the test has made up."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if path.read_bytes().endswith(b"\0" + argument.encode() + b"\0"):
                return int(path.parent.name)
    return None


def fake_gdb(folder, commands, arguments="*interpreter*"):
    """A gdb that passes segdbg's check, and runs shell commands if its arguments match: by default, a capture's."""
    real = gdb_path(None)
    path = folder / "fake-gdb"
    path.write_text(f'#!/bin/sh\ncase "$*" in {arguments}) {commands};; esac\nexec {real} "$@"\n')
    path.chmod(0o755)
    return path


def gdb_major():
    return int(check_gdb(gdb_path(None)).split(".")[0])


def can_unshare():
    return subprocess.run(["unshare", "-pfm", "--mount-proc", "true"], capture_output=True).returncode == 0
