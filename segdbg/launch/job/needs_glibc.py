"""The guard is built for glibc. musl's loader would refuse it, and so the job would not start."""

import os
import shutil
import sys
from contextlib import closing, suppress

from segdbg.errors import SegdbgError
from segdbg.frames.libraries import is_musl
from segdbg.native.elf.elf_file import ElfFile
from segdbg.native.elf.imports import loader

_LONGEST_FIRST_LINE = 256
_MOST_INTERPRETERS = 4  # as many scripts as the kernel follows


def refuse_guard_on_musl(program: str | None = None) -> None:
    """For the job's first program, and for segdbg's own Python, beside which the guard cannot even be built."""
    for name in filter(None, (program, sys.executable)):
        if _runs_on_musl(name):
            raise SegdbgError(
                f"the guard needs glibc, and {name} runs on musl",
                "Run segdbg and the job on glibc, as in Docker's python:slim. Here, PYTHONMALLOC=debug finds some "
                "misuse of Python's own memory.",
            )


def _runs_on_musl(name: str) -> bool:
    with suppress(OSError):
        for _ in range(_MOST_INTERPRETERS):
            with closing(ElfFile(shutil.which(name) or "")) as file:
                line = os.fsdecode(file.read(0, _LONGEST_FIRST_LINE).partition(b"\n")[0].partition(b"\0")[0])
                if not line.startswith("#!"):
                    return is_musl(loader(file))
            words = (word for word in line[2:].split() if os.path.basename(word) != "env" and word[0] != "-")
            name = next(words, "")
    return False
