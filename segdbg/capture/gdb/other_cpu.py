"""Finds a gdb for a core from another kind of CPU. Most builds of gdb know only their own machine's."""

import subprocess
from contextlib import suppress

from segdbg.capture.gdb.locate import check_gdb, gdb_environment, gdb_path
from segdbg.errors import GdbError
from segdbg.native.arch.cpu import Cpu

_PATIENCE = 20  # seconds
_REMEDY = "Install gdb-multiarch (Debian, Ubuntu), or name a gdb that knows that CPU with --gdb PATH."


def gdb_for(cpu: Cpu, asked: str | None) -> str | GdbError:
    """Without one there are still Python frames. But a gdb that the user named must do."""
    lack = f"{asked} cannot read those" if asked else "no gdb was found that can read those"
    unfit = GdbError(f"the core is from an {cpu.name} machine, and {lack}", _REMEDY)
    if asked:
        if path := _if_it_knows(cpu, asked):
            return path
        raise unfit
    for name in (None, "gdb-multiarch"):
        with suppress(GdbError):
            if path := _if_it_knows(cpu, name):
                return path
    return unfit


def _if_it_knows(cpu: Cpu, name: str | None) -> str | None:
    path = gdb_path(name)
    check_gdb(path)
    command = [path, "-nx", "-batch", "-ex", f"set architecture {cpu.gdb_architecture}"]
    with suppress(subprocess.SubprocessError):
        done = subprocess.run(command, input=b"", capture_output=True, env=gdb_environment(), timeout=_PATIENCE)
        if cpu.gdb_architecture.encode() in done.stdout:  # gdb 8.2 exits with 0 even if it has refused
            return path
    return None
