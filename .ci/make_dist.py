"""Builds the sdist, and from it a wheel for each CPU that there is a gcc for. Usage: make_dist.py FOLDER

gcc compiles the libraries, as in an install from source, but against an old glibc. The `ziglang` package supplies that
glibc's headers, and stubs with its symbols. Nothing arrives in FOLDER unless every wheel is whole.
"""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GLIBC_MINOR = 28
CPUS = ("x86_64", "aarch64")


def run(*command: object, cwd: Path | None = None, **variables: str) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    done = subprocess.run(words, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nNothing was built, since this failed: {shlex.join(words)}")
    return done


def compiler_for_old_glibc(gcc: str, cpu: str, folder: Path) -> Path:
    """Returns a script that takes gcc's arguments."""

    def zig(command: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        target = ["-target", f"{cpu}-linux-gnu.2.{GLIBC_MINOR}"]
        caches = {"ZIG_GLOBAL_CACHE_DIR": str(folder), "ZIG_LOCAL_CACHE_DIR": str(folder)}
        return run(sys.executable, "-m", "ziglang", command, *target, *arguments, cwd=folder, **caches)

    # zig makes the stubs when it first links something.
    (folder / "empty.c").touch()
    zig("build-lib", "-dynamic", "-lc", "-fno-compiler-rt", "-OReleaseFast", "-fstrip", "empty.c")
    (libc,), (static_part,) = folder.rglob("libc.so.6"), folder.rglob("libc_nonshared.a")
    for stub in list(libc.parent.glob("lib*.so.*")):
        stub.with_name(stub.name.partition(".")[0] + ".so").write_text(f'INPUT("{stub}")\n')
    libc.with_name("libc.so").write_text(f'GROUP("{libc}" "{static_part}" AS_NEEDED(-lld))\n')
    headers = run(gcc, "-print-file-name=include").stdout.splitlines()
    headers += re.findall(r"^ (?!\")(.*/libc/include/[\w-]+)$", zig("cc", "-E", "-v", "empty.c").stderr, re.MULTILINE)
    words = [gcc, "-nostdinc", f"-D__GLIBC_MINOR__={GLIBC_MINOR}", *(f"-isystem{folder / each}" for each in headers)]
    words += [f"-L{libc.parent}", f"-Wl,-rpath-link,{libc.parent}", f"-ffile-prefix-map={sys.prefix}=."]
    script = folder / "cc"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(words)} -ffile-prefix-map="$PWD"=. "$@"\n')
    script.chmod(0o755)
    return script


def check(wheel: Path, cpu: str, compiler: Path) -> None:
    with zipfile.ZipFile(wheel) as contents:
        libraries = [contents.extract(name, compiler.parent) for name in contents.namelist() if name.endswith(".so")]
    # A function that the old glibc lacks is left undefined, with no version, so auditwheel does not see it.
    whole = ["-shared", "-Wl,--no-as-needed,--no-allow-shlib-undefined", "-o", compiler.with_name("whole.so")]
    for library in libraries:
        run(compiler, *whole, library)
    tag = json.loads(run(sys.executable, "-m", "auditwheel", "show", "--json", wheel).stdout)["overall_tag"]
    if tag not in (f"manylinux_2_{minor}_{cpu}" for minor in range(GLIBC_MINOR + 1)):
        sys.exit(f"Nothing was built, since auditwheel finds {wheel.name} fit only for {tag}")


def build_wheel(sdist: Path, cpu: str, gcc: str, scratch: Path) -> Path:
    folder = scratch / cpu
    folder.mkdir()
    compiler = compiler_for_old_glibc(gcc, cpu, folder)
    tag = f"-C--build-option=--plat-name=manylinux_2_{GLIBC_MINOR}_{cpu}"
    build = [sys.executable, "-m", "build", "--wheel", tag, "--outdir", folder, sdist]
    run(*build, CC=str(compiler), SEGDBG_REQUIRE_LIBRARIES="1")
    (wheel,) = folder.glob("*.whl")
    check(wheel, cpu, compiler)
    return wheel


def main(out: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run(sys.executable, "-m", "build", "--sdist", "--outdir", scratch, ROOT)
        (sdist,) = built = list(scratch.iterdir())
        for cpu in CPUS:
            gcc = "gcc" if cpu == platform.machine() else f"{cpu}-linux-gnu-gcc"
            if gcc == "gcc" or shutil.which(gcc):
                built.append(build_wheel(sdist, cpu, gcc, scratch))
            else:
                print(f"No wheel for {cpu}, since {gcc} is not installed.", file=sys.stderr)
        out.mkdir(parents=True, exist_ok=True)
        for file in built:
            print(shutil.copy(file, out))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
