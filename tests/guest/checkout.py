"""Copies the checkout onto a disk for the guest, with bytecode and with the C libraries built for aarch64.

A shared folder would be far slower to import from, and would hold this machine's libraries.
"""

import hashlib
import os
import shutil
import sys

from tests.guest import image

ROOT = image.HERE.parent.parent
PACKAGES = ("segdbg", "gdb_scripts")


def make_disk(folder):
    tree = folder / "checkout"
    image.run(image.PYTHON, "-m", "compileall", "-q", *PACKAGES, cwd=ROOT)
    listed = image.run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT, text=True)
    sources = [ROOT / name for name in listed.split("\0")]
    bytecode = [path for package in PACKAGES for path in (ROOT / package).rglob("*.pyc")]
    for path in filter(os.path.isfile, sources + bytecode):
        copy = tree / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    (tree / "segdbg/gdb_scripts").symlink_to("../gdb_scripts")
    for library in _built_libraries(tree):
        shutil.copy(library, tree / "segdbg/preload")
    image.make_filesystem(tree, folder / "checkout.img", "src", "1G")
    shutil.rmtree(tree)


def _built_libraries(tree):
    sources = [tree / "setup.py", *sorted(tree.glob("segdbg/preload/**/*.[ch]"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    built = ROOT / "build" / "aarch64" / digest
    environment = os.environ | {"CC": "aarch64-linux-gnu-gcc", "PYTHONWARNINGS": "ignore"}
    if not built.exists():
        places = ["--build-lib", built, "--build-temp", tree.with_name("objects")]
        image.run(sys.executable, "setup.py", "--quiet", "build_ext", *places, cwd=ROOT, env=environment)
    return built.rglob("*.so")
