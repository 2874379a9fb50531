"""A job may map the start of a library to read it, as a symbolizer does. That mapping is no second copy of its code."""

import subprocess
from pathlib import Path

import pytest

from tests.harness import crashed_thread, functions

# The array is too large for any hole, so the library is the lowest mapping and there is room below it.
SOURCE = """
#include <fcntl.h>
#include <sys/mman.h>
extern char __ehdr_start[];
char large[64 << 20];
int inner(int *cell) { return *cell; }
int outer(const char *path) {
    char *wanted = __ehdr_start - 0x80000;
    return mmap(wanted, 4096, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY), 0) == wanted && inner(0);
}
"""


@pytest.mark.parametrize("mapped", ["libc.so.6", "libreader.so"])
def test_the_code_above_it_keeps_its_names(segdbg, job, mapped):
    library = segdbg.folder / "libreader.so"
    subprocess.run(["gcc", "-shared", "-fPIC", segdbg.script(SOURCE, "reader.c"), "-o", library], check=True)
    paths = [library, *Path("/proc/self/maps").read_text().split()]
    path = next((path for path in map(str, paths) if path.endswith(mapped)), None) or pytest.skip("it needs glibc")
    thread = crashed_thread(segdbg.crash(*job(f"lib.outer({path.encode()})", library)))
    assert functions(thread, "native")[:2] == ["inner", "outer"]
    assert not [frame for frame in thread["frames"] if frame["kind"] == "gap"]
