"""Hung jobs, as segdbg and other tools show them, and how long a killed one is held. overhead.py runs these."""

import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BIN = Path(sys.executable).parent
PROGRAMS = Path(__file__).resolve().parent.parent / "tests" / "hangs" / "programs"
# Each hang, and the function of the user's in which it is stuck.
HANGS = {
    "two locks": (["locks.py", "opposite"], "transfer"),
    "a lock left behind by a fork": (["locks.py", "forked"], "lock_and_go"),
    "two tasks": (["tasks.py", "cycle"], "result_of"),
    "two tasks on two locks": (["tasks.py", "opposite_locks"], "transfer"),
    "two greenlets": (["greenlets.py", "cycle"], "step"),
    "two tasks among 10,000": (["tasks.py", "crowd"], "result_of"),
    "10,000 idle tasks": (["tasks.py", "idle_crowd"], "consume"),
}
VERDICT = re.compile(r"Cause +(?:certain|likely): |contains cycles")
SETTLING = 0.5


@contextmanager
def started(*command: object) -> Iterator[tuple[subprocess.Popen[str], str]]:
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, start_new_session=True
    ) as process:
        assert process.stdout
        pid = process.stdout.readline().strip()
        time.sleep(SETTLING)
        try:
            yield process, pid
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def looked_at(command: list[object], function: str, rounds: int) -> str:
    times, before = [], os.times()
    for _ in range(rounds):
        began = time.perf_counter()
        done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        times.append(time.perf_counter() - began)
    cpu = (sum(os.times()[2:4]) - sum(before[2:4])) / rounds
    shows = [f"{function}()"] * (function in done.stdout) + ["a verdict"] * bool(VERDICT.search(done.stdout))
    return (
        f"{statistics.median(times):.2f} s, {cpu:.2f} s of CPU, {len(done.stdout.splitlines()):,} lines, "
        f"shows {' and '.join(shows) or 'neither'}"
    )


def compare(rounds: int) -> None:
    """asyncio's own tool needs the job to run on 3.14, so where `python3.14` is on PATH, the tasks do."""
    newest = shutil.which("python3.14")
    for title, ((program, scene), function) in HANGS.items():
        python = newest if newest and program == "tasks.py" else sys.executable
        with started(python, PROGRAMS / program, scene) as (_, pid):
            tools: dict[str, list[object]] = {
                "segdbg": [BIN / "segdbg", "attach", pid],
                "py-spy": [BIN / "py-spy", "dump", "--pid", pid],
                "pystack": [BIN / "pystack", "remote", pid],
            }
            tools |= {"pstree": [python, "-m", "asyncio", "pstree", pid]} if python == newest else {}
            print(f"{title}:")
            for name, command in tools.items():
                print(f"  {name:8} {looked_at(command, function, rounds)}", flush=True)


def hold_of_killed(rounds: int) -> None:
    def seconds_to_go(*before: object) -> float:
        with started(*before, sys.executable, PROGRAMS / "locks.py", "opposite") as (process, pid):
            began = time.perf_counter()
            os.kill(int(pid), signal.SIGKILL)
            while process.poll() is None and Path(f"/proc/{pid}").exists():
                time.sleep(0.001)
            taken = time.perf_counter() - began
            process.wait()
            return taken

    for name, before in {"bare": [], "segdbg": [BIN / "segdbg", "run", "--"]}.items():
        taken = statistics.median(seconds_to_go(*before) for _ in range(rounds))
        print(f"from SIGKILL until the process has gone, {name}: {taken * 1000:.0f} ms", flush=True)
