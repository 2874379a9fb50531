"""How long `investigate` takes over a rare race and over a hang, and what provoking saves."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

SEGDBG = [str(Path(sys.executable).with_name("segdbg"))]
UNPROVOKED = [
    sys.executable,
    "-c",
    "from segdbg.experiments import provocations as p; p.is_available = lambda *_: False\n"
    "from segdbg.cli import main; main()",
]
LIBRARY = Path(__file__).resolve().parent.parent / "tests/experiments/programs/threads.c"
START = 'import ctypes\nfrom concurrent.futures import ThreadPoolExecutor\n\nlib = ctypes.CDLL("./libthreads.so")\n'
RACE = """
def total(steps):
    return lib.checksum(steps, 160)

with ThreadPoolExecutor(2) as pool:
    print(sum(pool.map(total, [2000] * {})))
"""
HANG = """
def move(source):
    lib.transfer(source)

with ThreadPoolExecutor(2) as pool:
    list(pool.map(move, [0, 1]))
"""
COIN = "import os\nos.urandom(1)[0] < 128 and ctypes.string_at(0)\n"
RATE, RUNS_FOR_A_RATE = 1 / 50, 200


def measure() -> None:
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", "-pthread", LIBRARY, "-o", "libthreads.so"], check=True)
    crashes = _plant_race()
    print(f"  the race crashes in {crashes} of {RUNS_FOR_A_RATE} bare runs")
    _investigate("the race", SEGDBG)
    _investigate("the race, unprovoked", UNPROVOKED)
    for name, job in (("a deadlock", HANG), ("the toss of a coin", COIN)):
        Path("job.py").write_text(START + job)
        _investigate(name, SEGDBG)


def _plant_race() -> int:
    """The rate depends on the machine, so the job is lengthened until it crashes often enough here."""
    job, calls, crashes = [sys.executable, "job.py"], 50, 0
    while crashes < RATE * RUNS_FOR_A_RATE / 2:
        calls *= 2
        Path("job.py").write_text(START + RACE.format(calls))
        crashes = sum(bool(subprocess.run(job, capture_output=True).returncode) for _ in range(RUNS_FOR_A_RATE))
    return crashes


def _investigate(name: str, segdbg: list[str]) -> None:
    started, cured_after = time.perf_counter(), None
    command = [
        *segdbg,
        "investigate",
        "--offline",
        "--budget",
        "240",
        "--format",
        "json",
        "--",
        sys.executable,
        "job.py",
    ]
    with (
        open("result.json", "w") as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True) as running,
    ):
        for line in running.stderr:
            if "found a cure" in line and not cured_after:
                cured_after = time.perf_counter() - started
                running.send_signal(signal.SIGINT)
    found = json.loads(Path("result.json").read_text())["investigation"]
    result = f"cured after {cured_after:.0f} s" if cured_after else f"no cure in {time.perf_counter() - started:.0f} s"
    print(f"  {name:24}{result}, {found['runs']} runs")
