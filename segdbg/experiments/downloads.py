"""The cache in which pip, uv and conda keep what they download for segdbg."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from segdbg.isolation import scratch

MOST_BYTES = 5 << 30


@contextmanager
def downloads_folder(fallback: Path, most_bytes: int = MOST_BYTES) -> Iterator[str]:
    """A cache that has grown too large is emptied afterwards, unless another segdbg is using it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "segdbg", "downloads")
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        (folder := fallback / "downloads").mkdir()
    with ExitStack() as cleanup:
        cleanup.callback(os.close, lock := os.open(folder, os.O_RDONLY))
        with suppress(OSError):  # a file system that has no locks
            fcntl.flock(lock, fcntl.LOCK_SH)
        try:
            yield os.path.realpath(folder)
        finally:
            with suppress(OSError):
                if _bytes_in(folder) > most_bytes:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    for entry in folder.iterdir():
                        scratch.remove(str(entry))


def _bytes_in(folder: Path) -> int:
    return sum(os.lstat(f"{root}/{name}").st_size for root, _, names in os.walk(folder) for name in names)
