"""libc and libpython are on nearly every stack, so gdb reads them while segdbg is still importing its capture."""

import os
import re
import time
from contextlib import suppress
from itertools import pairwise

from segdbg.capture.gdb.index_cache import using_index_cache
from segdbg.capture.gdb.invocation import script_command
from segdbg.linux import proc
from segdbg.native.arch import cpus
from segdbg.native.memory import Region

# Shared libraries of these names start at address 0, so their first mapping's address is their bias.
_ON_EVERY_STACK = r"/.*/(?:libc\.so\.6|libpython3[\w.]+\.so\.1\.0)"


def loading_commands(tid: int) -> list[str]:
    """Only for a file that has not changed since the process started, as its build id has not been checked yet."""
    commands = []
    with suppress(OSError):
        started = time.time() - proc.uptime(tid)
        for region, following in pairwise(proc.regions(tid)):
            if _starts_code(region, following) and re.fullmatch(_ON_EVERY_STACK, region.path):
                path = f"/proc/{tid}/root{region.path}"
                if os.stat(path).st_ctime < started and os.path.samefile(path, region.path):
                    arguments: dict[str, object] = {"path": region.path, "bias": region.start}
                    commands.append(script_command("perform", "libraries.load", arguments))
    return [f"set architecture {cpus.of_kernel().gdb_architecture}", *using_index_cache(commands)]


def _starts_code(region: Region, following: Region) -> bool:
    """A job may also map a library to read it. Loaded there, it would give its names to the code that lies beyond."""
    is_first_part = region.offset == 0 < following.offset and region.path == following.path
    return is_first_part and "x" in region.permissions + following.permissions
