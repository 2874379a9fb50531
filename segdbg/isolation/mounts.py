"""A view of the file system in which a job keeps its paths. Only what is put into it can be reached from it."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from typing import NamedTuple

from segdbg.isolation import kept, kernel, outside, scratch
from segdbg.isolation.layout import KERNELS_OWN, Layout
from segdbg.isolation.means import Kind, Means
from segdbg.isolation.mirror import Mirror, copy_file, make_alike, make_dead_end
from segdbg.linux.job_files import ancestors, is_under, read_text

_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_EXEC = 1, 2, 4, 8
_REMOUNT, _BIND, _MOVE, _RECURSIVE, _PRIVATE = 32, 1 << 12, 1 << 13, 1 << 14, 1 << 18
# A user namespace may add these to a mount, but not take them away.
_LOCKED_OPTIONS = {"nosuid": _NO_SETUID, "nodev": _NO_DEVICES, "noexec": _NO_EXEC, "nosymfollow": 1 << 8}
# The second is for kernels before 5.11, which let only root and Ubuntu's users mount an overlay.
_OVERLAY_OPTIONS = (",userxattr,volatile", "")
_MOST_REBUILT = 250
_SETTINGS_IN_PROC = ("sys", "sysrq-trigger", "irq", "bus", "fs")


class Sockets(NamedTuple):
    kept: Set[str]
    covered: Set[str]
    """A read-only mount does not keep a job from connecting."""


def mount(source: str, target: str, kind: str | None = None, flags: int = 0, options: str | None = None) -> None:
    kernel.call("mount", source, target, kind, flags, options)


def stop_sharing() -> None:
    """No mount may pass between a new mount namespace and the machine's."""
    mount("none", "/", flags=_RECURSIVE | _PRIVATE)


def mount_memory(folder: str, size: int) -> None:
    mount("tmpfs", folder, "tmpfs", _NO_SETUID, f"size={size},mode=700")


def mount_table() -> dict[str, int]:
    """Each mount point, with the flags that it must keep."""
    table = {}
    for row in map(str.split, read_text("/proc/self/mountinfo").split("\n")[:-1]):
        point = re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), row[4])
        table[point] = sum(_LOCKED_OPTIONS.get(option, 0) for option in row[5].split(","))
    return table


