"""Time `segdbg list` on many copies of one report: `python benchmarks/listing.py [REPORT]`.

Without a REPORT it makes one of the size that a crash in torch gives.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from segdbg.model.facts import Frame, Mapping, Module, Process, Signal, Thread
from segdbg.model.report import Culprit, Report
from segdbg.storage.loading import load
from segdbg.storage.saving import encode

COUNTS = (1_000, 10_000)
SIGNATURES = 20
SEGDBG = Path(sys.executable).with_name("segdbg")


def torch_sized() -> Report:
    paths = [f"/opt/venv/lib/python3.11/site-packages/torch/lib/libtorch_part_{number}.so" for number in range(90)]
    name = "void at::native::kernel<c10::function_ref<void (char**, long const*, long)>>(at::TensorIteratorBase&)"
    frames = [Frame(kind="native", function=name, symbol=name, module=path, offset="0x78c084b") for path in paths]
    return Report(
        kind="crash",
        signal=Signal(name="SIGSEGV", address="0x8", access="read"),
        threads=[Thread(tid=1, crashed=True, frames=frames)],
        modules=[Module(path=path, build_id="9f" * 20, package="torch", version="2.4.0") for path in paths],
        mappings=[Mapping(start="0x7f3a1c000000", end="0x7f3a1c001000", permissions="r--p", path=p) for p in paths * 5],
        culprit=Culprit(function=name, module=paths[0], package="torch", version="2.4.0"),
    )


def add_copies(report: Report, folder: Path, numbers: range) -> None:
    for number in numbers:
        process = Process(pid=number, rank=number, host=f"node-{number // 8}")
        stamp = f"2026-03-01T10:15:02.{number:06}+00:00"
        (folder / str(number)).mkdir()
        (folder / str(number) / "report.txt").touch()
        copy = replace(report, process=process, time=stamp, signature=f"v1-{number % SIGNATURES}")
        (folder / str(number) / "report.json").write_bytes(encode(copy))


def measure(folder: Path) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([SEGDBG, "list", folder], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return (
        f"{seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss // 1024} MB in its largest process"
        if status == 0
        else "failed"
    )


def main() -> None:
    report = load(Path(sys.argv[1]))[0] if sys.argv[1:] else torch_sized()
    with tempfile.TemporaryDirectory() as folder:
        for done, count in zip((0, *COUNTS), COUNTS, strict=False):
            add_copies(report, Path(folder), range(done, count))
            print(f"{count:,} reports of {len(encode(report)) // 1000} kB: {measure(Path(folder))}")


if __name__ == "__main__":
    main()
