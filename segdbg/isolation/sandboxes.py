"""Starts sandboxes for one job. Each begins from the user's files as they are."""

import itertools
import os
import pickle
import re
import signal
import socket
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from segdbg import debug_log
from segdbg.isolation import scratch, space
from segdbg.isolation.file_rules import TEMPORARY_FOLDERS
from segdbg.isolation.keeper import OWN_FOLDER, Ended, Plan, Work, keep, temporary_folder
from segdbg.isolation.kept import Base
from segdbg.isolation.layout import USUAL, WIDE, Layout, Size, nearest_existing
from segdbg.isolation.means import Care, Kind, Means
from segdbg.isolation.refusals import Refusal
from segdbg.linux import forking
from segdbg.linux.job_files import is_under

_PATIENCE = 60
"""Seconds for a keeper to end its work."""
_WHOLE_PATH = r"""(?P<before>(?:^|[\s=:,;<>(\[])["']*|:///?)(?P<path>{})(?![\w.+@%~-])"""
_FROM_SCRATCH = Base()
_numbers = itertools.count()


class Sandbox:
    """One that is running. It can be read once it has ended."""

    def __init__(self, plan: Plan, work: Work, kept_open: Collection[int]) -> None:
        def answer(result: Ended | OSError) -> None:
            with suppress(OSError):  # segdbg has been killed
                keepers_line.sendall(pickle.dumps(result))

        def become_keeper() -> None:
            self._line.close()
            forking.close_all_but(0, 1, 2, keepers_line.fileno(), *kept_open, *debug_log.descriptors())
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            keep(plan, work, keepers_line, answer)

        self.plan = plan
        self._line, keepers_line = socket.socketpair()
        self.keeper = forking.fork("keeper", become_keeper)
        keepers_line.close()

    def fileno(self) -> int:
        return self._line.fileno()

    def end(self) -> Ended:
        """At once, if it has not ended by itself. Raises OSError if it could not be set up."""
        with self._line, self._line.makefile("rb") as answer:
            self._line.shutdown(socket.SHUT_WR)
            self._line.settimeout(_PATIENCE)
            try:
                result: Ended | OSError = pickle.load(answer)
            except (EOFError, pickle.UnpicklingError):
                result = OSError("the process that kept it has died")
            except TimeoutError:
                os.killpg(self.keeper, signal.SIGKILL)
                result = TimeoutError("a file system does not answer")
        if not self.plan.means.in_memory:
            scratch.remove(self.plan.folder)
        if isinstance(result, OSError):
            raise result
        return result


