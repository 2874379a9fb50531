"""What the probe is asked in one run of a job, and what it noted there."""

import ast
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from segdbg.isolation.keeper import OWN_FOLDER
from segdbg.linux.job_files import read_text

_PLUGIN = "segdbg_pytest_plugin"
_NOTES = f"{OWN_FOLDER}/notes"


class Probe(NamedTuple):
    line: tuple[tuple[str, ...], str, int] | None = None
    """A file's paths, a function and a line. It notes whether that is reached, and passed or raised."""
    lists_lines: bool = False
    """It notes the lines that run in the user's own files."""
    only_lines: set[tuple[str, int]] | None = None
    """It ends a process that is about to run any other line of those files."""
    in_pytest: bool = False
    tests: list[str] | None = None
    """The only ones that pytest is to run."""
    first: str = ""
    """Code for it to run, in the place of a sitecustomize that would displace it."""

    @property
    def files(self) -> dict[str, str]:
        code = {name: Path(__file__).with_name(name).read_text() for name in ("sitecustomize.py", f"{_PLUGIN}.py")}
        return {f"{OWN_FOLDER}/{name}": text for name, text in code.items()} | {
            f"{OWN_FOLDER}/asked": ascii(self._asdict()),
            _NOTES: "",
        }

    def variables(self, present: Mapping[str, str], root: str) -> dict[str, str]:
        path = os.pathsep.join(filter(None, (root + OWN_FOLDER, present.get("PYTHONPATH"))))
        plugins = ",".join(filter(None, (present.get("PYTEST_PLUGINS"), _PLUGIN)))
        return {"PYTHONPATH": path} | ({"PYTEST_PLUGINS": plugins} if self.in_pytest else {})


class Notes(NamedTuple):
    text: str = ""

    @classmethod
    def read(cls, root: str) -> "Notes":
        """With the paths that the user's files really have."""
        text = read_text(root + _NOTES)
        return cls(text.replace(ascii(root)[1:-1], "") if root else text)

    def of(self, what: str) -> list[tuple[Any, ...]]:
        return [ast.literal_eval(line)[1:] for line in self.text.split("\n")[:-1] if line.startswith(f"({what!r},")]
