"""A file or standard input becomes pieces of text, or an error that says what it is."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from io import BufferedReader
from itertools import chain
from typing import BinaryIO, cast

import webencodings

from segdbg import debug_log
from segdbg.errors import SegdbgError
from segdbg.model.printable import storable

LARGEST_LOG = 1 << 30
_PIECE = 1 << 20
_ELF_CORE_TYPES = (b"\x04\x00", b"\x00\x04")
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # gzip, bzip2, xz, zstd
_LEAST_TEXT = 0.95  # the share of a log's bytes that are not controls
_CONTROLS = bytes(byte for byte in range(32) if byte not in b"\t\n\r\f\b\a\x1b")


def read_text(file: str) -> Iterator[str]:
    """`file` is a path, or `-` for standard input."""
    name = describe(file)
    if file == "-" and sys.stdin is None:
        raise SegdbgError("standard input is closed", "Name a log file, or pipe one in: COMMAND | segdbg explain -")
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            pieces = _pieces(stream, file)
            head = next(pieces, b"")
            _refuse_other_files(head, file)
            if file != "-" and os.path.getsize(file) > LARGEST_LOG:
                raise _too_large(file)
            yield from webencodings.iter_decode(chain([head], pieces), "utf-8")[0]
    except IsADirectoryError:
        raise SegdbgError(f"{name} is a folder", f"For a saved report: segdbg show {shlex.quote(file)}") from None
    except OSError as error:
        remedy = "Name a log file, or - for standard input."
        raise SegdbgError(f"cannot read {name}: {error.strerror}", remedy) from None


def pieces_of(text: str) -> Iterator[str]:
    """For a log that is text already."""
    if len(text) > LARGEST_LOG:
        raise SegdbgError(f"the text is over the limit of {LARGEST_LOG >> 30} GiB", "Give the part with the crash.")
    for start in range(text.startswith("\N{BOM}"), len(text), _PIECE):
        yield storable(text[start : start + _PIECE])


def describe(file: str) -> str:
    return "standard input" if file == "-" else file


def _pieces(stream: BinaryIO, file: str) -> Iterator[bytes]:
    """Unpacked, if the file is compressed."""
    total = 0
    try:
        with _unpacking(stream) as unpacked:
            while total <= LARGEST_LOG and (piece := unpacked.read(_PIECE)):
                total += len(piece)
                yield piece
    except Exception as error:  # each decompressor has errors of its own
        debug_log.note_failure("reading the log")
        remedy = f"If it is compressed, unpack what is left: zcat {_as_argument(file)} | segdbg explain -"
        raise SegdbgError(f"cannot read {describe(file)}: {error}", remedy) from None
    if total > LARGEST_LOG:
        raise _too_large(file)


def _unpacking(stream: BinaryIO) -> AbstractContextManager[BinaryIO]:
    if not cast(BufferedReader, stream).peek().startswith(_COMPRESSED):
        return nullcontext(stream)
    from xopen import xopen  # importing it reads a file in /proc, which a plain log must not need

    return xopen(stream, "rb", threads=0)


def _too_large(file: str) -> SegdbgError:
    return SegdbgError(
        f"{describe(file)} is over the limit of {LARGEST_LOG >> 30} GiB",
        f"Give the part with the crash, such as its end: tail -c 100M {_as_argument(file)} | segdbg explain -",
    )


def _as_argument(file: str) -> str:
    return "FILE" if file == "-" else shlex.quote(file)


def _refuse_other_files(head: bytes, file: str) -> None:
    name, argument = describe(file), _as_argument(file)
    if not head:
        raise SegdbgError(f"{name} is empty", "A crash is printed on stderr, so keep that too: COMMAND > job.log 2>&1")
    if head.startswith(b"\x7fELF") and head[16:18] in _ELF_CORE_TYPES:
        raise SegdbgError(f"{name} is a core file, not a log", f"Read it with: segdbg core {argument}")
    if head.startswith(b"\x7fELF"):
        raise SegdbgError(f"{name} is a program or library, not a log", "To catch a crash: segdbg run -- COMMAND")
    if head.startswith(b"PK\x03\x04"):
        raise SegdbgError(
            f"{name} is a zip file, not a log",
            f"If it is a bundle: segdbg show {argument}\nIf it holds logs, unpack it and name one of them.",
        )
    if head.lstrip().startswith(b"{") and b'"segdbg_version"' in head[:200]:
        raise SegdbgError(f"{name} is a saved report, not a log", f"Read it with: segdbg show {argument}")
    # A log that was truncated while it was being written starts with a run of NULs.
    sample = head.strip(b"\0")[:4096]
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or (not sample and len(head) == _PIECE):
        return
    if not sample or len(sample.translate(None, _CONTROLS)) < _LEAST_TEXT * len(sample):
        raise SegdbgError(
            f"{name} is binary, or UTF-16 without a byte-order mark",
            "segdbg explain reads text. Save the log as UTF-8 and try again.",
        )