class View:
    """It is built in `folder`. `table` is of the mounts before that folder got one. `below` has kept changes."""

    def __init__(self, means: Means, layout: Layout, folder: str, table: dict[str, int], below: str) -> None:
        self._means, self._layout, self._folder, self._table, self._below = means, layout, folder, table, below
        self._root = f"{folder}/root"
        self._layers = 0
        self._uppers: dict[str, str] = {}
        self._layered: set[str] = set()
        """The trees whose overlays have the kept files as a layer."""
        self._real = f"/proc/self/fd/{os.open('/', os.O_PATH)}"
        self._has_own_users = has_own_users()
        self._holding_mounts = {folder for point in table for folder in ancestors(point)}
        self._rebuilt = {"/", "/dev"} | (self._around_mounts() if means.kind is Kind.LAYER else layout.folders)

    def enter(self, sockets: Sockets, outlets: Iterable[str]) -> None:
        root = self._root
        os.mkdir(root)
        mount(root, root, flags=_BIND)
        Mirror(root, self._rebuilt, self._layout.files, self._share).build(self._layout.hidden, "")
        if not os.path.islink(f"{root}/dev/ptmx"):
            mount(f"{root}/dev/pts/ptmx", f"{root}/dev/ptmx", flags=_BIND)
        os.mknod(dead := f"{self._folder}/socket", stat.S_IFSOCK | 0o666)
        os.utime(dead, (0, 0))
        for path in sockets.kept | sockets.covered:
            with suppress(FileNotFoundError, PermissionError):
                if path in sockets.kept or is_read_only(root + path):
                    source = path if path in sockets.kept else dead
                    self._bind(source, path, self._flags_at(source) | _NO_SETUID)
        for path in outlets:
            os.makedirs(root + path, exist_ok=True)
            mount(path, root + path, flags=_BIND)
        os.chdir(root)
        mount(".", "/", flags=_MOVE)
        os.chroot(".")
        if self._below:
            kept.restore(self._real, self._below, self._layered)

    def keep_changes(self, folder: str, outlets: Iterable[str]) -> None:
        uppers = {tree: self._real + upper for tree, upper in self._uppers.items()}
        left_out = {*KERNELS_OWN, self._layout.hidden, *outlets}
        kept.Harvest(self._real, folder, uppers, self._rebuilt, left_out).keep()

    def _around_mounts(self) -> set[str]:
        """The kernel refuses an overlay on a tree with a mount in it, so such folders are rebuilt entry by entry.

        A long one, as /usr/lib is where a GPU's libraries are mounted, stays read-only unless the job writes there.
        """
        rebuilt = {
            folder
            for folder in self._holding_mounts
            if not any(is_under(f"{folder}/", own) for own in KERNELS_OWN)
            and (folder in self._layout.folders or _count(folder) < _MOST_REBUILT)
        }
        # What is in them becomes a mount point, which a job cannot remove. A copy it can.
        tops = rebuilt & self._layout.filled if self._layout.is_wide else ()
        return rebuilt | {folder for folder in self._layout.folders if any(is_under(folder, top) for top in tops)}

    def _share(self, path: str, mode: int) -> None:
        target = self._root + path
        if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):
            make_dead_end(path, target)
            return
        is_device = is_under(path, "/dev") and not is_under(f"{path}/", "/dev/shm")
        if is_device and path != "/dev/pts" and not outside.KEPT_DEVICE.fullmatch(path):
            return
        (os.mkdir if stat.S_ISDIR(mode) else os.mknod)(target)
        if path == "/proc":
            self._mount_proc()
        elif path == "/dev/pts":
            mount("devpts", target, "devpts", _NO_SETUID | _NO_EXEC, "newinstance,ptmxmode=666,mode=620")
        elif is_device:
            self._share_read_only(path, 0)  # it can still be written to, but its mode cannot be changed
        elif not (stat.S_ISDIR(mode) and self._try_overlay(path)):
            self._share_read_only(path, _NO_DEVICES)

    def _mount_proc(self) -> None:
        if self._means.own_processes:
            mount("proc", f"{self._root}/proc", "proc", _NO_SETUID | _NO_DEVICES | _NO_EXEC)
        else:
            mount("/proc", f"{self._root}/proc", flags=_BIND | _RECURSIVE)
        for name in _SETTINGS_IN_PROC if os.geteuid() == 0 else ():
            with suppress(FileNotFoundError):
                self._bind(f"{self._root}/proc/{name}", f"/proc/{name}", _NO_SETUID | _NO_DEVICES | _NO_EXEC)

    def _try_overlay(self, path: str) -> bool:
        if self._means.kind is not Kind.LAYER or path in self._holding_mounts or path == "/sys":
            return False
        self._layers += 1
        layer = f"{self._folder}/layer-{self._layers}"
        os.makedirs(f"{layer}/work")
        self._copy_up(path, f"{layer}/upper")
        if any(_overlay(self._root + path, [changes, path], layer) for changes in self._kept_files_of(path, layer)):
            self._layered.add(path)
        elif not _overlay(self._root + path, [path], layer):
            return False
        self._uppers[path] = f"{layer}/upper"
        return True

    def _kept_files_of(self, tree: str, layer: str) -> Iterator[str]:
        """Folders to try as a layer over that tree."""
        changes = kept.files_in(self._below) + tree
        if self._below and os.path.isdir(changes) and not os.path.islink(changes):
            # The kernel refuses a layer that lies within another, as these may, but not an overlay of it.
            os.mkdir(empty := f"{layer}/empty")
            os.mkdir(apart := f"{layer}/kept")
            if _overlay(apart, [changes, empty], None):
                yield apart
            yield changes  # overlays may be stacked only two deep

    def _copy_up(self, tree: str, upper: str) -> None:
        """In a user namespace, an overlay cannot copy up what has another owner or group. So that is done for it."""
        foreign = {path for path in self._layout.foreign if self._has_own_users and is_under(path, tree)}
        folders = {folder for path in foreign for folder in ancestors(path) if is_under(folder, tree)}
        folders = {tree, *folders, *(foreign - self._layout.files)}
        for folder in sorted(folders):
            os.mkdir(upper + folder[len(tree) :])
        for path in foreign - folders:
            with suppress(FileNotFoundError):
                copy_file(path, upper + path[len(tree) :])
        for folder in folders:
            with suppress(FileNotFoundError):
                make_alike(folder, upper + folder[len(tree) :])

    def _share_read_only(self, path: str, flags: int) -> None:
        self._bind(path, path, self._flags_at(path) | flags)
        for point in (point for point in self._table if is_under(point, path)) if path in self._holding_mounts else ():
            try:
                mount("none", self._root + point, flags=_REMOUNT | _BIND | _READ_ONLY | self._table[point] | flags)
            except OSError:
                # One that is out of reach, or that a later mount has covered, cannot be written to either.
                if os.path.ismount(self._root + point) and not is_read_only(self._root + point):
                    raise

    def _bind(self, source: str, path: str, flags: int) -> None:
        mount(source, self._root + path, flags=_BIND | _RECURSIVE)
        mount("none", self._root + path, flags=_REMOUNT | _BIND | _READ_ONLY | flags)

    def _flags_at(self, path: str) -> int:
        return next((self._table[each] for each in (path, *reversed(ancestors(path)), "/") if each in self._table), 0)


def _overlay(target: str, lowers: list[str], layer: str | None) -> bool:
    """The first of the `lowers` is on top. Without a `layer` to write to, it is read-only."""
    # Descriptors stand in for the names, in which a comma or a colon would be taken for syntax.
    descriptors = [os.open(folder, os.O_PATH) for folder in (layer or "/", *lowers)]
    top, *below = (f"/proc/self/fd/{each}" for each in descriptors)
    folders = f"lowerdir={':'.join(below)}" + (f",upperdir={top}/upper,workdir={top}/work" if layer else "")
    try:
        for options in _OVERLAY_OPTIONS if layer else ("",):
            with suppress(OSError):
                mount("overlay", target, "overlay", _NO_SETUID | _NO_DEVICES, folders + options)
                return True
            if layer:
                scratch.remove(f"{layer}/work/work")  # a volatile mount that fails leaves a mark that bars the next
        return False
    finally:
        for each in descriptors:
            os.close(each)


def has_own_users() -> bool:
    """Whether this process is in a user namespace that knows no other user."""
    return read_text("/proc/self/uid_map").split()[2:] == ["1"]


def is_read_only(path: str) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def _count(folder: str) -> int:
    try:
        return len(os.listdir(folder))
    except OSError:
        return 0
