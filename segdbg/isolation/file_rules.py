"""Which files a job may change."""

import errno
import os
import re
import shutil
import stat
from contextlib import suppress

from segdbg.isolation import mounts, outside, refusals
from segdbg.isolation.means import Kind, Means
from segdbg.isolation.processes import is_own
from segdbg.isolation.refusals import Need, Refusal
from segdbg.isolation.seccomp import Call
from segdbg.isolation.system_calls import ON_FILES, RENAMES, Effect, FileArgument
from segdbg.linux.job_files import is_under

TEMPORARY_FOLDERS = ("/dev/shm", "/tmp", "/var/tmp")
_WORKING_FOLDER, _DO_NOT_FOLLOW = -100, 0x100
_MOST_LINKS = 40
_NO_FILE = re.compile(r"/proc/\d+(/task/\d+)?/fd/\w+:.*|/memfd:.*")
_IN_A_PROCESS = re.compile(r"/proc/(\d+)/.*")
_DELETED = " (deleted)"


class FileRules:
    """`root` is where a copy without mounts is. With them, all that is not read-only is the sandbox's."""

    def __init__(self, means: Means, root: str, refused: list[Refusal]) -> None:
        self._means, self._root, self._refused = means, root, refused
        self._others_terminals = set() if means.own_mounts else set(map("/dev/pts/{}".format, _names("/dev/pts")))
        self.claimed: set[str] = set()
        """New names in the machine's temporary folders, which cannot be moved without mounts. They go at the end."""

    def judge(self, call: Call) -> int | None:
        if self._means.kind is Kind.LAYER:
            return self._rename_between_overlays(call)
        for argument in ON_FILES[call.name]:
            flags = 0 if argument.flags is None else call.integer(argument.flags)
            effect = argument.effect
            if effect is Effect.OPENS and flags & os.O_CREAT and flags & os.O_EXCL:
                effect = Effect.MAKES
            elif effect is Effect.OPENS and argument.flags is not None and not flags & os.O_CREAT:
                effect = Effect.CHANGES
            stays_at_link = effect is Effect.MAKES or (argument.effect is Effect.CHANGES and flags & _DO_NOT_FOLLOW)
            path = _path_of(call, argument, follows_link=argument.follows_link and not stays_at_link)
            is_unnamed = argument.effect is Effect.OPENS and flags & os.O_TMPFILE == os.O_TMPFILE
            if argument.effect is Effect.OPENS and self._may_open(path, is_unnamed):
                continue
            if error := self.judge_change(path, effect):
                return error
        return None

    def judge_change(self, path: str, effect: Effect) -> int | None:
        """What would fail outside the sandbox too gets the kernel's own error, and is no refusal."""
        if self.is_private(path):
            return None
        exists, folder = os.path.lexists(path), os.path.dirname(path)
        if exists and effect is Effect.MAKES:
            return errno.EEXIST
        if not exists and (effect in (Effect.REMOVES, Effect.CHANGES) or not os.path.isdir(folder)):
            return errno.ENOENT
        if not exists and not self._means.own_mounts and folder in map(os.path.realpath, TEMPORARY_FOLDERS):
            self.claimed.add(path)
            return None
        is_in_place = exists and effect in (Effect.OPENS, Effect.CHANGES)
        is_owned = is_in_place and os.lstat(path).st_uid == os.geteuid()
        if not (self._means.own_mounts or is_owned or os.access(path if is_in_place else folder, os.W_OK)):
            return errno.EACCES
        if is_under(path, "/dev") and not is_under(path, "/dev/shm"):
            self._refused.append(Refusal(Need.OTHER, f"the device {path}"))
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
        return any(is_under(f"{path}/", folder) for folder in (self._root, *self.claimed))

    def _may_open(self, path: str, is_unnamed: bool) -> bool:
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


def _path_of(call: Call, argument: FileArgument, *, follows_link: bool) -> str:
    path = "" if argument.path is None else call.text(argument.path)
    folder = _WORKING_FOLDER if argument.folder is None else call.integer(argument.folder)
    start = f"/proc/{call.tid}/{'cwd' if folder == _WORKING_FOLDER else f'fd/{folder}'}"
    return resolved(call.tid, os.path.join(start, path), follows_link=follows_link)


def _names(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []
