"""What segdbg costs, beside the bare job, plain gdb, and a core file read by pystack.

Run it with `make bench`, or name some parts: `make bench BENCH="start crashes"`. Rivals take turns, so that a busy
moment hits them alike. Each figure is a median, and a difference is printed only if it stands out from the noise.
"""

import ctypes
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import curing
import hung_jobs
import jobs
import references
import trials
from comparing import difference

BIN = Path(sys.executable).parent
SEGDBG, PYSTACK = str(BIN / "segdbg"), str(BIN / "pystack")
ROUNDS = int(os.environ.get("ROUNDS", "9"))
VALGRIND_PATIENCE = 120
PR_SET_CHILD_SUBREAPER = 36
GDB = ["gdb", "-nx", "-batch", "-ex", "run", "-ex", "bt", "--args"]
Rival = Callable[[], object]


def python(source: str) -> list[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=".", delete=False) as script:
        script.write(source)
    return [sys.executable, script.name]


def traced(job: list[str], *options: str) -> list[str]:
    return [SEGDBG, "run", *options, "--", *job]


def launchers(job: list[str]) -> dict[str, list[str] | Rival]:
    return {"bare": job, "watch": traced(job), "preload": traced(job, "--launcher", "preload")}


def execute(command: list[str], core_limit: int = 0) -> int:
    """Returns the peak memory of its largest process, in MB. stderr is a pipe, so that the relay is at work."""
    resource.setrlimit(resource.RLIMIT_CORE, (core_limit, resource.RLIM_INFINITY))
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr
    process.stderr.read()
    return os.wait4(process.pid, 0)[2].ru_maxrss // 1024


def dump_core(job: list[str]) -> str:
    for old in Path().glob("core*"):
        old.unlink()
    execute(job, resource.RLIM_INFINITY)
    core = next(Path().glob("core*"), None)
    return str(core or sys.exit("This needs the kernel to write cores to the working folder (kernel.core_pattern)."))


