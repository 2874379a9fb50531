"""`run --debug`: a gdb prompt on the process that has just been reported."""

import shutil
import sys
import termios
from contextlib import suppress
from typing import AnyStr

import pexpect

from segdbg.capture.collect import Capture
from segdbg.capture.gdb import invocation
from segdbg.capture.gdb.native_values import files_to_load, stub_values
from segdbg.capture.gdb.stub import served
from segdbg.capture.threads.python_frames import find_interpreter, py_bt_helper
from segdbg.linux.signals import unblock_all


def open_prompt(gdb: str, capture: Capture) -> None:
    target, stop = capture.target, capture.target.stop
    files = files_to_load(target, target.libraries.images, capture.debug_files)
    commands = [invocation.script_command("perform", "libraries.load", arguments) for arguments in files]
    crashed_first = dict(sorted(stop.contexts.items(), key=lambda item: item[0] != stop.live_tid))
    print(
        f"segdbg: opening gdb on process {stop.pid}, read-only. Try `bt`, `info threads` or `py-bt`.\n"
        "  `quit` lets the job go on.",
        file=sys.stderr,
        flush=True,
    )
    with served(crashed_first, target, stub_values(target, stop.fatal)) as device:
        commands += invocation.connect_commands(target.cpu.gdb_architecture, device)
        if helper := py_bt_helper(target, find_interpreter(target)):
            commands.append(invocation.script_command("perform", "py_bt.load", {"path": helper}))
        commands.append(invocation.script_command("perform", "printers.install", {"for_python": True}))
        _interact(gdb, commands)


def _interact(gdb: str, commands: list[str]) -> None:
    """Returns when the user quits."""
    settings = [setting for setting in invocation.SETTINGS if setting != "width 0"]
    columns, rows = shutil.get_terminal_size()
    # A pty of its own keeps the user's Ctrl-C from reaching the job.
    prompt = pexpect.spawn(
        gdb,
        [*invocation.options(*settings), *(word for command in commands for word in ("-ex", command))],
        env=invocation.environment(),
        dimensions=(rows, columns),
        preexec_fn=unblock_all,
    )
    try:
        with suppress(EOFError, OSError, termios.error):  # the user's terminal has closed
            prompt.interact(escape_character=None, input_filter=_until_closed)
    finally:
        prompt.close(force=True)


def _until_closed(keys: AnyStr) -> AnyStr:
    """pexpect would go on reading a closed terminal for ever."""
    if not keys:
        raise EOFError
    return keys
