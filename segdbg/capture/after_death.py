"""What a capture needs in order to go on after the crashed process has been let die."""

from segdbg.capture.gdb.jit import may_hold_compiler
from segdbg.capture.target import Target


def files_outlive_it(target: Target) -> bool:
    """Not so a container's files, deleted ones, and a JIT compiler's code, which are reached through the process."""
    through_proc = f"/proc/{target.stop.live_tid}/"
    files = filter(None, map(target.libraries.file, target.libraries.images))
    has_jit = any(map(may_hold_compiler, target.libraries.images))
    return target.root == "/" and not has_jit and not any(file.path.startswith(through_proc) for file in files)


class CodeFromFiles:
    """The memory of a process that has gone: what was copied of it, and its libraries' code."""

    def __init__(self, target: Target) -> None:
        self._target, self._copied = target, target.memory

    def read(self, address: int, size: int) -> bytes:
        target = self._target
        code = target.is_code(address) and target.libraries.read_from_file(address, size, target.page_size)
        return code or self._copied.read(address, size)
