"""Puts the probe into one run of a job, and reads what it noted there."""

import ast
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_PLUGIN = "segdbg_pytest_plugin"


class Probe:
    def __init__(
        self,
        scratch: Path,
        *,
        line: tuple[str, str, int] | None = None,
        lists_lines: bool = False,
        fence: set[tuple[str, int]] | None = None,
        in_pytest: bool = False,
        tests: list[str] | None = None,
    ) -> None:
        """`line` is a file's name, a function and a line: it notes whether that is reached, and passed or raised.

        With `lists_lines`, it notes the lines that run in the user's own files. With a `fence` of such lines, it ends
        a process that is about to run any other. `tests` are the only ones that pytest is to run.
        """
        folder = scratch / "probe"
        folder.mkdir(exist_ok=True)
        for name in ("sitecustomize.py", f"{_PLUGIN}.py"):
            shutil.copy(Path(__file__).with_name(name), folder)
        asked = {"line": line, "lists_lines": lists_lines, "fence": fence, "tests": tests}
        (folder / "asked").write_text(ascii(asked))
        self.folder, self._notes, self._in_pytest = str(folder), folder / "notes", in_pytest
        self._notes.write_bytes(b"")

    def variables(self, present: Mapping[str, str], first: str) -> dict[str, str]:
        plugins = ",".join(filter(None, (present.get("PYTEST_PLUGINS"), _PLUGIN)))
        return {"SEGDBG_FIRST": first} | ({"PYTEST_PLUGINS": plugins} if self._in_pytest else {})

    def noted(self, what: str) -> list[tuple[Any, ...]]:
        lines = self._notes.read_text().split("\n")[:-1]
        return [ast.literal_eval(line)[1:] for line in lines if line.startswith(f"({what!r},")]
