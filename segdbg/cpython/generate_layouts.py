"""Writes layouts.json from CPython's headers: `python -m segdbg.cpython.generate_layouts PYTHON...`.

Each interpreter needs its headers, and `cc` must be on PATH. The entries of other builds are kept.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

TABLE = Path(__file__).with_name("layouts.json")
PROBE = Path(__file__).with_name("layout_probe.c")


def measure(python: str) -> tuple[str, dict[str, int]]:
    """The name of `python`'s build, such as `3.14t`, and its offsets."""
    question = "import sysconfig; print(sysconfig.get_config_var('INCLUDEPY'))"
    headers = subprocess.check_output([python, "-c", question], text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "probe"
        includes = [f"-I{headers}", f"-I{headers}/internal", f"-I{headers}/internal/mimalloc"]
        subprocess.check_call(["cc", "-w", *includes, PROBE, "-o", program])
        lines = subprocess.check_output([program], text=True).splitlines()
    offsets = {name: int(value) for name, value in map(str.split, lines)}
    return f"3.{offsets['minor']}{'t' if offsets['free_threaded'] else ''}", offsets


def main(pythons: list[str]) -> None:
    table = json.loads(TABLE.read_text()) if TABLE.exists() else {}
    table.update(map(measure, pythons))
    builds = sorted(table, key=lambda build: (table[build]["minor"], build))
    TABLE.write_text(json.dumps({build: table[build] for build in builds}, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
