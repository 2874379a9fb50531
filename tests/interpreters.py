"""The CPythons on this machine that segdbg supports, and that can load what the tests compile."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

from segdbg.capture.cpython.builds.layout import known_builds
from tests.platform_skips import ON_MUSL

_NAME = re.compile(r"python(3(\.\d+t?)?)?")
_QUESTION = """
import os, sys
print(sys.implementation.name, "3.%d%s" % (sys.version_info[1], "t" * ("t" in sys.abiflags)))
print("musl" if "musl" in getattr(sys.implementation, "_multiarch", "") else "other")
print(os.path.realpath(sys.executable))
"""


def found_interpreters() -> list[str]:
    """Every distinct one: this one, those on PATH, pyenv's, the system's, and those in $SEGDBG_TEST_PYTHONS."""
    return list(_builds())


def build_of(python: str) -> str:
    """The build of a found interpreter, such as `3.14t`."""
    return _builds()[python]


@functools.cache
def _builds():
    found = {}
    for candidate in dict.fromkeys(map(os.path.realpath, _candidates())):
        answer = subprocess.run([candidate, "-ISc", _QUESTION], capture_output=True, text=True, timeout=60)
        if answer.returncode == 0:
            implementation, build, libc, executable = answer.stdout.strip().split(maxsplit=3)
            if implementation == "cpython" and build in known_builds() and (libc == "musl") == ON_MUSL:
                found[executable] = build
    return dict(sorted(found.items(), key=lambda item: (list(known_builds()).index(item[1]), item[0])))


def _candidates():
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders = [*map(Path, os.get_exec_path()), Path("/usr/bin"), *pyenv.glob("versions/*/bin")]
    yield sys.executable
    yield from filter(None, os.environ.get("SEGDBG_TEST_PYTHONS", "").split(":"))
    for folder in folders:
        # A shim is slow, and only leads to one of pyenv's versions.
        if folder.name != "shims":
            yield from (path for path in folder.glob("python*") if _NAME.fullmatch(path.name) and path.exists())
