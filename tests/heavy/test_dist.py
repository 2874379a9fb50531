"""What `make dist` builds, used as by someone who has no compiler."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.harness import ROOT, findings, functions

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

USE_AFTER_FREE = """
    import ctypes, os
    print(os.confstr("CS_GNU_LIBC_VERSION"), flush=True)
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = libc.malloc(100)
    libc.free(ctypes.c_void_p(block))
    ctypes.memset(block, 0, 8)
    ctypes.string_at(0)
"""
# As threadpoolctl does, it runs Python while the loader's lock is held.
WALKS_THE_LIBRARIES = """
    import ctypes, threading
    inside, allocated = threading.Event(), threading.Event()
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
    def each(*_):
        inside.set()
        return allocated.wait()
    threading.Thread(target=ctypes.CDLL("libc.so.6").dl_iterate_phdr, args=(each, None)).start()
    inside.wait()
    bytes(100_000), "é".encode() * 9999, sorted(range(9999)), repr(list(range(999)))
    allocated.set()
"""


def checkout(folder):
    for name in subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    ).splitlines():
        if not name.startswith("tests/"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    return tmp_path_factory.mktemp("tools")


@pytest.fixture(scope="module")
def dist(tmp_path_factory, tools):
    folder = checkout(tmp_path_factory.mktemp("checkout"))
    subprocess.run(["make", "dist", f"DIST_VENV={tools}"], cwd=folder, check=True)
    return folder / "dist"


def installed(package, folder, path):
    """Returns a function that runs that segdbg, with only `path` on PATH."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    env = os.environ | {"PATH": path}
    subprocess.run([folder / "bin/pip", "install", "--quiet", package], env=env, check=True)
    return lambda *arguments, cwd: subprocess.run(
        [folder / "bin/segdbg", *arguments], cwd=cwd, env=env, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def from_wheel(dist, tmp_path_factory):
    programs = tmp_path_factory.mktemp("no-compiler")
    for name in ("gdb", "sh", "true"):
        (programs / name).symlink_to(shutil.which(name))
    (wheel,) = dist.glob(f"*-py3-none-manylinux_2_28_{platform.machine()}.whl")
    return installed(wheel, tmp_path_factory.mktemp("wheel"), str(programs))


@pytest.fixture(scope="module", params=["this glibc", "glibc 2.28"])
def python(request, tmp_path_factory):
    if request.param == "this glibc":
        return sys.executable
    if not shutil.which("micromamba") or platform.machine() != "x86_64":
        pytest.skip("the old glibc is conda-forge's for x86-64, and comes through micromamba")
    prefix = tmp_path_factory.mktemp("old") / "env"
    packages = ["sysroot_linux-64=2.28", "python=3.12", "patchelf"]
    subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages], check=True)
    old, libc = shutil.copy(prefix / "bin/python", prefix / "bin/old"), prefix / "x86_64-conda-linux-gnu/sysroot/lib64"
    paths = ["--set-interpreter", libc / "ld-2.28.so", "--force-rpath", "--set-rpath", f"{libc}:{prefix}/lib"]
    subprocess.run([prefix / "bin/patchelf", *paths, old], check=True)
    assert (
        subprocess.check_output([old, "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"]) == b"glibc 2.28\n"
    )
    return old


def test_each_wheel_has_every_module_and_library(dist):
    source = dist.parent
    modules = {str(path.relative_to(source)) for path in source.glob("segdbg/**/*.py")}
    libraries = {f"segdbg/preload/libsegdbg_{path.parent.name}.so" for path in source.glob("segdbg/preload/*/*.c")}
    wheels = list(dist.glob("*.whl"))
    assert len(wheels) == len({*filter(shutil.which, ["x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc"])} or {"gcc"})
    for wheel in wheels:
        assert (modules | libraries) - set(zipfile.ZipFile(wheel).namelist()) == set()


def test_the_wheels_doctor_misses_nothing(from_wheel, tmp_path):
    done = from_wheel("doctor", cwd=tmp_path)
    assert done.returncode == 0 and "preload works" in done.stdout and "gcc" not in done.stdout


def test_the_wheels_guard(segdbg, from_wheel, python):
    from_wheel("run", "--guard", "--", python, segdbg.script(USE_AFTER_FREE), cwd=segdbg.folder)
    freed = segdbg.report()["memory_error"]["freed"]
    assert findings(segdbg.report())["use-after-free"] == "certain"
    assert "ffi_call" in functions(freed, "native") and functions(freed, "python") == ["<module>"]


def test_the_wheels_guard_does_not_wait_for_the_loader(segdbg, from_wheel, python):
    script = segdbg.script(WALKS_THE_LIBRARIES)
    done = from_wheel("run", "--guard", "--timeout", "60", "--", python, script, cwd=segdbg.folder)
    assert done.returncode == 0, done.stderr


def test_the_wheels_handler(segdbg, from_wheel, python):
    done = from_wheel("run", "--launcher", "preload", "--", python, segdbg.script(USE_AFTER_FREE), cwd=segdbg.folder)
    assert done.returncode == 139 and segdbg.report()["python_location"]["line"] == 8


def test_the_sdist_installs(segdbg, dist):
    run = installed(*dist.glob("*.tar.gz"), segdbg.folder / "venv", os.environ["PATH"])
    run("run", "--guard", "--", sys.executable, segdbg.script(USE_AFTER_FREE), cwd=segdbg.folder)
    assert findings(segdbg.report())["use-after-free"] == "certain"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("#error broken", "broken"),
        ('int gettid(void); __attribute__((visibility("default"))) int own(void) { return gettid(); }', "gettid"),
    ],
    ids=["it does not compile", "it needs a later glibc"],
)
def test_a_bad_library_fails_the_build(dist, tools, tmp_path, source, said):
    (checkout(tmp_path) / "segdbg/preload/handler/bad.c").write_text(source + "\n")
    done = subprocess.run(["make", "dist", f"DIST_VENV={tools}"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and said in done.stderr and not (tmp_path / "dist").exists()
