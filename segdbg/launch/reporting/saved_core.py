"""`--save-core`: a core beside the report. Failing to write it costs only a line."""

import os
import shlex
import tempfile
from contextlib import suppress
from pathlib import Path

from segdbg import debug_log
from segdbg.capture.cores.core_writing import write_core
from segdbg.capture.target import Target
from segdbg.launch.reporting.notice import Notice
from segdbg.model.printable import printable
from segdbg.native.memory import Memory


class SavedCore:
    """It is written under a temporary name, since a snapshot's process runs on before its report has a folder."""

    def __init__(self, target: Target, memory: Memory, folder: Path) -> None:
        self._draft, self._cut_off, self._failure = "", None, None
        if not target.cpu.is_supported or not target.regions:
            self._failure = "the process's memory and registers cannot be read here"
            return
        try:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor, self._draft = tempfile.mkstemp(prefix=".core-", dir=folder)
            with debug_log.step("saving the core"), open(descriptor, "wb") as file:
                self._cut_off = write_core(target, memory, file)
        except Exception as error:  # the report must not be lost with it
            debug_log.note_failure("saving the core")
            self._failure = printable(getattr(error, "strerror", None) or f"segdbg failed with {error!r}")

    def moved_beside(self, notice: Notice | None) -> Notice | None:
        try:
            if notice is None or notice.folder is None:
                return notice
            return notice._replace(where=f"{notice.where}{self._move(os.path.join(notice.folder, 'core'))}\n")
        finally:
            with suppress(OSError):
                os.unlink(self._draft)

    def _move(self, path: str) -> str:
        if self._failure:
            return f"No core: {self._failure}"
        try:
            os.rename(self._draft, path)
        except OSError as error:
            return f"No core: {error.strerror}"
        cut = f"\nIt is cut off, because {self._cut_off}" if self._cut_off else ""
        return f"Core, which is not redacted: {printable(shlex.quote(path))}{cut}"
