"""Usage: as_a_user.py FOLDER REFUSED COMMAND...

Runs the command as an ordinary user who can write only in FOLDER, whose `tmp` and `shm` stand in for the machine's.
/var/tmp is a disk of 4 MiB, and /dev has a GPU and a serial port, which are both /dev/null.
REFUSED lists, with commas, the system calls that this machine is to lack.
"""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

USER = 54321
NUMBERS = {
    "unshare": (272, 97),
    "mount": (165, 40),
    "seccomp": (317, 277),
    "ptrace": (101, 117),
    "landlock": (444, 444),
}
NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 32, 1 << 12, 1 << 14, 1 << 18
KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind=None, flags=0, options=None):
    if libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options):
        raise OSError(ctypes.get_errno(), f"cannot mount {target}")


def enter_namespace():
    user, group = os.geteuid(), os.getegid()
    assert libc.unshare(NEW_MOUNTS | (NEW_USERS if user else 0)) == 0
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    mount("none", "/", flags=RECURSIVE | PRIVATE)


def confine(folder):
    """Python and the checkout may lie in a folder that only root can enter, so such a one is covered."""
    needed = sorted({Path(each).resolve() for each in (sys.base_prefix, sys.prefix, Path(__file__).parents[3], folder)})
    real = {path: f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in needed}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        point = line.split()[4]
        if point != "/proc":
            with suppress(OSError):
                mount("none", point, flags=REMOUNT | BIND | READ_ONLY | os.statvfs(point).f_flag & KEPT_FLAGS)

    def bind(source, target, *, writable):
        mount(source, target, flags=BIND | RECURSIVE)
        if writable:
            mount("none", target, flags=REMOUNT | BIND | os.statvfs(target).f_flag & KEPT_FLAGS)

    devices = f"/proc/self/fd/{os.open('/dev', os.O_PATH)}"
    mount("tmpfs", "/dev", b"tmpfs", options=b"mode=755")
    for name in ("null", "zero", "random", "urandom", "tty", "nvidia0", "ttyUSB0"):
        Path("/dev", name).touch()
        bind(f"{devices}/{'null' if name.endswith('0') else name}", f"/dev/{name}", writable=False)
    for name, target in {
        "ptmx": "pts/ptmx",
        "fd": "/proc/self/fd",
        "stdin": "fd/0",
        "stdout": "fd/1",
        "stderr": "fd/2",
    }.items():
        os.symlink(target, f"/dev/{name}")
    for name in ("pts", "shm"):
        os.mkdir(f"/dev/{name}")
    mount("devpts", "/dev/pts", b"devpts", options=b"ptmxmode=666")
    bind(f"{real[folder]}/shm", "/dev/shm", writable=True)
    bind(f"{real[folder]}/tmp", "/tmp", writable=True)
    mount("tmpfs", "/var/tmp", b"tmpfs", options=b"size=4m")
    for path in needed:
        for parent in reversed(path.parents):
            if os.geteuid() == 0 and parent.exists() and not parent.stat().st_mode & 1:
                mount("tmpfs", parent, b"tmpfs")
                parent.chmod(0o755)
        if path == folder or not (path.exists() and path.samefile(real[path])):
            path.mkdir(parents=True, exist_ok=True)
            bind(real[path], path, writable=path == folder)


def refuse(names):
    column = ["x86_64", "aarch64"].index(os.uname().machine)
    steps = [(0x20, 0, 0, 0)]
    for name in names:
        steps += [(0x15, 0, 1, NUMBERS[name][column]), (0x06, 0, 0, 0x50001)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in [*steps, (6, 0, 0, 0x7FFF0000)]))
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps) + 1, ctypes.addressof(code)), 0, 0) == 0


folder, refused, command = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
os.umask(0o022)
enter_namespace()
confine(folder)
os.chdir(os.getcwd())
if os.geteuid() == 0 and not os.environ.pop("STAYS_ROOT", None):
    os.setgroups([USER + 1])
    os.setgid(USER)
    os.setuid(USER)
refuse(filter(None, refused.split(",")))
os.execvp(command[0], command)
