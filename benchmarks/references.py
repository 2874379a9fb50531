"""How long `investigate` takes to find one bad call among a million, beside the job's own time."""

import json
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

SEGDBG = str(Path(sys.executable).with_name("segdbg"))
EXTENSION = Path(__file__).resolve().parent.parent / "tests/programs/careless.c"
JOB = """
import careless

records = [b"%d " % number + bytes({size}) for number in range(1000)]
damaged = [b"!".ljust(1 << 20)]  # so large that it is unmapped as it dies, and the job always crashes
total = 0
for number in range(1_000_000):
    try:
        total += careless.checksum(damaged[0] if number == 654_321 else records[number % 1000])
    except ValueError:
        pass
print(total, sum(map(len, [*damaged, *map(bytearray, records), *damaged])))
"""


def measure(rounds: int) -> None:
    include = sysconfig.get_paths()["include"]
    subprocess.run(["gcc", "-O2", "-g", "-shared", "-fPIC", f"-I{include}", EXTENSION, "-o", "careless.so"], check=True)
    for size in (8, 100, 256):
        Path("job.py").write_text(JOB.format(size=size))
        bare = statistics.median(_timed([sys.executable, "job.py"])[0] for _ in range(rounds))
        seconds, output = _timed(
            [SEGDBG, "investigate", "--offline", "--format", "json", "--", sys.executable, "job.py"]
        )
        report = json.loads(output)
        dropped = (report.get("memory_error") or {}).get("dropped")
        print(
            f"  records of {size} bytes: bare {bare:.2f} s, investigate {seconds:.1f} s ({seconds / bare:.0f}×), "
            f"{report['investigation']['runs']} runs, found {dropped and dropped['frames'][0]['function']}"
        )


def _timed(command: list[str]) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    return time.perf_counter() - started, done.stdout