def seconds(work: Rival) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def children(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def costs(rival: list[str] | Rival) -> dict[str, float]:
    """The output relay outlives segdbg. It comes to this process, and its CPU time counts once it is waited for."""
    before, earlier = cpu_of_children(), children(os.getpid())
    elapsed = seconds(rival if callable(rival) else lambda: execute(rival))
    for orphan in set(children(os.getpid())) - set(earlier):
        os.waitpid(int(orphan), 0)
    return {"elapsed": elapsed, "CPU": cpu_of_children() - before}


def race(title: str, rivals: dict[str, list[str] | Rival], rounds: int = ROUNDS) -> None:
    """The first rival is the baseline. One round warms the caches."""
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    results = [{name: costs(rival) for name, rival in rivals.items()} for _ in range(rounds + 1)][1:]
    prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    first, *others = rivals
    print(f"{title}, {rounds} rounds:")
    for measure in ("CPU", "elapsed"):
        taken = {name: [result[name][measure] for result in results] for name in rivals}
        print(f"  {measure} time, {first}: {statistics.median(taken[first]) * 1000:.0f} ms")
        for name in others:
            print(f"    {name}: {difference(taken[first], taken[name])}", flush=True)


def start() -> None:
    race("--help", {"import typer": [sys.executable, "-c", "import typer"], "segdbg": [SEGDBG, "--help"]}, 21)


def added() -> None:
    """$OTHER_SEGDBG names another version's command, to be timed in turn."""
    job, other = python(""), os.environ.get("OTHER_SEGDBG")
    race("an empty job", launchers(job) | ({"other": [other, *traced(job)[1:]]} if other else {}), 5 * ROUNDS)
    timed = "import time; start = time.perf_counter(); import segdbg; print(time.perf_counter() - start)"
    times = [float(subprocess.check_output(python(timed))) for _ in range(ROUNDS)]
    print(f"import segdbg: {statistics.median(times) * 1000:.1f} ms")


def healthy() -> None:
    for title, source in jobs.HEALTHY.items():
        race(title, launchers(python(source)), 3 * ROUNDS)


def stops() -> None:
    """How often segdbg lets a stopped thread go on. strace follows segdbg alone, and the load hardly moves a count."""
    for title, source in {"an empty job": "", **jobs.HEALTHY}.items():
        counted = []
        for launcher in ("watch", "preload"):
            execute(["strace", "-o", "calls", "-e", "trace=ptrace", *traced(python(source), "--launcher", launcher)])
            resumed = re.findall(r"^ptrace\(PTRACE_(?:CONT|SYSCALL|LISTEN)\b", Path("calls").read_text(), re.MULTILINE)
            counted.append(f"{launcher} {len(resumed):,}")
        print(f"ptrace stops, {title}: {', '.join(counted)}", flush=True)


def busy() -> None:
    """With every core taken, the tracer's polling must not starve the job."""
    spinners = [subprocess.Popen(python("while True: pass")) for _ in os.sched_getaffinity(0)]
    try:
        for title, source in jobs.HEALTHY.items():
            race(f"{title}, every core busy", launchers(python(source)))
    finally:
        for spinner in spinners:
            spinner.kill()


def crashes() -> None:
    for title, source in {"a ctypes crash": jobs.CTYPES_CRASH, "a torch crash": jobs.TORCH_CRASH}.items():
        job = python(source)
        race(
            title,
            {
                "core + pystack": lambda job=job: execute([PYSTACK, "core", "--native-all", dump_core(job)]),
                "segdbg": traced(job),
                "gdb": [*GDB, *job],
            },
        )
    job = python(jobs.TORCH_CRASH)
    print(f"peak memory of a torch capture: segdbg {execute(traced(job))} MB, gdb {execute([*GDB, *job])} MB")


def repeats() -> None:
    counts = {f"{count} in turn": traced(python(jobs.CRASHES_IN_TURN.format(count=count))) for count in (1, 60)}
    race("crashes at one place", counts)


def threads() -> None:
    race("a capture", {f"{n} threads": traced(python(jobs.THREADS_CRASH.format(threads=n))) for n in (1, 50, 500)})


def burst() -> None:
    """How long workers that crash together are held, beside the time of one report."""
    one = statistics.median(seconds(lambda: execute(traced(python(jobs.CTYPES_CRASH)))) for _ in range(ROUNDS))
    command = traced(python(jobs.WORKERS_CRASH.format(workers=25)))
    held = statistics.median(float(subprocess.run(command, capture_output=True).stdout) for _ in range(3))
    print(
        f"25 workers that crash together are dead after {held:.2f} s: {held / one:.1f} times one report's {one:.2f} s"
    )


def guard() -> None:
    """valgrind takes minutes, so it runs once."""
    for title, source in {"torch training": jobs.TORCH_TRAINING, "JSON round trips": jobs.JSON_ROUND_TRIPS}.items():
        job = python(source)
        race(title, {"bare": job, "--guard": traced(job, "--guard"), "--guard-all": traced(job, "--guard-all")})
        peaks = [execute(command) for command in (job, traced(job, "--guard"), traced(job, "--guard-all"))]
        valgrind = ["env", "PYTHONMALLOC=malloc", "timeout", str(VALGRIND_PATIENCE), "valgrind", "-q", *job]
        taken = seconds(lambda command=valgrind: execute(command))
        print(f"  peak MB: {peaks}; valgrind {taken:.0f} s{', unfinished' * (taken > VALGRIND_PATIENCE)}", flush=True)


def relay() -> None:
    job = python(jobs.LOUD.format(megabytes=1024))
    through_cat = ["sh", "-c", '"$@" 2>&1 >/dev/null | cat >/dev/null', "sh"]
    race("1 GB of output", {"bare": [*through_cat, *job], "segdbg": [*through_cat, *traced(job)]})
    drain = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    with drain, subprocess.Popen(traced(job), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=drain.stdin) as run:
        assert run.stdout
        run.stdout.readline()
        family = [str(run.pid), *children(run.pid)]
        own = [pid for pid in family if status(pid)["TracerPid"] == "0"]
        total = sum(int(status(pid)["VmHWM"].split()[0]) for pid in own) // 1024
        print(f"memory while waiting, after that output: {total} MB in {len(own)} processes")


def status(pid: str) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def attach() -> None:
    with subprocess.Popen(python(jobs.PAUSE_METER), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as meter:

        def pause(command: list[str]) -> float:
            assert meter.stdout
            for action in (["true"], command):
                execute(action)
                print(file=meter.stdin, flush=True)
                longest = float(meter.stdout.readline())
            return longest

        pid = str(meter.pid)
        rivals = {
            "segdbg": [SEGDBG, "attach", pid],
            "gdb": ["gdb", "-nx", "-batch", "-p", pid, "-ex", "thread apply all bt"],
            "pystack": [PYSTACK, "remote", "--native", pid],
        }
        columns = zip(*([pause(command) for command in rivals.values()] for _ in range(ROUNDS)), strict=True)
        cells = (
            f"{name} {statistics.median(column) * 1000:.0f} ms" for name, column in zip(rivals, columns, strict=True)
        )
        print(f"pause of an attach, 9 threads: {', '.join(cells)}")


def hangs() -> None:
    hung_jobs.compare(ROUNDS)


def kills() -> None:
    hung_jobs.hold_of_killed(ROUNDS)


def cures() -> None:
    curing.measure()


def counts() -> None:
    references.measure(ROUNDS)


def experiments() -> None:
    trials.isolation()
    trials.side_by_side(ROUNDS)


def cores() -> None:
    for megabytes in (200, 2048):
        command = [SEGDBG, "core", dump_core(python(jobs.LARGE_CRASH.format(megabytes=megabytes)))]
        print(f"a {megabytes} MB core: {execute(command)} MB, {seconds(lambda c=command: execute(c)):.2f} s")


def install_packages(count: int) -> None:
    """Records of made-up packages, beside the scripts and so on their path."""
    for number in range(count):
        record = Path(f"package{number}-1.0.dist-info")
        record.mkdir()
        (record / "METADATA").write_text(f"Name: package{number}\nVersion: 1.0\n")
        (record / "RECORD").write_text("".join(f"package{number}/module{n}.py,,\n" for n in range(200)))


HEALTHY, CRASHING = (start, added, healthy, stops, busy, guard, relay), (crashes, repeats, threads, burst, cores)
PARTS = {part.__name__: part for part in (*HEALTHY, *CRASHING, attach, hangs, kills, experiments, cures, counts)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        install_packages(300)
        for name in sys.argv[1:] or PARTS:
            PARTS[name]()
