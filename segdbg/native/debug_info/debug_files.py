"""`--symbols` and `--debuginfod`: the debug files of the libraries on a report's stacks, found by build id."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from segdbg.errors import SegdbgError
from segdbg.model.facts import Facts, Frame, Gap
from segdbg.model.printable import storable
from segdbg.native.debug_info.frame_naming import Key, Place, addresses_in, look_up, with_places, worth_of
from segdbg.native.debug_info.source_text import BUILD_SLACK, read_lines, with_source
from segdbg.native.elf.elf_file import ElfFile

if TYPE_CHECKING:
    from segdbg.native.debug_info.debuginfod import Debuginfod

F = TypeVar("F", bound=Facts)

_FROM_FOLDER, _FROM_SERVERS = "names from --symbols", "names from --debuginfod"
_KEEP_DEBUG_FILES = "Use the unstripped or debug files of the very build that crashed: a rebuild gets another build id."
_ASK_AGAIN = "Once that is mended, ask again: `segdbg show --debuginfod`"
_SEE_ANSWERS = "DEBUGINFOD_VERBOSE=1 shows what each server answers. elfutils remembers a miss for 10 minutes."
_MOST_SOURCES_FETCHED = 8


class DebugFiles:
    """No file is opened because the report names it, since the report may be a stranger's."""

    def __init__(self, facts: Facts, folder: Path | None, *, debuginfod: bool = False, seconds: float | None = None):
        """`seconds` caps the time that the servers may take."""
        if folder and not folder.exists():
            raise SegdbgError(f"{folder} does not exist", "Point --symbols at a folder of unstripped or debug files.")
        self._build_ids = {module.path: module.build_id.lower() for module in facts.modules if module.build_id}
        self._wanted = addresses_in(facts, self._build_ids)
        self._files = _index(folder, set(self._wanted)) if folder else {}
        self._fetched: set[str] = set()
        self._sources: set[tuple[str, str | None]] = set()
        """The source files that each build's debug info has named."""
        self._source_lines = cache(self._read_source)
        self._sources_fetched = 0
        self._client: Debuginfod | None = None
        self.gaps: list[Gap] = []
        if folder and not self._files:
            self._note(_FROM_FOLDER, f"no file in {folder} has the build id of a library on the stack")
        if debuginfod:
            self._fetch(facts, seconds)

    def of_module(self, path: str | None) -> str | None:
        return self._files.get(self._build_ids.get(path or "", ""))

    def named(self, facts: F) -> F:
        places: dict[Key, Place] = {}
        for build_id, path in self._files.items():
            found, problem = look_up(path, self._wanted[build_id])
            places |= {(build_id, address): place for address, place in found.items()}
            self._sources |= {(build_id, source.file) for place in found.values() for source in place.sources}
            if problem:
                self._note(_FROM_SERVERS if build_id in self._fetched else _FROM_FOLDER, f"{path} {problem}")
        gaps = [gap for gap in facts.gaps if gap.what not in (_FROM_FOLDER, _FROM_SERVERS)]
        return replace(with_places(facts, places, self._build_ids), gaps=gaps + self.gaps)

    def with_sources(self, facts: F) -> F:
        """For facts that have been `named`."""
        return facts.with_frames(lambda frame: with_source(frame, self.lines))

    def lines(self, frame: Frame) -> list[str]:
        key = self._build_ids.get(frame.module or "", ""), frame.file
        return self._source_lines(*key) if key in self._sources else []

    def _read_source(self, build_id: str, file: str) -> list[str]:
        if not file.startswith("/"):
            return []
        if self._client and build_id in self._fetched:
            self._sources_fetched += 1
            path = self._sources_fetched <= _MOST_SOURCES_FETCHED and self._client.source(build_id, file)
            return read_lines(path) if path else []
        with suppress(OSError, ValueError):
            if os.path.getmtime(file) <= os.path.getmtime(self._files[build_id]) + BUILD_SLACK:
                return read_lines(file)
        return []

    def _fetch(self, facts: Facts, seconds: float | None) -> None:
        """In the order of the frames, so that the crashed thread's innermost get theirs before the time is up."""
        from segdbg.native.debug_info.debuginfod import Debuginfod  # only this option needs it

        client = self._client = Debuginfod(seconds)
        native = [frame for frame in facts.all_frames if frame.module and frame.module in self._build_ids]
        with_lines = {frame.module for frame in native if frame.line}
        lacking = [path for path in dict.fromkeys(frame.module or "" for frame in native) if path not in with_lines]
        unknown = []
        for module in lacking:
            build_id, name = self._build_ids[module], os.path.basename(module)
            if build_id in self._wanted and build_id not in self._files:
                if path := client.debug_file(build_id, name):
                    self._files[build_id] = path
                    self._fetched.add(build_id)
                else:
                    unknown.append(name)
        if client.problems:
            self._note(_FROM_SERVERS, "; ".join(client.problems.values()), _ASK_AGAIN)
        elif unknown:
            more = f" and {len(unknown) - 3} more" if len(unknown) > 3 else ""
            self._note(_FROM_SERVERS, f"no server sent debug info for {', '.join(unknown[:3])}{more}", _SEE_ANSWERS)

    def _note(self, what: str, why: str, remedy: str | None = _KEEP_DEBUG_FILES) -> None:
        self.gaps.append(Gap(what=what, why=storable(why), remedy=remedy))


def _index(folder: Path, wanted: set[str]) -> dict[str, str]:
    """The best file for each build id, since the stripped library often lies beside its debug file."""
    best: dict[str, tuple[int, str]] = {}
    for path in _files_in(folder) if wanted else ():
        with suppress(OSError), closing(ElfFile(path)) as file:
            if file.build_id in wanted:
                candidate = worth_of(file), path
                best[file.build_id] = max(candidate, best.get(file.build_id, candidate))
    return {build_id: path for build_id, (_, path) in best.items()}


def _files_in(folder: Path) -> Iterator[str]:
    if folder.is_file():
        yield str(folder)
    for parent, _, names in os.walk(folder):
        paths = (os.path.join(parent, name) for name in names if not name.endswith((".o", ".dwo")))
        yield from filter(os.path.isfile, paths)
