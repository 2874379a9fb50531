"""Fixtures for tests that run the real command."""

import functools
import os
import resource
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest
from hypothesis import settings

from tests.harness import PROGRAMS, Segdbg
from tests.isolation import machines
from tests.platform_skips import why_skipped

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
for name in ("SEGDBG_OUT", "NO_COLOR", "FORCE_COLOR", "PYTHONFAULTHANDLER", "PYTHONUNBUFFERED", "RANK"):
    os.environ.pop(name, None)
# A script's `&` and `nohup` ignore these, and the jobs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in (signal.SIGQUIT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """To keep CI short, a test is heavy under another launcher than `watch`, unless it is marked `each_launcher`."""
    for item in items:
        if why := why_skipped(item.nodeid):
            item.add_marker(pytest.mark.skip(why))
        launcher = item.callspec.params.get("launcher") if hasattr(item, "callspec") else None
        if launcher in ("gdb", "preload") and not item.get_closest_marker("each_launcher"):
            item.add_marker(pytest.mark.heavy)


@pytest.fixture
def segdbg(tmp_path):
    """The installed command, run in a folder of the test's own."""
    command = Segdbg(tmp_path)
    yield command
    command.end_started()


@pytest.fixture(params=["watch", "gdb", "preload"])
def launcher(request):
    return request.param


@pytest.fixture(params=["watch", "gdb"])
def tracer(request):
    """The launchers that need ptrace."""
    return request.param


@pytest.fixture(scope="session")
def faults_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("native") / "libfaults.so"
    flags = ["-g", "-O1", "-shared", "-fPIC", "-pthread", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-w"]
    subprocess.run(["g++", *flags, "-Wl,--build-id", PROGRAMS / "faults.cpp", "-o", library], check=True)
    return library


@pytest.fixture
def job(segdbg, faults_library):
    """Writes a script in which `lib` is faults.cpp, and returns its command. The source starts on line 3."""

    def write(source, library=faults_library):
        header = f"import ctypes, os, signal, sys, threading\nlib = ctypes.CDLL({str(library)!r})\n"
        return [sys.executable, segdbg.script(header + textwrap.dedent(source).lstrip("\n"))]

    return write


@pytest.fixture(scope="session")
def refused_mounts(tmp_path_factory):
    """Copies the library into a folder that the user can read."""
    library = tmp_path_factory.mktemp("native") / "shim.so"
    subprocess.run(["gcc", "-shared", "-fPIC", machines.PROGRAMS / "refused_mounts.c", "-o", library], check=True)
    return lambda folder: shutil.copy(library, folder)


@pytest.fixture(scope="session")
def warm_cache(tmp_path_factory):
    """Gives a home the cache of a user who has had a crash before. Without it, gdb indexes libc anew in each trial."""

    @functools.cache
    def made():
        folder = tmp_path_factory.mktemp("cache")
        crash = [sys.executable, "-c", "import os; os.abort()"]
        Segdbg(folder)("run", "--", *crash, env={"XDG_CACHE_HOME": str(folder)})
        return folder / "segdbg"

    return lambda home: (home / ".cache/segdbg").exists() or shutil.copytree(made(), home / ".cache/segdbg")


@pytest.fixture
def world(tmp_path, machine, refused_mounts, warm_cache):
    """A test that uses it is parametrized by `machine`."""
    if not machines.has_user_namespaces():
        pytest.skip("without user namespaces, a job that destroys files cannot be confined")
    return machines.World(tmp_path, machine, refused_mounts, warm_cache)
