"""Which files a job may change."""

import errno
import os
import re
import shutil
import stat
from contextlib import suppress

from segdbg.isolation import mounts, outside, refusals
from segdbg.isolation.layout import KERNELS_OWN
from segdbg.isolation.means import Kind, Means
from segdbg.isolation.processes import is_own
from segdbg.isolation.refusals import Need, Refusal
from segdbg.isolation.seccomp import Call
from segdbg.isolation.system_calls import ON_FILES, RENAMES, WRITING, Effect, FileArgument
from segdbg.linux.job_files import ancestors, is_under

TEMPORARY_FOLDERS = ("/dev/shm", "/tmp", "/var/tmp")
_WORKING_FOLDER, _DO_NOT_FOLLOW = -100, 0x100
_MOST_LINKS = 40
_NO_FILE = re.compile(r"/proc/\d+(/task/\d+)?/fd/\w+:.*|/memfd:.*")
_IN_A_PROCESS = re.compile(r"/proc/(\d+)/.*")
_DELETED = " (deleted)"


class FileRules:
    """`own` are the folders of a copy without mounts. With them, all that is not read-only is the sandbox's."""

    def __init__(self, means: Means, own: list[str], refused: list[Refusal]) -> None:
        self._means, self._own, self._refused = means, own, refused
        self._others_terminals = set() if means.own_mounts else set(map("/dev/pts/{}".format, _names("/dev/pts")))
        self._has_own_users = mounts.has_own_users()
        self.claimed: set[str] = set()
        """Private names in the machine's temporary folders, which only a mount could move. They go at the end."""
        self.has_wanted_a_name = False
        """Whether another job at once might want the same."""

    def judge(self, call: Call) -> int | None:
        for argument in ON_FILES[call.name]:
            flags = 0 if argument.flags is None else call.integer(argument.flags)
            effect, is_open = argument.effect, argument.effect is Effect.OPENS
            if is_open and argument.flags is not None and not flags & WRITING:
                return self._judge_reading(call, argument, flags)
            if is_open and flags & os.O_CREAT and flags & os.O_EXCL:
                effect = Effect.MAKES
            elif is_open and argument.flags is not None and not flags & os.O_CREAT:
                effect = Effect.CHANGES
            stays_at_link = effect is Effect.MAKES or (argument.effect is Effect.CHANGES and flags & _DO_NOT_FOLLOW)
            path = _path_of(call, argument, follows_link=argument.follows_link and not stays_at_link)
            if is_open and self._may_open(path, is_unnamed=flags & os.O_TMPFILE == os.O_TMPFILE):
                continue
            if effect is Effect.MAKES and _wants_it_for_itself(call, argument):
                self._claim(path)
            # In a layer this only foretells what the kernel will do.
            if (error := self.judge_change(path, effect)) and self._means.kind is Kind.COPY:
                return error
        return self._rename_between_overlays(call) if self._means.kind is Kind.LAYER and call.name in RENAMES else None

    def judge_change(self, path: str, effect: Effect) -> int | None:
        """What would fail outside the sandbox too gets the kernel's own error, and is no refusal."""
        exists, folder = os.path.lexists(path), os.path.dirname(path)
        changed = path if exists and effect in (Effect.OPENS, Effect.CHANGES) else folder
        if self.is_private(path) and not self._cannot_be_copied_up(changed):
            return None
        if exists and effect is Effect.MAKES:
            return errno.EEXIST
        if not exists and (effect in (Effect.REMOVES, Effect.CHANGES) or not os.path.isdir(folder)):
            return errno.ENOENT
        if not (self._means.own_mounts or os.lstat(changed).st_uid == os.geteuid() or os.access(changed, os.W_OK)):
            return errno.EACCES
        if is_under(path, "/dev") and not is_under(path, "/dev/shm"):
            self._refused.append(Refusal(Need.OTHER, f"access to {path}"))
        elif "__pycache__" not in path:  # Python does as well without
            self._refused.append(refusals.write_to(path))
        return errno.EROFS

    def is_private(self, path: str) -> bool:
        if _NO_FILE.fullmatch(path) or (path.endswith(_DELETED) and not os.path.lexists(path)):
            return True
        if self._means.own_mounts:
            while not os.path.exists(path) or os.path.islink(path):
                path = os.path.dirname(path)
            return not mounts.is_read_only(path)
        if process := _IN_A_PROCESS.fullmatch(path):
            return is_own(int(process[1]))
        return any(path == folder or is_under(path, folder) for folder in (*self._own, *self.claimed))

    def _judge_reading(self, call: Call, argument: FileArgument, flags: int) -> int | None:
        """Reading a pipe or a serial port takes the data from its real reader."""
        with suppress(OSError):
            mode = os.stat(path := _path_of(call, argument, follows_link=True)).st_mode
            is_stream = (stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)) and not flags & os.O_PATH
            if is_stream and not (self._may_open(path, is_unnamed=False) or self.is_private(path)):
                self._refused.append(Refusal(Need.OTHER, f"access to {path}", path))
                return errno.EACCES
        return None

    def _claim(self, path: str) -> None:
        if not self._means.own_mounts and os.path.dirname(path) in map(os.path.realpath, TEMPORARY_FOLDERS):
            self.has_wanted_a_name |= "/sem." not in path  # a semaphore's is random
            self.claimed |= set() if os.path.lexists(path) else {path}

    def _cannot_be_copied_up(self, path: str) -> bool:
        if self._means.kind is not Kind.LAYER or not self._has_own_users or not os.path.exists(path):
            return False
        if any(is_under(path, own) for own in KERNELS_OWN):
            return False
        owners = {(found.st_uid, found.st_gid) for found in map(os.stat, [*ancestors(path), path])}
        return owners != {(os.geteuid(), os.getegid())}

    def _may_open(self, path: str, *, is_unnamed: bool) -> bool:
        is_own_terminal = is_under(path, "/dev/pts") and path not in self._others_terminals
        is_temporary = is_unnamed and path in TEMPORARY_FOLDERS
        return bool(outside.KEPT_DEVICE.fullmatch(path)) or is_own_terminal or is_temporary

    def _rename_between_overlays(self, call: Call) -> int | None:
        """An overlay renames no folder of the real file system, and nothing into another overlay. So it is copied."""
        first, second = RENAMES[call.name]
        if first.flags is not None and call.arguments[first.flags]:
            return None
        source, target = (_path_of(call, each, follows_link=False) for each in (first, second))
        try:
            is_folder = stat.S_ISDIR(os.lstat(source).st_mode)
            if not is_folder and len({os.stat(os.path.dirname(each)).st_dev for each in (source, target)}) == 1:
                return None
            os.rename(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                return None
            try:
                if os.path.lexists(target):
                    (os.rmdir if is_folder else os.unlink)(target)
                shutil.move(source, target)
            except OSError as failure:
                return failure.errno or errno.EXDEV
        return 0


def resolved(tid: int, path: str, *, follows_link: bool = True) -> str:
    """As `os.path.realpath` would give it in that thread, for which /proc/self is another process."""
    found, links = "", 0
    names = path.rstrip("/").split("/")[::-1]
    follows_link |= path.endswith("/")
    while names and links < _MOST_LINKS:
        name = names.pop()
        if name == "..":
            found = found.rpartition("/")[0]
        elif found == "/proc" and name in ("self", "thread-self"):
            found = f"/proc/{tid}"
        elif name not in ("", "."):
            try:
                target = os.readlink(f"{found}/{name}") if names or follows_link else None
            except OSError:
                target = None
            if target is None:
                found = f"{found}/{name}"
            else:
                found, links = "" if target.startswith("/") else found, links + 1
                names += target.split("/")[::-1]
    return found or "/"


def _wants_it_for_itself(call: Call, argument: FileArgument) -> bool:
    """As `mkstemp`, `mkdtemp` and `sem_open` do. Any other name may be one that the real job uses meanwhile."""
    assert argument.path is not None
    is_private_folder = call.name.startswith("mkdir") and not call.integer(argument.path + 1) & 0o077
    return is_private_folder or call.name.startswith(("open", "link"))


def _path_of(call: Call, argument: FileArgument, *, follows_link: bool) -> str:
    path = "" if argument.path is None else call.text(argument.path)
    folder = _WORKING_FOLDER if argument.folder is None else call.integer(argument.folder)
    start = f"/proc/{call.tid}/{'cwd' if folder == _WORKING_FOLDER else f'fd/{folder}'}"
    return resolved(call.tid, os.path.join(start, path), follows_link=follows_link)


def _names(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []
