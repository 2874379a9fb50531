"""What isolation adds to a trial, and what running trials side by side saves."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from comparing import difference

from segdbg.experiments.running import RealRunner
from segdbg.experiments.trial import Limits, Trial
from segdbg.isolation.choice import candidates
from segdbg.isolation.means import IN_PLACE, Kind
from segdbg.isolation.scratch import scratch_folder

SEGDBG = str(Path(sys.executable).with_name("segdbg"))
TRIALS = 40
JOB = """
import ctypes, os
open("result", "w").write(str(sum(number * number for number in range(5_000_000))))
"PYTHONASYNCIODEBUG" in os.environ and ctypes.string_at(0)
"""


def isolation() -> None:
    """In a project of 100 files. The kinds take turns, and each figure is a median."""
    Path("project").mkdir(exist_ok=True)
    for number in range(100):
        Path(f"project/{number}.py").write_text("pass\n" * 1000)
    trial = Trial([sys.executable, "-c", "pass"], os.environ, os.path.abspath("project"))
    every = list(candidates(os.environ, reaches_out=False))
    kinds = {
        "in place": IN_PLACE,
        "a layer": every[0],
        "a copy, with mounts": next(means for means in every if means.kind is Kind.COPY),
        "a copy, at another path": every[-1],
    }
    with scratch_folder() as scratch, closing(RealRunner(trial, scratch, in_place=True, reaches_out=False)) as runner:
        each = {name: runner.sandboxes_of(means) for name, means in kinds.items()}
        times: dict[str, list[float]] = {name: [] for name in kinds}
        for _ in range(TRIALS):
            for name, runner.sandboxes in each.items():
                started = time.perf_counter()
                handle = runner.start(trial, Limits(60, 0, 1))
                while not runner.ended([handle]):
                    pass
                assert (run := handle.end()).status == 0, (name, run)
                runner.close()  # the kernel's tidying up counts too
                times[name].append(time.perf_counter() - started)
    bare = times.pop("in place")
    print(f"  a trial in place: {statistics.median(bare) * 1000:.0f} ms")
    for name, taken in times.items():
        print(f"    {name}: {difference(bare, taken)}")


def side_by_side(rounds: int) -> None:
    Path("job.py").write_text(JOB)
    times: dict[str, list[float]] = {"--jobs=1": [], "--offline": []}
    for _ in range(rounds):
        for option, taken in times.items():
            command = [SEGDBG, "investigate", option, "--", sys.executable, "job.py"]
            started = time.perf_counter()
            subprocess.run(command, env=os.environ | {"PYTHONASYNCIODEBUG": "1"}, capture_output=True, check=True)
            taken.append(time.perf_counter() - started)
    alone, shared = times.values()
    print(f"  investigate: {statistics.median(alone):.1f} s with --jobs 1; by default {difference(alone, shared)}")
