"""An ordinary user, with a project, a home and a data folder, on machines that allow more or less."""

import functools
import json
import os
import stat
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from tests.harness import SEGDBG, SLOWDOWN

PROGRAMS = Path(__file__).with_name("programs")
USER = 54321


class Machine(NamedTuple):
    isolation: str
    calls: str = ""
    mounts: str = ""
    """What it refuses."""


MACHINES = {
    "layer": Machine("layer"),
    "container": Machine("copy", "unshare,mount"),
    "old kernel": Machine("copy", "seccomp,landlock", "overlay"),
    "masked proc, no tmpfs": Machine("layer", mounts="proc,tmpfs"),
    "no overlays": Machine("copy", mounts="overlay"),
    "container without Landlock": Machine("copy", "unshare,mount,landlock"),
    "closed": Machine("none", "unshare,mount,seccomp,landlock"),
}
EACH_KIND = ["layer", "container", "old kernel"]
EACH_MEANS = [name for name in MACHINES if name != "closed"]


@functools.cache
def has_user_namespaces():
    command = ["unshare", "--user", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "/tmp"]
    return subprocess.run(command, capture_output=True).returncode == 0


class World:
    def __init__(self, folder, machine, shim, warm_cache):
        self.folder, self.machine = folder.resolve(), MACHINES[machine]
        self._shim = functools.cache(shim)  # a second copy would overwrite it under a process that has it loaded
        self.project, self.home, self.data, self.tmp, self.shm = parts = [
            self.folder / name for name in ("project", "home", "data", "tmp", "shm")
        ]
        for part in parts:
            part.mkdir()
        self.folder.chmod(0o755)
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(self.home), "PYTHONDONTWRITEBYTECODE": "1"}
        self.variables |= {name: value for name, value in os.environ.items() if name == "SEGDBG_GDB"}
        self.also_refused, self._warm_cache = "", warm_cache

    def write(self, name, text=""):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def job(self, source):
        self.write("job.py", "import ctypes, os, sys\n" + textwrap.dedent(source).lstrip("\n"))
        return [sys.executable, "job.py"]

    def start(self, *command, env=None, **options):
        for path in self.folder.rglob("*") if os.geteuid() == 0 else ():
            if path.lstat().st_gid == 0:
                os.lchown(path, USER, USER)
        calls, mounts = f"{self.machine.calls},{self.also_refused}", self.machine.mounts
        shim = ["env", f"LD_PRELOAD={self._shim(self.folder)}", f"REFUSED_MOUNTS={mounts}"] if mounts else []
        confined = [sys.executable, PROGRAMS / "as_a_user.py", self.folder, calls, *shim, *command]
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        variables = self.variables | (env or {})
        return subprocess.Popen(list(map(str, confined)), cwd=self.project, env=variables, **defaults | options)

    def run(self, *command, **options):
        with self.start(*command, **options) as process:
            try:
                out, err = process.communicate(timeout=150 * SLOWDOWN)
            finally:
                process.kill()
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def segdbg(self, *arguments, **options):
        """It must leave everything as it was."""
        self._warm_cache(self.home)
        before = self.state()
        done = self.run(SEGDBG, *arguments, **options)
        assert (after := self.state()) == before, {path for path, _ in after.items() ^ before.items()}
        return done

    def investigate(self, *command, options=("--offline",), **more):
        done = self.segdbg("investigate", "--format", "json", *options, "--", *command, **more)
        assert done.stdout, done.stderr
        investigation = json.loads(done.stdout)["investigation"]
        assert investigation["isolation"] == self.machine.isolation
        return investigation

    def state(self):
        """Every file's mode, time and content, but for segdbg's own reports and cache."""
        ignored = {"segdbg-reports", "segdbg", "shim.so", self.folder.parts[2]}
        ignored |= {PROGRAMS.parts[2]} if PROGRAMS.parts[1] == "tmp" else set()  # the checkout's mount point
        found = {}
        for path in self.folder.rglob("*"):
            relative, facts = path.relative_to(self.folder), path.lstat()
            if ignored.isdisjoint(relative.parts) and path.name != ".cache":
                is_small_file = stat.S_ISREG(facts.st_mode) and facts.st_size < 1 << 20
                content = (facts.st_mtime_ns, facts.st_nlink, path.read_bytes()) if is_small_file else None
                found[str(relative)] = facts.st_mode, content
        return found
