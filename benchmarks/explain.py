"""Time and peak memory of `segdbg explain` on large logs: python benchmarks/explain.py [MEGABYTES]"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SEGDBG = Path(sys.executable).with_name("segdbg")
CRASH = (Path(__file__).parent.parent / "tests/logs/recorded/faulthandler_c.log").read_text()
FILLERS = {
    "a training log": "2026-01-02T10:11:12.0000010Z [rank3]: INFO step 1200 loss=0.4312 lr=3e-4 Saving to ckpt/12.pt\n",
    "colours and bars": "\x1b[36m(Trainer pid=5120)\x1b[0m \r 25%|██▌       | 12/48 [00:03<00:09,  3.91it/s]\n",
    "Python tracebacks": 'Traceback (most recent call last):\n  File "/app/job.py", line 4, in load\nOSError: retry\n',
    "addresses": "DEBUG #12 buffer <Tensor at 0x7f3a10c413d6> [0x10] signal=ready @ stream 7\n",
    "empty lines": "\n",
    "one line": "x",
    "one line of brackets": "([#0 ",
    "nothing but crashes": CRASH,
    "false alarms": "INFO installed a handler for SIGSEGV in worker 12, as for every other signal\n",
}


def measure(log: Path) -> tuple[float, float, float, int]:
    start = time.perf_counter()
    process = subprocess.Popen([SEGDBG, "explain", log], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, status


def main() -> None:
    megabytes = int(sys.argv[1]) if sys.argv[1:] else 100
    print(f"{megabytes} MB, then a crash     wall s   CPU s  peak MB")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "job.log"
        for name, filler in FILLERS.items():
            block = filler.encode() * (1_000_000 // len(filler.encode()))
            with log.open("wb") as file:
                file.writelines([block] * megabytes + [CRASH.encode()])
            wall, cpu, memory, status = measure(log)
            print(f"{name:24} {wall:7.1f} {cpu:7.1f} {memory:8.0f}{'  FAILED' * bool(status)}", flush=True)


if __name__ == "__main__":
    main()
