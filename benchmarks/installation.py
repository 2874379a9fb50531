"""Time reading a live job's packages, machine and GPU stack, with its environment filled up to 300 packages.

It also times a search of every RECORD for one file, which segdbg does by hand because the standard library is many
times slower at it.

python benchmarks/installation.py PYTHON "import torch"
"""

import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from segdbg.capture.environment.gpu import describe_gpu_stack
from segdbg.capture.environment.machine import describe_machine
from segdbg.capture.environment.packages.installation import Installation
from segdbg.capture.environment.packages.sites import Site
from segdbg.linux.job_files import JobFiles
from segdbg.model.facts import Module

FILLERS = 285
WAIT = "\nimport json, sys; print(json.dumps(sys.path), flush=True); sys.stdin.read()"


def fill(site):
    for number in range(FILLERS):
        metadata = site / f"filler{number}-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: filler{number}\nVersion: 1.0\n\n" + "Description.\n" * 500)
        (metadata / "RECORD").write_text("".join(f"filler{number}/m{n}.py,sha256={'x' * 43},9\n" for n in range(200)))


def describe(pid, search_path, libraries):
    root, executable = "/", os.readlink(f"/proc/{pid}/exe")
    installation = Installation(
        root, executable=executable, argv0=None, search_path=search_path, environ=os.environ, files=libraries
    )
    modules = installation.describe([Module(path=path) for path in libraries], set(libraries[:10]))
    describe_gpu_stack(describe_machine(pid, root, os.environ), root, modules, os.environ)
    return installation.packages()


def compare_record_searches(folders):
    start = time.perf_counter()
    for folder in folders:
        Site(JobFiles("/"), folder).listing("absent.so")
    middle = time.perf_counter()
    for distribution in importlib.metadata.distributions(path=folders):
        any(str(file) == "absent.so" for file in distribution.files or ())
    own, standard = 1000 * (middle - start), 1000 * (time.perf_counter() - middle)
    print(f"searching every RECORD: segdbg {own:.0f} ms, importlib.metadata {standard:.0f} ms")


def main(python, code):
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, "site-packages")
        fill(site)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([python, "-c", code + WAIT], **pipes) as job:
            search_path = [*json.loads(job.stdout.readline()), str(site)]
            maps = Path(f"/proc/{job.pid}/maps").read_text().splitlines()
            libraries = sorted({line[line.index("/") :] for line in maps if " r-xp " in line and "/" in line})
            times = []
            for _ in range(9):
                start = time.perf_counter()
                packages = describe(job.pid, search_path, libraries)
                times.append(1000 * (time.perf_counter() - start))
        compare_record_searches(search_path)
    print(f"{len(packages)} packages, {len(libraries)} libraries")
    print(f"first {times[0]:.0f} ms, median {statistics.median(times):.0f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
