"""`segdbg shrink` beside pysource-minimize, on one long script: `python benchmarks/shrinking.py [TOOL...]`.

It needs g++ and `pip install pysource-minimize`.
"""

import json
import re
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCRIPT = ROOT / "tests" / "programs" / "long_pipeline.py"
SEGDBG = Path(sys.executable).with_name("segdbg")
ARGUMENTS = ["./libengine.so", "--dry-run"]


def with_segdbg(folder: Path) -> tuple[str, int]:
    command = [SEGDBG, "shrink", "--", sys.executable, SCRIPT, *ARGUMENTS]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout, int(re.findall(r"in (\d+) runs", done.stderr)[0])


def with_pysource_minimize(folder: Path) -> tuple[str, int]:
    from pysource_minimize import minimize

    runs = 0

    def crashes(source: str) -> bool:
        nonlocal runs
        runs += 1
        (folder / "tried.py").write_text(source)
        try:
            done = subprocess.run([sys.executable, "tried.py", *ARGUMENTS], cwd=folder, capture_output=True, timeout=5)
        except subprocess.TimeoutExpired:
            return False
        return done.returncode == -signal.SIGSEGV

    return minimize(SCRIPT.read_text(), crashes), runs


def place_of_crash(source: str, folder: Path) -> tuple[str, str]:
    (folder / "result.py").write_text(source)
    subprocess.run([SEGDBG, "run", "--", sys.executable, "result.py", *ARGUMENTS], cwd=folder, capture_output=True)
    report = json.loads(subprocess.check_output([SEGDBG, "show", "--format", "json"], cwd=folder))
    return report["culprit"]["offset"], report["signal"]["address"]


def main() -> None:
    tools = {"segdbg": with_segdbg, "pysource-minimize": with_pysource_minimize}
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for name in sys.argv[1:] or tools:
        with tempfile.TemporaryDirectory() as scratch:
            folder, source = Path(scratch), ROOT / "samples" / "cpp" / "engine.cpp"
            subprocess.run(["g++", "-shared", "-fPIC", "-O1", source, "-o", folder / "libengine.so"], check=True)
            before = cpu_seconds()
            small, runs = tools[name](folder)
            took = cpu_seconds() - before
            is_same = place_of_crash(small, folder) == place_of_crash(SCRIPT.read_text(), folder)
        lines = sum(bool(line.strip()) for line in small.splitlines())
        print(f"{name}: {lines} lines, {runs} runs, {took:.0f} CPU s, same instruction and address: {is_same}\n{small}")


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


if __name__ == "__main__":
    main()
