"""Starts sandboxes for one job. Each begins from the user's files as they are."""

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
from segdbg.isolation.keeper import OWN_FOLDER, Ended, Plan, Work, keep
from segdbg.isolation.layout import Layout
from segdbg.isolation.means import Kind, Means
from segdbg.isolation.refusals import Refusal
from segdbg.linux import forking
from segdbg.linux.job_files import is_under

_MOST_LESSONS = 20
_PATIENCE = 60
"""Seconds for a keeper to end its work."""
_WHOLE_PATH = r"(?:(?<![\w.~/-])|(?<=://)|(?<=:///))(?:{})(?![\w.+@%~-])"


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
        self.means, self._working_folder, self._variables, self._kept_open = means, working_folder, variables, kept_open
        self._folder = f"{folder}/s"  # short, as the name of a socket in it must be
        os.makedirs(self._folder, exist_ok=True)
        self._layout = Layout(self._folder)
        self._keepers: list[int] = []
        self._lessons = 0
        self._moved: set[str] = set()
        """Paths that a job is given under the root, where it cannot keep them."""
        self._defaults: dict[str, str] = {}
        if means.kind is not Kind.NONE:
            self._lay_out(folder)

    def start(
        self, work: Work, files: Mapping[str, str], *, kept_open: Iterable[int] = (), at_once: int = 1
    ) -> Sandbox:
        """`files` are texts that stand in the place of the user's files, or lie in `OWN_FOLDER`."""
        self._keepers = [keeper for keeper in self._keepers if not _has_exited(keeper)]
        for path in files:
            if not is_under(path, OWN_FOLDER) and path not in self._moved:
                self._make_replaceable(path)
        folder = self._folder  # each mounts its own tmpfs there
        if not self.means.in_memory:
            folder = f"{folder}/{os.urandom(3).hex()}"
            os.mkdir(folder)
        plan = Plan(
            self.means, self._layout, folder, self.most_bytes(at_once), self._working_folder, self._variables, files
        )
        sandbox = Sandbox(plan, work, [*self._kept_open, *kept_open])
        self._keepers.append(sandbox.keeper)
        return sandbox

    def most_bytes(self, at_once: int = 1) -> int:
        return space.limit(self._folder, at_once, in_memory=self.means.in_memory)

    def learn(self, refusals: Iterable[Refusal]) -> bool:
        """Let later sandboxes have copies of what this one could not write to. Returns whether any is new."""
        paths = [refusal.path for refusal in refusals if refusal.path] if self._lessons < _MOST_LESSONS else []
        is_news = any([self._allow_writing(path) for path in paths])  # noqa: C419  each is to be allowed
        self._lessons += is_news
        return is_news

    def translated(self, text: str, root: str) -> str:
        """An argument or a variable's value, for a job whose files are under `root`."""
        paths = sorted(self._moved - {"/"}, key=len, reverse=True)
        if not (root and paths):
            return text
        return re.sub(_WHOLE_PATH.format("|".join(map(re.escape, paths))), lambda found: root + found[0], text)

    def variables_under(self, root: str, variables: Mapping[str, str]) -> dict[str, str]:
        given = {**self._defaults, **variables} if root else variables
        return {name: self.translated(value, root) for name, value in given.items()}

    def close(self) -> None:
        for keeper in self._keepers:
            with suppress(ChildProcessError):
                os.waitpid(keeper, 0)

    def _lay_out(self, scratch_folder: str) -> None:
        self._defaults = {"TMPDIR": "/tmp", "HOME": os.path.expanduser("~")}
        named = {**self._defaults, **self._variables}
        places = [named["HOME"], named["TMPDIR"], named.get("XDG_CACHE_HOME") or f"{named['HOME']}/.cache"]
        places += (
            [named.get("XDG_RUNTIME_DIR", ""), *TEMPORARY_FOLDERS, scratch_folder] if self.means.own_mounts else []
        )
        for place in filter(os.path.isabs, filter(os.path.isdir, places)):
            self._layout.add_folder(os.path.realpath(place))
            self._moved.add(place.rstrip("/") or "/")
        self._layout.add_contents(self._working_folder)
        self._layout.note_owners()
        self._moved.add(self._working_folder)
        if os.path.realpath(shell_name := named.get("PWD", "/")) == self._working_folder:
            self._moved.add(shell_name)

    def _allow_writing(self, path: str) -> bool:
        """A layer needs help only with what has another owner, and with what lies beside a mount."""
        is_news = self._layout.allow_writing(path, self.most_bytes() // 2)
        self._layout.note_owners()
        if not self.means.own_mounts:
            folder = os.path.dirname(path)
            while not os.path.isdir(folder):
                folder = os.path.dirname(folder)
            is_news |= not any(is_under(f"{folder}/", moved) for moved in self._moved - {"/"}) and folder != "/"
            self._moved.add(folder)
        return is_news

    def _make_replaceable(self, path: str) -> None:
        self._layout.add_folder(os.path.dirname(path))
        self._layout.files.add(path)
        self._layout.note_owners()
        self._moved.add(path)


def _has_exited(pid: int) -> bool:
    try:
        return bool(os.waitpid(pid, os.WNOHANG)[0])
    except ChildProcessError:
        return True
