"""What the probe is asked in one run of a job, and what it noted there."""

import ast
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from segdbg.isolation.keeper import OWN_FOLDER
from segdbg.linux.job_files import read_text

EMPTY_FOLDER = f"{OWN_FOLDER}/work"
"""Where a reproducer is tried by itself."""
_PLUGIN = "segdbg_pytest_plugin"
_CODE = ("sitecustomize.py", f"{_PLUGIN}.py", "segdbg_recorder.py")
_MOST_BYTES_OF_RECORDS = 512 << 20
_NOTES = f"{OWN_FOLDER}/notes"


class Probe(NamedTuple):
    line: tuple[tuple[str, ...], str, int] | None = None
    """A file's paths, a function and a line. It notes whether that is reached, and passed or raised."""
    lists_lines: bool = False
    """It notes the lines that run in the user's own files."""
    only_lines: set[tuple[str, int]] | None = None
    """It ends a process that is about to run any other line of those files."""
    lists_uses: bool = False
    """It notes the user's own modules, the files that Python opens to read, and those that it deletes or overwrites."""
    may_destroy: frozenset[str] | None = None
    """It ends a process that is about to delete or overwrite any other file that was there before the run."""
    only_visits: Mapping[int, int] = {}
    """At these points the variables are saved in that visit, and in no other."""
    in_pytest: bool = False
    tests: list[str] | None = None
    """The only ones that pytest is to run."""
    first: str = ""
    """Code for it to run, in the place of a sitecustomize that would displace it."""

    @property
    def files(self) -> dict[str, str]:
        code = {name: Path(__file__).with_name(name).read_text() for name in _CODE}
        return {f"{OWN_FOLDER}/{name}": text for name, text in code.items()} | {
            f"{OWN_FOLDER}/asked": ascii(self._asdict() | {"empty_folder": EMPTY_FOLDER}),
            _NOTES: "",
        }

    def variables(self, present: Mapping[str, str], root: str) -> dict[str, str]:
        path = os.pathsep.join(filter(None, (root + OWN_FOLDER, present.get("PYTHONPATH"))))
        plugins = ",".join(filter(None, (present.get("PYTEST_PLUGINS"), _PLUGIN)))
        return {"PYTHONPATH": path} | ({"PYTEST_PLUGINS": plugins} if self.in_pytest else {})


class Notes(NamedTuple):
    text: str = ""
    records: Mapping[str, bytes] = {}
    """The files that `segdbg_recorder.py` has written, by their names."""
    root: str = ""
    """What stands before the paths in those."""

    @classmethod
    def read(cls, root: str) -> "Notes":
        """With the paths that the user's files really have."""
        text = read_text(root + _NOTES)
        records, room = {}, _MOST_BYTES_OF_RECORDS
        for file in sorted(Path(root + OWN_FOLDER).glob("given-*"), key=lambda file: -file.stat().st_mtime):
            if (size := file.stat().st_size) <= room:
                records[file.name], room = file.read_bytes(), room - size
        return cls(text.replace(ascii(root)[1:-1], "") if root else text, records, root)

    def of(self, what: str) -> list[tuple[Any, ...]]:
        return [ast.literal_eval(line)[1:] for line in self.text.split("\n")[:-1] if line.startswith(f"({what!r},")]
