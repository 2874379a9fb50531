"""Builds the guard's library. All else is in pyproject.toml."""

import sys
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# The compiler must not turn the guard's own code into calls to the functions that it replaces.
NO_BUILTINS = ["-fno-builtin-malloc", "-fno-builtin-calloc"]
# A tail call would drop the frame from which a stack is recorded.
FLAGS = ["-O2", "-g", "-flto", "-fvisibility=hidden", "-fno-strict-aliasing", "-fno-optimize-sibling-calls"]
GUARD = Extension(
    "segdbg.preload.libsegdbg_guard",
    sorted(glob("segdbg/preload/*.c")),
    depends=["segdbg/preload/guard.h"],
    extra_compile_args=[*FLAGS, *NO_BUILTINS],
    # A job may bring its own libgcc_s, so the guard must not load the system's first.
    extra_link_args=[*FLAGS, *NO_BUILTINS, "-static-libgcc", "-Wl,-z,now,-Bsymbolic-functions", "-ldl", "-pthread"],
    optional=True,
)


class BuildLibrary(build_ext):
    """It is no extension module: it goes into any Python, so it takes nothing from the one that builds it."""

    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", "/") + ".so"

    def get_libraries(self, ext: Extension) -> list[str]:
        return []

    def build_extensions(self) -> None:
        compiler = self.compiler.compiler_so[0]
        self.compiler.set_executables(compiler_so=[compiler, "-fPIC"], linker_so=[compiler, "-shared"])
        super().build_extensions()


setup(ext_modules=[GUARD] if sys.platform == "linux" else [], cmdclass={"build_ext": BuildLibrary})
