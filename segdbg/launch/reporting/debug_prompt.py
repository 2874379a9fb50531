"""`run --debug`: a gdb prompt on the process that has just been reported."""

import sys

from segdbg.capture.gdb import prompt
from segdbg.capture.gdb.invocation import connect_commands
from segdbg.capture.gdb.stub import served
from segdbg.capture.target import Target
from segdbg.capture.threads.python_frames import find_interpreter, py_bt_helper


def open_prompt(gdb: str, target: Target) -> None:
    stop, libraries = target.stop, target.libraries
    files = [(file.path, image.bias) for image in libraries.images if (file := libraries.file(image))]
    crashed_first = dict(sorted(stop.contexts.items(), key=lambda item: item[0] != stop.live_tid))
    print(
        f"segdbg: opening gdb on process {stop.pid}, read-only. Try `bt`, `info threads` or `py-bt`.\n"
        "  `quit` lets the job go on.",
        file=sys.stderr,
        flush=True,
    )
    with served(crashed_first, target.memory) as device:
        connect = connect_commands(target.cpu.gdb_architecture, device)
        prompt.interact(gdb, connect, files, py_bt_helper(target, find_interpreter(target)))
