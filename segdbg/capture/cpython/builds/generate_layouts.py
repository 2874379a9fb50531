"""Writes layouts.json from CPython's headers: `python -m segdbg.capture.cpython.builds.generate_layouts PYTHON...`.

Each interpreter needs its headers, and `cc` must be on PATH. The same headers give the free-threaded build of
that version too. The entries of other versions are kept.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

TABLE = Path(__file__).with_name("layouts.json")
PROBE = Path(__file__).with_name("layout_probe.c")
FIRST_FREE_THREADED = 13


def measure(python: str, *options: str) -> tuple[str, dict[str, int]]:
    """The name of `python`'s build, such as `3.14t`, and its offsets."""
    question = "import sysconfig; print(sysconfig.get_config_var('INCLUDEPY'))"
    headers = subprocess.check_output([python, "-c", question], text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "probe"
        includes = [f"-I{headers}", f"-I{headers}/internal", f"-I{headers}/internal/mimalloc"]
        subprocess.check_call(["cc", "-w", *options, *includes, PROBE, "-o", program])
        lines = subprocess.check_output([program], text=True).splitlines()
    offsets = {name: int(value) for name, value in map(str.split, lines)}
    return f"3.{offsets['minor']}{'t' if offsets['free_threaded'] else ''}", offsets


def main(pythons: list[str]) -> None:
    table = json.loads(TABLE.read_text()) if TABLE.exists() else {}
    for python in pythons:
        build, offsets = measure(python)
        table[build] = offsets
        if offsets["minor"] >= FIRST_FREE_THREADED:
            table.update([measure(python, "-DPy_GIL_DISABLED=1")])
    builds = sorted(table, key=lambda build: (table[build]["minor"], build))
    TABLE.write_text(json.dumps({build: table[build] for build in builds}, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
