"""The text of the lines that Python frames are on."""

import linecache
import os
from functools import cache

from msgspec.structs import replace

from segdbg.capture.target import Target
from segdbg.frames.origins import Origin, python_origin
from segdbg.linux.job_files import JobFiles
from segdbg.model.facts import Frame, Gap
from segdbg.model.printable import shortened_line

_LARGEST_FILE = 20 << 20


class Sources:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._job_files = JobFiles(target.root)
        self._lines = cache(self._read)

    def fill(self, frames: list[Frame]) -> list[Frame]:
        python = [frame for frame in frames if frame.kind == "python"]
        return [self._with_source(f, is_outermost=f is python[-1]) if f.kind == "python" else f for f in frames]

    def _with_source(self, frame: Frame, *, is_outermost: bool) -> Frame:
        if frame.source is not None or not frame.file or not frame.line:
            return frame
        # exec() calls its code <string> too, so only the outermost frame is surely from `python -c`.
        lines = self._command_lines() if frame.file == "<string>" and is_outermost else self._lines(frame.file)
        text = shortened_line(lines[frame.line - 1]) if 0 < frame.line <= len(lines) else ""
        return replace(frame, source=text or None)

    def _command_lines(self) -> list[str]:
        argv = self._target.process.argv
        return argv[argv.index("-c") + 1].split("\n") if "-c" in argv[:-1] else []

    def _read(self, file: str) -> list[str]:
        target = self._target
        if not file.startswith("/"):
            folder = target.process.cwd or target.environ.get("PWD")
            if folder is None:
                return []
            file = os.path.join(folder, file)
        path = self._job_files.local(file)
        if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_FILE:
            return []
        if os.path.getmtime(path) <= target.sources_as_of:
            return linecache.getlines(path)
        if python_origin(file) is Origin.USER:
            why = "the file was changed after the process started, so its text may not be what ran"
            target.gaps.append(Gap(what=f"source lines of {file}", why=why))
        return []
