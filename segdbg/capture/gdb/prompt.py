"""A gdb prompt for the user, on a held process."""

import shutil

import pexpect

from segdbg.capture.gdb import invocation
from segdbg.linux.signals import unblock_all


def interact(gdb: str, connect: list[str], files: list[tuple[str, int]], py_bt_helper: str | None) -> None:
    """Returns when the user quits. `files` are paths with their load biases."""
    commands = [
        *(invocation.script_command("perform", "libraries.load", {"path": path, "bias": bias}) for path, bias in files),
        *connect,
    ]
    if py_bt_helper:
        commands.append(invocation.script_command("perform", "py_bt.load", {"path": py_bt_helper}))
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
        prompt.interact(escape_character=None)
    finally:
        prompt.close(force=True)
