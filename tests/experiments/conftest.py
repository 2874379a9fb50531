"""An index of wheels that the tests build, and environments that were installed from it."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

GOOD, BAD = "def work():\n    return 1\n", "import ctypes\ndef work():\n    ctypes.string_at(0)\n"
RELEASES = {
    "1.0": GOOD,
    "1.1": GOOD,
    "1.2": BAD,
    "1.3": BAD,
    "1.4": BAD,
    "1.5": "raise ImportError('built for another machine')\n",
    "1.7": GOOD,
    "2.0": GOOD,
}


def write_wheel(folder, name, version, source):
    about = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": source,
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{about}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{about}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)


class Packages:
    """`wobbly` crashes from 1.2 to 1.4. 1.5 does not import, and 1.6 has no wheel."""

    def __init__(self, folder):
        self.wheels = folder / "index" / "wobbly"
        self.wheels.mkdir(parents=True)
        for version, source in RELEASES.items():
            write_wheel(self.wheels, "wobbly", version, source)
        (self.wheels / "wobbly-1.6.tar.gz").write_bytes(b"")
        self.list_only(*RELEASES, "1.6")
        self.variables = {
            "PIP_INDEX_URL": self.wheels.parent.as_uri(),
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_FIND_LINKS": "",
            "PIP_EXTRA_INDEX_URL": "",
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        self._venv = folder / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self._venv], check=True)
        self.python = self._venv / "bin" / "python"
        (self.site,) = self._venv.glob("lib/python*/site-packages")

    def list_only(self, *versions):
        files = [file.name for version in versions for file in self.wheels.glob(f"wobbly-{version}*")]
        links = "".join(f'<a href="{file}">{file}</a>' for file in files)
        (self.wheels / "index.html").write_text(f"<!DOCTYPE html><html><body>{links}</body></html>")

    def install(self, version, *, from_file=False, installer="pip"):
        """As an installer leaves it."""
        with zipfile.ZipFile(self.wheels / f"wobbly-{version}-py3-none-any.whl") as wheel:
            wheel.extractall(self.site)
        about = self.site / f"wobbly-{version}.dist-info"
        (about / "INSTALLER").write_text(installer)
        if from_file:
            (about / "direct_url.json").write_text('{"url": "file:///src/wobbly", "dir_info": {}}')

    def files(self):
        return {
            path: path.read_bytes() for path in Path(self.site).rglob("*") if path.is_file() and path.suffix != ".pyc"
        }


@pytest.fixture
def packages(tmp_path):
    return Packages(tmp_path / "packages")
