"""Package indexes and conda channels that the tests build, and a user whose tools know no others."""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import textwrap
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

GOOD, BAD = "def work():\n    return 1\n", "import ctypes\ndef work():\n    ctypes.string_at(0)\n"
JOB = "import wobbly\nwobbly.work()\n"


def write_wheel(folder, name, version, source, about="", files=None):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    files = {
        **(files or {f"{module}/__init__.py": source}),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{about}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    digests = {file: base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()) for file, text in files.items()}
    record = "".join(f"{file},sha256={digests[file].decode().rstrip('=')},{len(files[file])}\n" for file in files)
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n"
    with zipfile.ZipFile(folder / f"{module}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)


def make_venv(folder, wheels, installer="pip"):
    """As that installer leaves it, but sooner. Returns its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/python*/site-packages")
    for file in wheels:
        with zipfile.ZipFile(file) as wheel:
            wheel.extractall(site)
        info = site / file.name.replace("-py3-none-any.whl", ".dist-info")
        (info / "INSTALLER").write_text(installer)
        (info / "RECORD").write_text(f"{(info / 'RECORD').read_text()}{info.name}/INSTALLER,,\n")
    return site


def write_tar(path, files, mode="w:gz"):
    with tarfile.open(path, mode) as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))


class Index:
    """It is served on the loopback, and remembers what it was asked for."""

    def __init__(self, folder):
        self.folder, self.asked, self.refuses = folder, [], False
        folder.mkdir(parents=True)
        index = self

        class Handler(SimpleHTTPRequestHandler):
            def __init__(self, *arguments):
                super().__init__(*arguments, directory=folder)

            def send_head(self):
                index.asked.append(self.path)
                return self.send_error(401) if index.refuses else super().send_head()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._server.socket.listen(128)  # uv asks for many files at once
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def add(self, releases, name="wobbly", **options):
        (self.folder / name).mkdir(exist_ok=True)
        for version, source in releases.items():
            write_wheel(self.folder / name, name, version, source, **options)

    def add_source_only(self, name, version):
        """Building it asks the index for /built."""
        backend = f"import urllib.request\nurllib.request.urlopen('{self.url}/built')\n"
        settings = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
        files = {"backend.py": backend, "pyproject.toml": settings}
        (self.folder / name).mkdir(exist_ok=True)
        inside = {f"{name}-{version}/{file}": text.encode() for file, text in files.items()}
        write_tar(self.folder / name / f"{name}-{version}.tar.gz", inside)

    def add_conda(self, name, version, files, depends=()):
        about = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": list(depends)}
        paths = [{"_path": path, "path_type": "hardlink", "size_in_bytes": len(data)} for path, data in files.items()]
        info = {
            "info/index.json": about | {"subdir": "noarch"},
            "info/paths.json": {"paths": paths, "paths_version": 1},
        }
        (folder := self.folder / "noarch").mkdir(exist_ok=True)
        package, listing = folder / f"{name}-{version}-0.tar.bz2", folder / "repodata.json"
        write_tar(package, {file: json.dumps(data).encode() for file, data in info.items()} | files, "w:bz2")
        about |= {"sha256": hashlib.sha256(package.read_bytes()).hexdigest(), "size": package.stat().st_size}
        packages = json.loads(listing.read_text())["packages"] if listing.exists() else {}
        listing.write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": packages | {package.name: about}}))

    @property
    def downloads(self):
        return [path for path in self.asked if path.endswith((".whl", ".tar.gz", ".tar.bz2"))]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class User:
    """`public` stands in for the index that a tool takes if it is told of no other. `own` is a private one."""

    def __init__(self, segdbg, folder):
        self._segdbg, self.project, self.home = segdbg, segdbg.folder, folder / "home"
        self.public, self.own = Index(folder / "public"), Index(folder / "own")
        (self.home / ".config/uv").mkdir(parents=True)
        (self.home / ".config/uv/uv.toml").write_text(f"[[index]]\nurl = '{self.public.url}'\ndefault = true\n")
        (self.home / "pip.conf").write_text(
            f"[global]\nindex-url = {self.public.url}\nextra-index-url =\nfind-links =\n"
        )
        (self.home / ".condarc").write_text(f"channels: ['{self.public.url}']\n")
        self.python = self.project / ".venv/bin/python"
        self.variables = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), "/usr/local/bin", os.defpath]),
            "PIP_CONFIG_FILE": str(self.home / "pip.conf"),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "XDG_CONFIG_DIRS": str(self.home),
            "POETRY_KEYRING_ENABLED": "false",
        } | {name: value for name, value in os.environ.items() if name.startswith("SEGDBG_")}
        if conda := shutil.which("micromamba"):
            self.variables["MAMBA_EXE"] = conda
        self.write("job.py", JOB)

    def write(self, name, text):
        (path := self.project / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(text).lstrip("\n").replace("OWN", self.own.url).encode())

    def sh(self, line, *, check=True, folder=""):
        options = {"shell": True, "capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        done = subprocess.run(line, cwd=self.project / folder, env=self.variables, **options)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def venv(self, *wheels, installer="pip"):
        """With the public index's file of each name, else the private one's."""
        files = (
            [*self.public.folder.glob(f"*/{name}-py3*"), *self.own.folder.glob(f"*/{name}-py3*")] for name in wheels
        )
        return make_venv(self.project / ".venv", (found[0] for found in files), installer)

    def segdbg(self, *arguments, folder=""):
        """It must leave the user's files as they were."""
        before = self.state()
        self.public.asked.clear()
        self.own.asked.clear()
        command = [Path(sys.executable).with_name("segdbg"), *map(str, arguments)]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run(command, cwd=self.project / folder, env=self.variables, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert "--in-place" in arguments or self.state() == before
        return done

    def investigate(self, *job, options=(), folder=""):
        job = job or (self.python, "job.py")
        self.last = self.segdbg("investigate", "--format", "json", *options, "--", *job, folder=folder)
        assert self.last.stdout, self.last.stderr
        self.report = json.loads(self.last.stdout)
        return self.report["investigation"]

    def cured(self, *job, options=(), folder=""):
        """The cure, after it has been pasted and the job has ended well."""
        investigation = self.investigate(*job, options=options, folder=folder)
        assert investigation["cures"], said(investigation)
        cure = investigation["cures"][0]
        self.sh(cure["command"], folder=folder)
        if cure["kind"] == "version":
            self.sh(" ".join(map(str, job or (self.python, "job.py"))), folder=folder)
        return cure

    def state(self):
        paths = (path for top in (self.project, self.home) for path in top.rglob("*") if path.is_file())
        ignored = {"segdbg-reports", "segdbg", "public", "own"}
        return {path: path.stat().st_mtime_ns for path in paths if ignored.isdisjoint(path.parts)}


def said(investigation):
    """All that it tells of other versions."""
    tried = [each for each in investigation["experiments"] if each["kind"] in ("version", "python")]
    return "\n".join(
        [*(f"{each['change']}: {each['verdict']}: {each['note']}" for each in tried), *investigation["notes"]]
    )
