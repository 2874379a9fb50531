"""Builds the guest's disk and kernels from Debian 12's packages and from wheels, once for all checkouts."""

import fcntl
import hashlib
import lzma
import os
import shutil
import subprocess
import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "segdbg-guest"
# Bytecode is the same on every CPU, so a Python of the guest's version compiles it here, at full speed.
PYTHON = "python3.11"
# On the kernel's command line. A test that changes a setting of the machine runs only where it finds this.
MARK = "segdbg_test_guest"

KERNELS = {"4k": "linux-image-arm64/bookworm", "16k": "linux-image-arm64-16k/bookworm-backports"}
PACKAGES = """base-files base-passwd bash busybox-static coreutils dash diffutils dpkg findutils grep gzip hostname
    libc-bin mawk mount ncurses-base procps sed tar util-linux g++ gdb libc6-dbg make musl-tools python3 python3-dev
    python3-venv"""
LINTERS = ("import-linter", "mypy", "ruff", "types-")
# Each comes after those that it needs. A kernel may have one built in.
MODULES = """virtio_mmio virtio_blk virtio_console crc16 crc32c_generic mbcache jbd2 ext4 netfs fscache 9pnet
    9pnet_virtio 9p"""
# The packages' own scripts would make these, but take minutes under emulation.
LINKS = {
    **{folder: f"usr/{folder}" for folder in ("bin", "sbin", "lib")},
    "usr/bin/awk": "mawk",
    "usr/bin/cc": "gcc",
    "usr/bin/c++": "g++",
    "usr/bin/which": "busybox",
    "etc/passwd": "/usr/share/base-passwd/passwd.master",
    "etc/group": "/usr/share/base-passwd/group.master",
    "opt/venv/bin/python": "/usr/bin/python3",
    "opt/venv/bin/python3": "python",
}
SITE = f"opt/venv/lib/{PYTHON}/site-packages"
FILES = {
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "opt/venv/pyvenv.cfg": "home = /usr/bin\ninclude-system-site-packages = false\n",
    "opt/venv/bin/segdbg": "#!/opt/venv/bin/python\nimport sys\nfrom segdbg.cli import main\nsys.exit(main())\n",
    "opt/venv/bin/pytest": "#!/opt/venv/bin/python\nimport sys, pytest\nsys.exit(pytest.main())\n",
    f"{SITE}/segdbg.pth": "/src\n",
}
# pytest compiles its plugins in a way of its own, and keeps the result.
FIRST_COMMAND = ["sh", "-c", "ldconfig && cd /tmp && python -m pytest -q -p no:cacheprovider /home; [ $? = 5 ]"]
EARLY_INIT = """#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t devtmpfs none /dev
/busybox mount -t ext4 $(/busybox findfs LABEL=system) /system
/busybox mkdir -p /system/run/session
/busybox mount -t 9p -o trans=virtio session /system/run/session
exec /busybox switch_root /system /bin/sh /run/session/session.sh
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, **options).stdout


def make_filesystem(tree, disk, label, size):
    run("/sbin/mke2fs", "-q", "-t", "ext4", "-b", 4096, "-O", "^has_journal", "-L", label, "-d", tree, disk, size)


def cached(first_boot):
    """The folder of the image, which is named after all that decides its contents."""
    recipe = Path(__file__).read_text() + " ".join(_requirements())
    folder = CACHE / f"image-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    if not folder.exists():
        with open(CACHE / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                print(f"Building {folder}. That takes a few minutes, once.", file=sys.stderr)
                _build(CACHE / "unfinished", first_boot).rename(folder)
    return folder


def _build(folder, first_boot):
    shutil.rmtree(folder, ignore_errors=True)
    scratch = folder / "scratch"
    tree = scratch / "system"
    apt = _apt_options(scratch / "apt")
    run("apt-get", *apt, "update")
    run("apt-get", *apt, "install", "--download-only", *PACKAGES.split())
    _install_packages(tree, sorted(scratch.glob("apt/archives/*.deb")))
    _install_wheels(tree)
    for name, package in KERNELS.items():
        _make_kernel(folder / name, _unpack_kernel(apt, package, scratch / name), tree)
    make_filesystem(tree, folder / "system.img", "system", "16G")
    shutil.rmtree(scratch)
    if first_boot(folder) != 0:
        sys.exit("The new image does not work.")
    return folder


def _requirements():
    project = tomllib.loads((HERE.parent.parent / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["dev"]
    return [requirement for requirement in wanted if not requirement.startswith(LINTERS)]


def _apt_options(state):
    """For an apt that knows only arm64, and leaves this machine's lists alone."""
    for name in ("lists/partial", "archives/partial"):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    mirror = os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")
    key = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    (state / "sources.list").write_text(
        f"deb {key} {mirror} bookworm main\ndeb {key} {mirror} bookworm-backports main\n"
    )
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": "root",
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "-",
    }
    return ["-qq", *(f"-o={name}={value}" for name, value in settings.items())]


