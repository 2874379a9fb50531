"""`segdbg doctor`: check each thing that capture needs, then capture a real crash."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from enum import Enum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from segdbg.capture.gdb.locate import check_gdb, gdb_path
from segdbg.errors import GdbError, SegdbgError, TracingRefused
from segdbg.isolation.choice import best_means
from segdbg.isolation.means import Kind
from segdbg.isolation.scratch import scratch_folder
from segdbg.launch.job.needs_glibc import refuse_guard_on_musl
from segdbg.launch.job.preloading import own_library
from segdbg.launch.watch.seize import check_tracing
from segdbg.linux import permission, proc
from segdbg.model.options import Launcher
from segdbg.model.printable import printable
from segdbg.model.report import Report
from segdbg.native.arch import machines
from segdbg.render.printing import print_text
from segdbg.storage.loading import load

_PATIENCE = 120
# Not `-m segdbg`, which would import from the working folder first.
_SEGDBG = "import sys; sys.path[:] = filter(None, sys.path); from segdbg.cli import main; main()"
_FUNCTION = "crash_on_purpose"
_CRASH = f"""
import faulthandler, resource
def {_FUNCTION}():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler._sigsegv()
{_FUNCTION}()
"""


class Verdict(Enum):
    OK = "ok"
    NOTE = "note"
    """Something is missing that capture can do without."""
    FAIL = "FAIL"


class Check(NamedTuple):
    verdict: Verdict
    subject: str
    result: str
    remedy: str = ""


def doctor(gdb: str | None, python: str | None) -> bool:
    """Whether capture works."""
    works, works_untraced = True, False
    for check in _checks(gdb, python):
        works &= check.verdict is not Verdict.FAIL
        works_untraced |= check.verdict is Verdict.OK and Launcher.preload.value in check.result.split()
        remedy = "".join(f"{'':20}{printable(line)}\n" for line in check.remedy.splitlines())
        print_text(f"{check.verdict.value:6}{check.subject:14}{printable(check.result)}\n{remedy}")
    otherwise = "works here only with --launcher preload" if works_untraced else "cannot work"
    print_text("\nCapture works here.\n" if works else f"\nCapture {otherwise} until what failed is fixed.\n")
    return works


def _checks(gdb: str | None, python: str | None) -> Iterator[Check]:
    found, tracing = _gdb(gdb), _ptrace()
    yield found
    if found.verdict is Verdict.FAIL:
        yield tracing
        return
    can_trace = tracing.verdict is Verdict.OK
    interpreter = (
        shutil.which(python) if python else shutil.which("python") or shutil.which("python3") or sys.executable
    )
    yield tracing
    if can_trace:
        yield _attach()
        yield _other_users()
    try:
        if interpreter is None:
            raise SegdbgError(f"there is no interpreter to run at {python}", "Give --python the path of one.")
        yield from (_launcher(gdb, interpreter, launcher, can_trace=can_trace) for launcher in Launcher)
        if can_trace:
            default = Launcher.watch if machines.is_this_one_supported() else Launcher.gdb
            report = _capture(gdb, interpreter, "--launcher", default.value)
            yield _python_frames(report, interpreter)
            yield _py_bt(_capture(gdb, interpreter, "--python-frames", "py-bt"))
            yield _native_frames(report)
            yield _guard()
    except SegdbgError as error:
        yield Check(Verdict.FAIL, "a real crash", error.cause, error.remedy)
    yield isolation_check()


def _gdb(asked: str | None) -> Check:
    try:
        path = gdb_path(asked)
        return Check(Verdict.OK, "gdb", f"{check_gdb(path)} with Python 3, at {path}")
    except GdbError as error:
        return Check(Verdict.FAIL, "gdb", error.cause, error.remedy)


def _ptrace() -> Check:
    try:
        permission.require_own_proc()
        check_tracing()
    except TracingRefused as refusal:
        return Check(Verdict.FAIL, "ptrace", refusal.cause, refusal.remedy)
    return Check(Verdict.OK, "ptrace", "segdbg may trace the jobs that it starts")


def _attach() -> Check:
    if not machines.is_this_one_supported():
        return Check(Verdict.NOTE, "attach", f"attach, core and following children need {machines.SUPPORTED_NAMES}")
    if permission.yama_scope() and not permission.may_trace_others(own := proc.status("self")):
        remedy = f"{permission.privilege_remedy(own)} Or allow it: sudo sysctl kernel.yama.ptrace_scope=0"
        return Check(Verdict.NOTE, "attach", "Yama allows only root to attach to a running process", remedy)
    return Check(Verdict.OK, "attach", "Yama does not stand in the way")


def _other_users() -> Check:
    own = proc.status("self")
    if permission.may_trace_others(own):
        return Check(Verdict.OK, "other users", "a worker that drops privileges can be read")
    result = "a worker that changes its user, or is marked not dumpable, gets a report without stacks"
    return Check(Verdict.NOTE, "other users", result, permission.privilege_remedy(own))


def _guard() -> Check:
    try:
        refuse_guard_on_musl()
        own_library("guard")
    except SegdbgError as error:
        return Check(Verdict.NOTE, "--guard", error.cause, error.remedy)
    return Check(Verdict.OK, "--guard", "its library is installed")


def isolation_check() -> Check:
    try:
        with scratch_folder() as (folder, _):
            means = best_means(folder, os.getcwd(), os.environ)
    except SegdbgError as error:
        return Check(Verdict.NOTE, "isolation", f"none: {error.cause}", error.remedy)
    except FileNotFoundError:
        return Check(Verdict.NOTE, "isolation", "unknown: the working folder has been deleted")
    if means.kind is Kind.LAYER:
        return Check(Verdict.OK, "isolation", "layer: each trial runs in a throw-away layer over your files")
    result = "copy: each trial runs in a private copy of the working folder"
    if means.own_mounts:
        return Check(Verdict.OK, "isolation", result, "A layer takes overlays, which Linux 5.11 and later allow.")
    return Check(Verdict.OK, "isolation", f"{result}, at another path", "A layer takes user namespaces.")


def _launcher(gdb: str | None, interpreter: str, launcher: Launcher, *, can_trace: bool) -> Check:
    subject, option = "launcher", f"--launcher {launcher.value}"
    if not can_trace and launcher is not Launcher.preload:
        return Check(Verdict.NOTE, subject, f"{option} needs ptrace")
    try:
        check = _native_frames(_capture(gdb, interpreter, *option.split()))
    except SegdbgError as error:
        check = Check(Verdict.FAIL, subject, error.cause, error.remedy)
    if check.verdict is Verdict.OK:
        return Check(Verdict.OK, subject, f"{option} works")
    return Check(Verdict.NOTE, subject, f"{option} does not work: {check.result}", check.remedy)


@cache
def _capture(gdb: str | None, interpreter: str, *asked: str) -> Report:
    with tempfile.TemporaryDirectory() as out:
        frames = [] if "--python-frames" in asked else ["--python-frames", "memory"]
        options = [*asked, *frames, "--out", out, "--gdb", gdb_path(gdb), "--timeout", str(_PATIENCE)]
        command = [sys.executable, "-c", _SEGDBG, "run", *options, "--", interpreter, "-I", "-c", _CRASH]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        saved = next(Path(out).iterdir(), None)
        if saved is None:
            raise SegdbgError(f"no report was made (exit status {done.returncode})", done.stderr[-1000:])
        return load(saved)[0]


def _has_python_frames(report: Report) -> bool:
    return report.python_location is not None and report.python_location.function == _FUNCTION


def _python_frames(report: Report, interpreter: str) -> Check:
    version = f"{report.process.python_version or 'of unknown version'} at {interpreter}"
    if _has_python_frames(report):
        return Check(Verdict.OK, "Python", f"{version}: frames are read from memory")
    remedy = "Reports will have the native stack only, unless py-bt works. CPython 3.8 to 3.15 is supported."
    return Check(Verdict.NOTE, "Python", f"{version}: its frames cannot be read from memory", remedy)


def _py_bt(report: Report) -> Check:
    if _has_python_frames(report):
        return Check(Verdict.OK, "py-bt", "works too")
    why = next((gap.why for gap in report.gaps if "py-bt" in gap.what), "it gave no frames")
    return Check(
        Verdict.NOTE, "py-bt", f"not available: {why}", "It is only a fallback for frames that memory does not give."
    )


def _native_frames(report: Report) -> Check:
    thread = report.crashed_thread
    count = sum(frame.kind == "native" for frame in thread.frames) if thread else 0
    if count > 1 and report.signal:
        return Check(Verdict.OK, "a real crash", f"{report.signal.name} captured, with {count} native frames")
    gap = next(iter(report.gaps), None)
    return Check(
        Verdict.FAIL, "a real crash", f"no native stack{f': {gap.why}' if gap else ''}", (gap and gap.remedy) or ""
    )
