"""Loads the files that segdbg has checked against the process. gdb looks for none by itself."""

import contextlib
import os
import re
from typing import IO, Any, List, Optional, Set, Tuple

import gdb

from . import console

_kept_open: List[IO[bytes]] = []
_loaded: Set[Tuple[int, int, int]] = set()


def load(path: str, bias: int, debug_file: Optional[str] = None) -> bool:
    """Whether gdb accepts the file."""
    file: IO[bytes] = open(path, "rb")  # noqa: SIM115 - gdb reopens it by its descriptor
    found = os.fstat(file.fileno())
    identity = (found.st_dev, found.st_ino, bias)
    if identity in _loaded:
        file.close()
        return True
    resolved = os.path.realpath(_name(file))
    # gdb reopens the resolved name, which for a container's file may be some other file on this side.
    if os.path.exists(resolved) and not os.path.samefile(resolved, path):
        import shutil
        import tempfile

        with file as original:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(original, file)
            file.flush()
    _kept_open.append(file)
    before = gdb.objfiles()
    try:
        gdb.execute("add-symbol-file {} -o {:#x}".format(_name(file), bias), to_string=True)
    except gdb.error:
        return False
    _loaded.add(identity)
    for objfile in gdb.objfiles() if debug_file else []:
        if objfile not in before and objfile.owner is None:
            with contextlib.suppress(gdb.error):  # the library still serves for unwinding
                objfile.add_separate_debug_file(debug_file)
    return True


def set_program(path: str, library_path: str) -> None:
    if library_path and library_path.isprintable():
        gdb.execute("set environment LD_LIBRARY_PATH=" + library_path, to_string=True)
    quoted = "".join("\\" + character for character in path)
    gdb.execute("exec-file " + quoted, to_string=True)


def drop_breakpoints_at_exec() -> None:
    """gdb would write a breakpoint from before an exec into the new program, and give up on the job if it cannot."""

    def on_new_file(event: Any) -> None:
        if event.new_objfile.filename == gdb.current_progspace().filename:
            for each in gdb.breakpoints() or ():
                if each.type == gdb.BP_BREAKPOINT:
                    each.enabled = False

    gdb.events.new_objfile.connect(on_new_file)


def jit_descriptors() -> List[int]:
    """Where each JIT compiler lists its code. The symbol is seldom exported, so only gdb's tables have it."""
    listing = console.output_of("info variables ^__jit_debug_descriptor$")
    found = {int(address, 16) for address in re.findall(r"^(0x[0-9a-f]+) ", listing, re.MULTILINE)}
    with contextlib.suppress(gdb.error):  # one with debug info is listed without its address
        found.add(int(gdb.parse_and_eval("(unsigned long) &__jit_debug_descriptor")))
    return sorted(found)


def _name(file: IO[bytes]) -> str:
    return "/proc/{}/fd/{}".format(os.getpid(), file.fileno())
