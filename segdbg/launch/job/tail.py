"""The last lines that a job wrote."""

import mmap
import os
import stat
import struct

TAIL_BYTES = 1 << 16
_TAIL_LINES = 200
_LINE_LENGTH = 2000
_COUNTER = struct.Struct("Q")


class Ring:
    """The newest bytes of a stream, in memory that forked processes share."""

    def __init__(self) -> None:
        self._shared = mmap.mmap(-1, TAIL_BYTES + _COUNTER.size)

    @property
    def written(self) -> int:
        return int(_COUNTER.unpack_from(self._shared, TAIL_BYTES)[0])

    def append(self, data: bytes) -> None:
        total = self.written + len(data)
        data = data[-TAIL_BYTES:]
        start = (total - len(data)) % TAIL_BYTES
        before_wrap = min(len(data), TAIL_BYTES - start)
        self._shared[start : start + before_wrap] = data[:before_wrap]
        self._shared[: len(data) - before_wrap] = data[before_wrap:]
        _COUNTER.pack_into(self._shared, TAIL_BYTES, total)

    def between(self, start: int, end: int | None = None) -> bytes:
        total = self.written
        split = total % TAIL_BYTES
        in_order = self._shared[split:TAIL_BYTES] + self._shared[:split]
        oldest = total - TAIL_BYTES
        return in_order[max(start - oldest, 0) : None if end is None else max(end - oldest, 0)]


def file_tail(path: str, start: int = 0, end: int | None = None) -> bytes | None:
    """The end of a regular file. Anything else gives None, since reading it would take bytes from its reader."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(path, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            end = size if end is None else min(end, size)
            first = file.seek(max(end - TAIL_BYTES, start if start <= size else 0))  # it may have been truncated
            return file.read(max(end - first, 0))
    except OSError:
        return None


def as_lines(tail: bytes) -> list[str]:
    """Lines as a terminal would have left them: of a progress bar, only its last state."""
    lines = tail.decode("utf-8", "replace").split("\n")
    if len(tail) >= TAIL_BYTES and any(lines[1:]):
        del lines[0]  # cut in the middle, perhaps of a secret that redaction would then not know
    if not lines[-1]:
        del lines[-1]
    return [_shortened(line.rstrip("\r").rpartition("\r")[2]) for line in lines[-_TAIL_LINES:]]


def _shortened(line: str) -> str:
    if len(line) <= _LINE_LENGTH:
        return line
    # Cut at spaces, so that no word is left in halves.
    head, tail = line[: _LINE_LENGTH // 2], line[-_LINE_LENGTH // 2 :]
    return f"{head.rpartition(' ')[0]} … {tail.partition(' ')[2]}"
