"""Starting gdb, and the commands that call gdb_scripts. Light to import, so that gdb can start first."""

import json
import os
import subprocess
from collections.abc import Iterable
from importlib.util import find_spec

from segdbg.capture.gdb.locate import detach_from_job, gdb_environment
from segdbg.errors import GdbError

RETRY = "Run `segdbg doctor`, or try another gdb with --gdb PATH."
SETTINGS = (
    "auto-load off",
    "auto-solib-add off",  # only the libraries on a stack are loaded, after their build ids are checked
    "confirm off",
    "pagination off",
    "width 0",
    "backtrace past-main on",
    "backtrace past-entry on",
    "print thread-events off",
)
_BATCH_SETTINGS = (
    "demangle-style none",  # demangling every symbol of libtorch takes 3 s and 200 MB
    "language c",  # symbol look-ups fail in a Rust frame
    "print frame-arguments none",
    "dcache line-size 4096",
)


def start_mi(
    gdb: str, pass_fds: Iterable[int] = (), *, for_values: bool = False, first: Iterable[str] = ()
) -> "subprocess.Popen[bytes]":
    """MI stays on pipes: a pty would cut long commands. gdb runs the commands in `first` as it starts."""
    settings = (*SETTINGS, *(() if for_values else _BATCH_SETTINGS))
    try:
        return subprocess.Popen(
            [gdb, *options(*settings), *(f"-ex={command}" for command in first), "--interpreter=mi2"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            env=environment(),
            pass_fds=tuple(pass_fds),
            preexec_fn=detach_from_job,
        )
    except OSError as error:
        raise GdbError(f"gdb could not be started: {error.strerror}", RETRY) from None


def options(*settings: str) -> list[str]:
    commands = [f"set {setting}" for setting in settings]
    commands.append("python import os, sys; sys.path.append(os.environ['SEGDBG_SCRIPTS']); import gdb_scripts.calls")
    return ["-nx", "-q", *(word for command in commands for word in ("-iex", command))]


def environment() -> dict[str, str]:
    scripts = find_spec("segdbg.gdb_scripts")  # beside segdbg in a checkout, inside it in a wheel
    assert scripts and scripts.origin
    return gdb_environment() | {"SEGDBG_SCRIPTS": os.path.dirname(os.path.dirname(scripts.origin))}


def script_command(entry: str, name: str, arguments: dict[str, object]) -> str:
    """`entry` is the function of gdb_scripts.calls: `answer`, to get the result back, or `perform`."""
    request = json.dumps({"name": name, "arguments": arguments}).encode().hex()
    return f"python gdb_scripts.calls.{entry}('{request}')"


def connect_commands(architecture: str, device: str) -> list[str]:
    return [
        f"set architecture {architecture}",
        "set osabi GNU/Linux",
        "set remotetimeout 60",
        f"target remote {device}",
    ]
