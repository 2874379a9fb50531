"""`segdbg shrink` beside pysource-minimize: `python benchmarks/shrinking.py [TOOL...] [JOB...]`.

It needs g++ and `pip install pysource-minimize`. It fails if segdbg misses its target on one of the two projects.
"""

import json
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import shrinking_jobs

ROOT = Path(__file__).resolve().parent.parent
SEGDBG = Path(sys.executable).with_name("segdbg")
MOST_LINES, MOST_SECONDS = 15, 180
PROJECTS = {"bad-row": shrinking_jobs.ONE_BAD_ROW, "random-cycle": shrinking_jobs.RANDOM_CYCLE}


def write_job(name: str, folder: Path) -> list[str]:
    """Returns the arguments of its main.py."""
    if name in PROJECTS:
        shrinking_jobs.write(PROJECTS[name], folder)
        return []
    shutil.copy(ROOT / "tests" / "programs" / "long_pipeline.py", folder / "main.py")
    source = ROOT / "samples" / "cpp" / "engine.cpp"
    subprocess.run(["g++", "-shared", "-fPIC", "-O1", source, "-o", folder / "libengine.so"], check=True)
    return ["./libengine.so", "--dry-run"]


def with_segdbg(folder: Path, arguments: list[str]) -> tuple[str, int]:
    command = [SEGDBG, "shrink", "--", sys.executable, "main.py", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout, int(re.findall(r"in (\d+) runs", done.stderr)[0])


def with_pysource_minimize(folder: Path, arguments: list[str]) -> tuple[str, int]:
    """It is asked for the same signal, and stopped when the time is up."""
    from pysource_minimize import minimize

    def status_of(script: str, timeout: float | None) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            command = [sys.executable, script, *arguments]
            return subprocess.run(command, cwd=folder, capture_output=True, timeout=timeout).returncode
        return None

    def crashes(source: str) -> bool:
        if time.monotonic() > started + MOST_SECONDS:
            raise TimeoutError
        (folder / "tried.py").write_text(source)
        tried.append((source, status_of("tried.py", limit) == status))
        return tried[-1][1]

    started, tried = time.monotonic(), []
    status = status_of("main.py", None)
    limit = 5 + 2 * (time.monotonic() - started)
    with suppress(TimeoutError):
        return minimize((folder / "main.py").read_text(), crashes), len(tried)
    return min((source for source, did_crash in tried if did_crash), key=len), len(tried)


def crash_of(script: Path, arguments: list[str]) -> object:
    subprocess.run([SEGDBG, "run", "--", sys.executable, script, *arguments], cwd=script.parent, capture_output=True)
    shown = subprocess.run([SEGDBG, "show", "--format", "json"], cwd=script.parent, capture_output=True)
    return shown.returncode or json.loads(shown.stdout)["culprit"]["offset"]


def measure(tool: str, job: str) -> bool:
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as empty:
        arguments = write_job(job, Path(project))
        started, cpu_before = time.monotonic(), cpu_seconds()
        small, runs = TOOLS[tool](Path(project), arguments)
        seconds, cpu = time.monotonic() - started, cpu_seconds() - cpu_before
        (script := Path(empty, "small.py")).write_text(small)
        is_alone = crash_of(script, []) == crash_of(Path(project, "main.py"), arguments)
    lines = sum(bool(line.strip()) for line in small.splitlines())
    private = [each for each in (shrinking_jobs.MARK, *shrinking_jobs.NUMBERS) if each in small]
    print(f"{tool} on {job}: {lines} lines, {runs} runs, {seconds:.0f} s, {cpu:.0f} CPU s, private values: {private},")
    print(f"crashes at the same instruction in an empty folder: {is_alone}\n{small}", flush=True)
    return lines <= MOST_LINES and seconds <= MOST_SECONDS and is_alone and not private


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


TOOLS = {"segdbg": with_segdbg, "pysource-minimize": with_pysource_minimize}


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    tools = [each for each in TOOLS if each in sys.argv] or TOOLS
    jobs = [each for each in sys.argv[1:] if each not in TOOLS] or [*PROJECTS, "long-script"]
    results = {(tool, job): measure(tool, job) for job in jobs for tool in tools}
    if missed := [job for job in PROJECTS if not results.get(("segdbg", job), True)]:
        sys.exit(f"segdbg missed its target on {', '.join(missed)}")


if __name__ == "__main__":
    main()