class Sandboxes:
    """`folder` is scratch space. `kept_open` are descriptors that the work may use."""

    def __init__(
        self, means: Means, folder: str, working_folder: str, variables: Mapping[str, str], kept_open: Collection[int]
    ) -> None:
        self.means, self._working_folder, self._kept_open = means, working_folder, kept_open
        self._defaults = {} if means.kind is Kind.NONE else {"HOME": os.path.expanduser("~")}
        self._variables = {**self._defaults, **variables}
        self._variables["TMPDIR"] = os.path.abspath(variables.get("TMPDIR") or "/tmp")
        self._folder = f"{folder}/s"  # short, as the name of a socket in it must be
        os.makedirs(self._folder, exist_ok=True)
        self._keepers: list[int] = []
        self._written: list[str] = []
        """Where the job has been seen to write."""
        self._moved: set[str] = set()
        """Paths that a job is given under the root, where it cannot keep them."""
        self._layouts: dict[Size, Layout] = {}
        self._layout(USUAL)

    def start(
        self,
        work: Work,
        files: Mapping[str, str],
        *,
        kept_open: Iterable[int] = (),
        at_once: int = 1,
        care: Care = Care.USUAL,
        base: Base = _FROM_SCRATCH,
        outlets: tuple[str, ...] = (),
        keep_in: str = "",
    ) -> Sandbox:
        """`files` are texts that stand in the place of the user's files, or lie in `OWN_FOLDER`."""
        self._keepers = [keeper for keeper in self._keepers if not _has_exited(keeper)]
        layout = self._layout(WIDE if care is Care.FULL else USUAL)
        for path in (path for path in files if not is_under(path, OWN_FOLDER)):
            layout.add_folder(os.path.dirname(path))
            layout.add_file(path)
            self._moved.add(path)
        # Each that is in memory mounts its own tmpfs on the same folder.
        folder = self._folder if self.means.in_memory else f"{self._folder}/{next(_numbers):x}"
        means, most_bytes = self.means.with_care(care), self._most_bytes(at_once)
        plan = Plan(
            means, layout, folder, most_bytes, self._working_folder, self._variables, files, base, outlets, keep_in
        )
        sandbox = Sandbox(plan, work, [*self._kept_open, *kept_open])
        self._keepers.append(sandbox.keeper)
        return sandbox

    def learn(self, refusals: Iterable[Refusal]) -> bool:
        """Let later sandboxes have copies of what this one could not write to. Returns whether any is new."""
        is_news = False
        for path in filter(None, (refusal.path for refusal in refusals)):
            self._written.append(path)
            for layout in self._layouts.values():
                is_news |= layout.allow_writing(path)
            folder = nearest_existing(os.path.dirname(path))
            if not (self.means.own_mounts or folder == "/" or self.translated(folder, "root") != folder):
                self._moved.add(folder)
                is_news = True
        return is_news

    def translated(self, text: str, root: str) -> str:
        """An argument or a variable's value, for a job whose files are under `root`."""
        paths = sorted(self._moved - {"/"}, key=len, reverse=True)
        if not (root and paths):
            return text
        pattern = _WHOLE_PATH.format("|".join(map(re.escape, paths)))
        return re.sub(pattern, lambda found: found["before"] + root + found["path"], text)

    def variables_under(self, root: str, variables: Mapping[str, str]) -> dict[str, str]:
        if not root or self.means.kind is Kind.NONE:
            return dict(variables)
        translated = {name: self.translated(value, root) for name, value in {**self._defaults, **variables}.items()}
        return translated | {"TMPDIR": temporary_folder(root)}

    def close(self) -> None:
        for keeper in self._keepers:
            with suppress(ChildProcessError):
                os.waitpid(keeper, 0)

    def _most_bytes(self, at_once: int = 1) -> int:
        return space.limit(self._folder, at_once, in_memory=self.means.in_memory)

    def _layout(self, size: Size) -> Layout:
        if size not in self._layouts:
            self._layouts[size] = Layout(self._folder, size, self._most_bytes())
            if self.means.kind is not Kind.NONE:
                self._lay_out(self._layouts[size])
        return self._layouts[size]

    def _lay_out(self, layout: Layout) -> None:
        named = self._variables
        caches = named.get("XDG_CACHE_HOME") or f"{named['HOME']}/.cache"
        places = [self._working_folder, named["HOME"], named["TMPDIR"], caches]
        if os.path.realpath(named.get("PWD", "/")) == self._working_folder:
            places.append(named.get("PWD", "/"))
        if self.means.own_mounts:
            places += [named.get("XDG_RUNTIME_DIR", ""), *TEMPORARY_FOLDERS, os.path.dirname(self._folder)]
        for place in filter(os.path.isabs, filter(os.path.isdir, places)):
            layout.add_folder(place)
            self._moved.add(os.path.normpath(place))
        layout.add_contents(self._working_folder)
        if layout.is_wide and self.means.own_mounts and self.means.kind is Kind.COPY and os.path.isdir(caches):
            layout.add_contents(os.path.realpath(caches))
        for path in self._written:
            layout.allow_writing(path)


def _has_exited(pid: int) -> bool:
    try:
        return bool(os.waitpid(pid, os.WNOHANG)[0])
    except ChildProcessError:
        return True
