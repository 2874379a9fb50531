"""Small installations written under a root, and small libraries built with g++."""

import subprocess

from segdbg.capture.environment.packages.installation import Installation
from segdbg.model.facts import Module

SITE = "/env/lib/python3.12/site-packages"


class Tree:
    def __init__(self, root):
        self.root = root

    def at(self, path):
        local = self.root / path.lstrip("/")
        local.parent.mkdir(parents=True, exist_ok=True)
        return local

    def write(self, path, content="elf"):
        self.at(path).write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def link(self, path, target):
        self.at(path).symlink_to(target)

    def wheel(self, name, version, files, *, site=SITE, headers=""):
        """`files` is a list of paths, or maps them to their content. Returns the metadata's folder."""
        files = files if isinstance(files, dict) else dict.fromkeys(files, "elf")
        metadata = f"{site}/{name.replace('-', '_')}-{version}.dist-info"
        self.write(f"{metadata}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{headers}\nText")
        rows = []
        for file, content in files.items():
            self.write(f"{site}/{file}", content)
            field = f'"{file}"' if "," in file else file
            rows.append(f"{field},sha256=x,{len(content)}\r\n")
        self.write(f"{metadata}/RECORD", "".join(rows))
        return metadata

    def installation(self, **options):
        defaults = {"executable": None, "argv0": None, "search_path": [SITE], "environ": {}, "files": []}
        return Installation(str(self.root), **defaults | options)

    def module(self, path, **options):
        (module,) = self.installation(**options).describe([Module(path=path)], {path})
        return module

    def owner(self, path, **options):
        module = self.module(path, **options)
        return module.package and (module.package, module.version, module.installer)


def build(output, source="", *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    command = ["g++", "-shared", "-fPIC", "-o", output, "-x", "c++", "-", "-x", "none", "-Wl,--no-as-needed", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return output


def build_runtime(output, soname):
    return build(output, 'extern "C" int runtime_call() { return 0; }', f"-Wl,-soname,{soname}")
