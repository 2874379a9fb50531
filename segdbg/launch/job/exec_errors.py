"""A command that could not be run becomes the error and the exit status that a shell would give."""

import errno
import os

from segdbg.errors import SegdbgError


def raise_if_exec_failed(failure_pipe: int, command: str) -> None:
    """Call it once the job has ended."""
    with open(failure_pipe, "rb", buffering=0) as pipe:
        os.set_blocking(failure_pipe, False)
        written = pipe.read(16)
    if not written:
        return
    number = int(written)
    if number != errno.ENOENT:
        remedy = "Make it executable (chmod +x), or name its interpreter: segdbg run -- python script.py"
        raise SegdbgError(f"cannot run {command}: {os.strerror(number)}", remedy, 126)
    if os.sep in command and os.path.exists(command):
        remedy = "Check its #! line, and that the file does not have Windows line ends."
        raise SegdbgError(f"cannot run {command}: its interpreter was not found", remedy, 127)
    remedy = "Check the spelling and PATH. A script needs its interpreter: segdbg run -- python script.py"
    raise SegdbgError(f"{command}: command not found", remedy, 127)
