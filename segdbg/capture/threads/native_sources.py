"""Finds the source files of native frames among the job's files."""

import os
import posixpath
import re
from functools import cache
from typing import TYPE_CHECKING

from segdbg.capture.target import Target
from segdbg.frames.origins import package_path
from segdbg.linux.job_files import JobFiles
from segdbg.model.facts import Facts, Frame, Gap
from segdbg.native.debug_info.source_text import BUILD_SLACK, is_from_cython, read_lines, with_source

if TYPE_CHECKING:
    from segdbg.native.debug_info.debug_files import DebugFiles

_UPWARDS = re.compile(r"^(?:\.\./)+")


class NativeSources:
    """`paths` is where gdb would look, by a frame's pc and file."""

    def __init__(self, target: Target, paths: dict[tuple[int, str], str], debug_files: "DebugFiles | None") -> None:
        self._target, self._paths, self._debug_files = target, paths, debug_files
        self._job_files = JobFiles(target.root)
        self._images = {image.path: image for image in target.libraries.images}
        self._read = cache(self._read_file)
        self._changed: list[str] = []

    def fill(self, facts: Facts) -> Facts:
        facts = facts.with_frames(lambda frame: with_source(frame, self._lines))
        for path in self._changed[:1]:
            why = "the file was changed after its library was built, so its text may not be what ran"
            self._target.gaps.append(Gap(what=f"source lines of {path}", why=why, remedy="Rebuild the library."))
        return facts

    def _lines(self, frame: Frame) -> list[str]:
        file = frame.file or ""
        path = posixpath.normpath(self._paths.get((int(frame.pc or "0", 16), file), file))
        # Where the compiler's folder has gone, gdb settles for any file of that name in the current one.
        is_same_file = path.startswith("/") and path.endswith(_UPWARDS.sub("", posixpath.normpath(file)))
        lines = self._debug_files.lines(frame) if self._debug_files else []
        return lines or self._read(path if is_same_file else file, frame.module)

    def _read_file(self, path: str, module: str | None) -> list[str]:
        library = self._target.libraries.file(self._images[module]) if module in self._images else None
        if not (library and module):
            return []
        local = self._job_files.local(path)
        if path.startswith("/") and self._job_files.size(path):
            if os.path.getmtime(local) <= _time_of(library.path) + BUILD_SLACK:
                return read_lines(local)
            if not path.startswith("/usr/"):  # a header there is as new as its package
                self._changed.append(path)
        elif package_path(module):  # Many wheels ship Cython's C beside what was built from it.
            beside = posixpath.join(posixpath.dirname(module), posixpath.basename(path))
            lines = read_lines(self._job_files.local(beside))
            return lines if is_from_cython(lines) else []
        return []


def _time_of(path: str) -> float:
    try:
        return os.path.getmtime(path)
    except OSError:
        return 0
