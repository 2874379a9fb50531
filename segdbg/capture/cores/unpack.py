"""Unpacks a compressed core, such as systemd writes, into a plain file."""

import errno
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from xopen import xopen

from segdbg import debug_log
from segdbg.errors import SegdbgError

ELF_MAGIC = b"\x7fELF"
_CHUNK = 1 << 20
_SPACE_LEFT_FREE = 16 << 20
_HOW_TO_GET_ONE = "Give it a core file. With systemd, `coredumpctl dump -o core` saves the newest."


@contextmanager
def opened_core(path: Path) -> Iterator[IO[bytes]]:
    try:
        if not path.is_file():
            why = "it is not a regular file" if path.exists() else "there is no such file"
            raise SegdbgError(f"cannot read {path}: {why}", _HOW_TO_GET_ONE)
        file = path.open("rb")
    except OSError as error:
        raise SegdbgError(f"cannot read {path}: {error.strerror}", "systemd's cores may need sudo.") from None
    with file:
        if file.read(len(ELF_MAGIC)) == ELF_MAGIC:
            yield file
            return
        file.seek(0)
        # /tmp is often held in memory.
        folder = os.environ.get("TMPDIR") or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp")
        try:
            plain = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - only its opening has this remedy
        except OSError as error:
            raise _no_room(path, folder, error) from None
        with plain:
            _unpack(file, plain, path, folder)
            yield plain


def _unpack(packed: IO[bytes], plain: IO[bytes], path: Path, folder: str) -> None:
    chunks = _chunks(packed)
    first = next(chunks, b"")
    if not first.startswith(ELF_MAGIC):
        raise _not_a_core(path, first)
    try:
        plain.write(first)
        for chunk in chunks:
            if shutil.disk_usage(folder).free < _SPACE_LEFT_FREE:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if chunk.count(0) == len(chunk):
                plain.seek(len(chunk), os.SEEK_CUR)  # most of a core is zeros
            else:
                plain.write(chunk)
        plain.truncate()
        plain.flush()
    except OSError as error:
        raise _no_room(path, folder, error) from None


def _chunks(packed: IO[bytes]) -> Iterator[bytes]:
    """The unpacked bytes up to any damage, since a cut-off core is still worth reading."""
    try:
        with xopen(packed, "rb", threads=0) as stream:
            while chunk := stream.read(_CHUNK):
                yield chunk
    except Exception:  # each decompressor has errors of its own
        debug_log.note_failure("unpacking the core")


def _no_room(path: Path, folder: str, error: OSError) -> SegdbgError:
    return SegdbgError(
        f"cannot unpack {path} in {folder}: {error.strerror}", "Set TMPDIR to a folder with more free space."
    )


def _not_a_core(path: Path, start: bytes) -> SegdbgError:
    name = shlex.quote(str(path))
    if start.startswith(b"\x04\x22\x4d\x18"):
        return SegdbgError(f"{path} is compressed with lz4", f"Unpack it first: lz4 -d {name} core")
    if start.startswith(b"ProblemType:"):
        remedy = f"Unpack it first: apport-unpack {name} crash && segdbg core crash/CoreDump"
        return SegdbgError(f"{path} is an Apport report", remedy)
    if path.stat().st_size == 0:
        remedy = "Check `ulimit -c` and the free space where it was written, or use `segdbg run`, which needs no core."
        return SegdbgError(f"{path} is empty", remedy)
    if not start:
        return SegdbgError(f"{path} is compressed, and damaged or cut off near its start", "Copy it again.")
    return SegdbgError(f"{path} is not a Linux core file", f"{_HOW_TO_GET_ONE}\nFor a text log: segdbg explain {name}")