def _install_packages(tree, packages):
    database = tree / "var/lib/dpkg"
    for folder in ("usr/bin", "usr/sbin", "usr/lib", "etc", "opt/venv/bin", SITE, "var/lib/dpkg/info"):
        (tree / folder).mkdir(parents=True, exist_ok=True)
    for link, target in LINKS.items():
        (tree / link).symlink_to(target)
    # segdbg reads dpkg's database to tell which package a library is from.
    with open(database / "status", "wb") as status:
        for package in packages:
            archive = run("dpkg-deb", "--fsys-tarfile", package)
            names = run("tar", "-xvf", "-", "--keep-directory-symlink", "-C", tree, input=archive).splitlines()
            listing = b"".join((name[1:].rstrip(b"/") or b"/.") + b"\n" for name in names)
            (database / "info" / f"{package.name.partition('_')[0]}.list").write_bytes(listing)
            status.write(run("dpkg-deb", "--field", package) + b"Status: install ok installed\n\n")
    for name, text in FILES.items():
        (tree / name).write_text(text)
        (tree / name).chmod(0o755)


def _install_wheels(tree):
    platforms = [f"--platform=manylinux{glibc}_aarch64" for glibc in ("2014", "_2_17", "_2_28", "_2_34")]
    only_wheels = ["--only-binary=:all:", f"--python-version={PYTHON.removeprefix('python')}", *platforms]
    run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", tree / SITE, *only_wheels, *_requirements())
    folders = [tree / SITE, tree / "usr/lib" / PYTHON, tree / "usr/share/gdb"]
    # A few files are meant for other versions, and do not compile.
    subprocess.run([PYTHON, "-m", "compileall", "-qq", "-j0", "-s", tree, "-p", "/", *folders])


def _unpack_kernel(apt, metapackage, folder):
    folder.mkdir()
    words = run("apt-cache", *apt, "depends", metapackage, text=True).split()
    run("apt-get", *apt, "download", words[words.index("Depends:") + 1], cwd=folder)
    run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder)
    return folder


def _make_kernel(stem, package, system):
    shutil.copy(*package.glob("boot/vmlinuz-*"), stem.with_suffix(".kernel"))
    early = package / "early"
    for folder in ("dev", "modules", "system"):
        (early / folder).mkdir(parents=True)
    files = {path.name.partition(".")[0]: path for path in package.rglob("*.ko*")}
    for order, name in enumerate(MODULES.split()):
        if path := files.get(name):
            content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
            (early / "modules" / f"{order:02}.ko").write_bytes(content)
    shutil.copy(system / "bin/busybox", early)
    (early / "init").write_text(EARLY_INIT)
    (early / "init").chmod(0o755)
    listing = "\n".join(str(path.relative_to(early)) for path in sorted(early.rglob("*"))).encode()
    stem.with_suffix(".initrd").write_bytes(run("cpio", "--quiet", "-o", "-H", "newc", input=listing, cwd=early))
