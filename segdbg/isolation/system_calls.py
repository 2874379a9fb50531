"""The system calls by which a job can change something outside itself, and what their arguments mean."""

import os
from enum import Enum, auto
from typing import NamedTuple

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
FIRST_UNKNOWN = 452
"""Calls from this number on are newer than these tables."""
AUDIT_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# A call's number on x86-64, and on aarch64 if it has one there.
_NUMBERS = """
    open=2 creat=85 openat=257,56 openat2=437,437 truncate=76,45 ioctl=16,29 flock=73,32
    mkdir=83 mkdirat=258,34 mknod=133 mknodat=259,33 symlink=88 symlinkat=266,36 link=86 linkat=265,37
    rmdir=84 unlink=87 unlinkat=263,35 rename=82 renameat=264,38 renameat2=316,276
    chmod=90 fchmod=91,52 fchmodat=268,53 chown=92 fchown=93,55 lchown=94 fchownat=260,54
    utime=132 utimes=235 futimesat=261 utimensat=280,88
    setxattr=188,5 lsetxattr=189,6 fsetxattr=190,7 removexattr=197,14 lremovexattr=198,15 fremovexattr=199,16
    bind=49,200 connect=42,203 sendto=44,206 sendmsg=46,211 sendmmsg=307,269
    kill=62,129 tkill=200,130 tgkill=234,131 rt_sigqueueinfo=129,138 rt_tgsigqueueinfo=297,240 pidfd_open=434,434
    prlimit64=302,261 setpriority=141,140 ptrace=101,117 process_vm_writev=311,271
    sched_setaffinity=203,122 sched_setscheduler=144,119 sched_setparam=142,118 sched_setattr=314,274
    shmget=29,194 shmat=30,196 shmctl=31,195 semget=64,190 semop=65,193 semctl=66,191 semtimedop=220,192
    msgget=68,186 msgsnd=69,189 msgrcv=70,188 msgctl=71,187 mq_open=240,180 mq_unlink=241,181
    io_uring_setup=425,425 seccomp=317,277
"""
UNREADABLE = ("openat2", "io_uring_setup")
"""The gate does not follow these. A program falls back on older calls where the kernel lacks them."""
SHARED_IPC = (
    *("shmget", "shmat", "shmctl", "semget", "semop", "semctl", "semtimedop"),
    *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink"),
)
FILE_ATTRIBUTE_REQUESTS = (0x40086602, 0x401C5820)
"""The ioctls of `chattr`, which work on a file that is open for reading only."""
ON_A_PROCESS = {
    **dict.fromkeys(("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_open"), 0),
    **dict.fromkeys(("sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr"), 0),
    "prlimit64": 0,
    "process_vm_writev": 0,
    "setpriority": 1,
    "ptrace": 1,
}
"""Which argument is the process."""


class Effect(Enum):
    OPENS = auto()
    MAKES = auto()
    """It fails if the name is taken."""
    REPLACES = auto()
    REMOVES = auto()
    CHANGES = auto()


class FileArgument(NamedTuple):
    """Each number is a position among the call's arguments."""

    effect: Effect
    folder: int | None
    """The descriptor at which a relative path starts. With no path, the file itself."""
    path: int | None
    flags: int | None = None
    follows_link: bool = False


def _both(name: str, effect: Effect, *, follows_link: bool = False) -> dict[str, list[FileArgument]]:
    """A call that takes a path, and its twin that takes a folder and a path."""
    plain = FileArgument(effect, None, 0, follows_link=follows_link)
    return {name: [plain], f"{name}at": [plain._replace(folder=0, path=1)]}


_CHANGES = FileArgument(Effect.CHANGES, None, 0, follows_link=True)
RENAMES = {
    "rename": [FileArgument(Effect.REMOVES, None, 0), FileArgument(Effect.REPLACES, None, 1)],
    "renameat": [FileArgument(Effect.REMOVES, 0, 1), FileArgument(Effect.REPLACES, 2, 3)],
    "renameat2": [FileArgument(Effect.REMOVES, 0, 1, flags=4), FileArgument(Effect.REPLACES, 2, 3)],
}
ON_FILES: dict[str, list[FileArgument]] = {
    "open": [FileArgument(Effect.OPENS, None, 0, flags=1, follows_link=True)],
    "openat": [FileArgument(Effect.OPENS, 0, 1, flags=2, follows_link=True)],
    "creat": [FileArgument(Effect.OPENS, None, 0, follows_link=True)],
    **_both("mkdir", Effect.MAKES),
    **_both("mknod", Effect.MAKES),
    **_both("unlink", Effect.REMOVES),
    **_both("chmod", Effect.CHANGES, follows_link=True),
    **RENAMES,
    "rmdir": [FileArgument(Effect.REMOVES, None, 0)],
    "symlink": [FileArgument(Effect.MAKES, None, 1)],
    "symlinkat": [FileArgument(Effect.MAKES, 1, 2)],
    # A second name for a file is a way to write to it.
    "link": [_CHANGES, FileArgument(Effect.MAKES, None, 1)],
    "linkat": [_CHANGES._replace(folder=0, path=1), FileArgument(Effect.MAKES, 2, 3)],
    "futimesat": [_CHANGES._replace(folder=0, path=1)],
    "utimensat": [_CHANGES._replace(folder=0, path=1, flags=3)],
    "fchownat": [_CHANGES._replace(folder=0, path=1, flags=4)],
    **{name: [_CHANGES] for name in ("truncate", "chown", "utime", "utimes", "setxattr", "removexattr")},
    **{name: [_CHANGES._replace(follows_link=False)] for name in ("lchown", "lsetxattr", "lremovexattr")},
    **{
        name: [_CHANGES._replace(folder=0, path=None)]
        for name in ("fchmod", "fchown", "fsetxattr", "fremovexattr", "ioctl", "flock")
    },
}


def numbers_on(machine: str) -> dict[str, int]:
    """Empty for a CPU that has no column here."""
    if machine not in AUDIT_ARCHITECTURES:
        return {}
    column = list(AUDIT_ARCHITECTURES).index(machine)
    rows = (entry.replace("=", ",").split(",") for entry in _NUMBERS.split())
    return {name: int(numbers[column]) for name, *numbers in rows if column < len(numbers)}


NUMBERS = numbers_on(os.uname().machine)
