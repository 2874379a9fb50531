"""Builds the libraries that run inside a job. All else is in pyproject.toml."""

import os
import subprocess
import sys
from glob import glob

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

FLAGS = ["-O2", "-g", "-flto", "-fvisibility=hidden", "-fno-strict-aliasing", "-Wl,-z,now,-Bsymbolic-functions"]
GUARD = [
    # The compiler must not turn the guard's own code into calls to the functions that it replaces.
    *("-fno-builtin-malloc", "-fno-builtin-calloc"),
    # A tail call would drop the frame from which a stack is recorded.
    "-fno-optimize-sibling-calls",
    # A job may bring its own libgcc_s, so the guard must not load the system's first.
    *("-static-libgcc", "-ldl", "-pthread"),
]
HANDLER = [
    # It names no libc and no version of one, so that it loads into a program that has another.
    *("-nostdlib", "-lgcc", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-fno-builtin"),
    # Its frames are never shown, and gdb 13 dies on some of their debug info.
    "-g0",
    # Each mapping is paid for at the start of every program.
    "-Wl,-z,noseparate-code,-z,norelro,--hash-style=gnu",
]
PROVOKER = ["-U_FORTIFY_SOURCE", "-fno-builtin", "-ldl", "-pthread"]
# Each is for one CPU, and is used where the compiler takes it.
HANDLER_IF_KNOWN = [
    # It moves a handler to another stack, which a shadow stack would not allow.
    *("-fcf-protection=none", "-mbranch-protection=none"),
    # libgcc's atomics would call a function that only glibc has.
    "-mno-outline-atomics",
]


def library(name: str, flags: list[str]) -> Extension:
    def files(suffix: str) -> list[str]:
        return sorted(glob(f"segdbg/preload/*.{suffix}") + glob(f"segdbg/preload/{name}/*.{suffix}"))

    return Extension(
        f"segdbg.preload.libsegdbg_{name}",
        files("c"),
        depends=files("h"),
        extra_compile_args=[flag for flag in FLAGS + flags if not flag.startswith(("-Wl,", "-l"))],
        extra_link_args=FLAGS + flags,
        # An install goes on without a library, and `segdbg doctor` says so. A wheel for others must have them all.
        optional=not os.environ.get("SEGDBG_REQUIRE_LIBRARIES"),
    )


def takes(compiler: str, flag: str) -> bool:
    command = [compiler, "-Werror", flag, "-fsyntax-only", "-xc", "/dev/null"]
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:  # the libraries are optional, and so is a compiler
        return False


class BuildLibrary(build_ext):
    """It is no extension module: it goes into any Python, so it takes nothing from the one that builds it."""

    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", "/") + ".so"

    def get_libraries(self, ext: Extension) -> list[str]:
        return []

    def build_extensions(self) -> None:
        compiler = self.compiler.compiler_so[0]
        self.compiler.set_executables(compiler_so=[compiler, "-fPIC"], linker_so=[compiler, "-shared"])
        known = [flag for flag in HANDLER_IF_KNOWN if takes(compiler, flag)]
        HANDLER_LIBRARY.extra_compile_args += known
        HANDLER_LIBRARY.extra_link_args += known
        super().build_extensions()


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


HANDLER_LIBRARY = library("handler", HANDLER)
LIBRARIES = [library("guard", GUARD), HANDLER_LIBRARY, library("provoker", PROVOKER)]
setup(
    ext_modules=LIBRARIES if sys.platform == "linux" else [],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": WheelForAnyPython},
)
