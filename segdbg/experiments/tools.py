"""Runs the programs that prepare a change, such as pip. They reach the network, but cannot change the user's files."""

import pickle
import re
import select
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from segdbg.errors import SegdbgError
from segdbg.experiments.downloads import downloads_folder
from segdbg.experiments.lab import Lab
from segdbg.isolation import choice, refusals
from segdbg.isolation.keeper import Inside, Work
from segdbg.isolation.means import IN_PLACE, Kind, Means
from segdbg.isolation.refusals import Need
from segdbg.isolation.sandboxes import Sandboxes
from segdbg.linux.memory_file import memory_descriptor
from segdbg.linux.readiness import is_ready
from segdbg.share.redact.urls import hosts_only

_NOT_FOR_TOOLS = ("PYTHON", "LD_PRELOAD", "MALLOC_")
_FOR_TOOLS = ("PYTHONUSERBASE", "PYTHONNOUSERSITE")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MOMENT = 0.2
_MOST_LESSONS = 5
Result = TypeVar("Result")
Done = subprocess.CompletedProcess[str]


class Unavailable(Exception):
    """Something cannot be tried. The text says why."""


class Unwritable(Unavailable):
    """A sandbox refused a tool a write."""


class Shell(NamedTuple):
    """Runs commands within a sandbox."""

    variables: Mapping[str, str]
    root: str
    """What comes before the paths of the user's files."""
    translated: Callable[[str], str]
    said: list[str]
    """The last words of the command that failed last."""

    def run(self, command: Sequence[str], variables: Mapping[str, str] = {}, stdin: str = "") -> Done:
        environment = {**self.variables, **{name: self.translated(value) for name, value in variables.items()}}
        try:
            done = subprocess.run(
                [*map(self.translated, command)],
                env=environment,
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise Unavailable(f"{command[0]} could not be run: {error.strerror}") from None
        if done.returncode:
            self.said[:] = (done.stdout + done.stderr).splitlines()
        return done

    def check(self, command: Sequence[str], variables: Mapping[str, str] = {}) -> str:
        """Its output, if it ends well."""
        if (done := self.run(command, variables)).returncode:
            raise Unavailable(self.complaint(done))
        return done.stdout

    def complaint(self, done: Done) -> str:
        """A tool's own words, from its first error on."""
        lines = [" ".join(line.split()) for line in _COLOUR.sub("", f"{done.stdout}\n{done.stderr}").splitlines()]
        lines = [line for line in lines if line and not line.lower().startswith(("warning", "hint", "[notice]"))]
        errors = (index for index, line in enumerate(lines) if line.lower().startswith(("error", "because", "×")))
        words = " ".join(lines[next(errors, -2) :]).removeprefix("ERROR: ").removeprefix("error: ")
        return hosts_only(words.replace(self.root, "") if self.root else words)[:400].rstrip(".")


class Tools:
    def __init__(self, scratch: tuple[str, int], lab: Lab) -> None:
        (folder, self._in_use), self._lab, self.display = scratch, lab, lab.display
        self.scratch, self.working_folder = Path(folder), lab.job.folder
        self.variables = {
            name: value
            for name, value in lab.job.variables.items()
            if name in _FOR_TOOLS or not name.startswith(_NOT_FOR_TOOLS)
        }
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def keeps_layers(self) -> bool:
        """Whether the trials can start from what a tool has done in a layer."""
        return self._lab.runner.means.kind is Kind.LAYER

    @property
    def means(self) -> Means:
        return self._sandboxes.means

    @cached_property
    def downloads(self) -> str:
        """For the tools' caches. Of all that a tool writes, only this outlasts the command."""
        return self._cleanup.enter_context(downloads_folder(self.scratch))

    def new_folder(self) -> str:
        """One that a tool can really write to, and that the trials can read."""
        return tempfile.mkdtemp(prefix="", dir=self._own)

    def call(self, command: Sequence[str], folder: str | None = None) -> Done:
        """For a command that changes nothing, and so needs no sandbox."""
        pipe, budget, folder = subprocess.PIPE, self._lab.budget, folder or str(self.scratch)
        try:
            tool = subprocess.Popen(
                command, env=self.variables, cwd=folder, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            return Done(command, 127, "", error.strerror)
        with tool:
            try:
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        out, err = (data.decode(errors="replace") for data in tool.communicate(timeout=_MOMENT))
                        return Done(command, tool.returncode, out, err)
                    budget.tick()
            finally:
                tool.kill()
                budget.tick()  # Ctrl-C ends the tool too, which is no failure of its own

    def isolated(
        self,
        work: Callable[[Shell], Result],
        *,
        files: Mapping[str, str] = {},
        writes: Iterable[str] = (),
        keep_in: str = "",
    ) -> Result:
        """Call `work` in a sandbox, in another process. `writes` are places that it is known to change."""
        self._sandboxes.learn(map(refusals.write_to, writes))
        result, refused = self._once(work, files, keep_in)
        for _ in range(_MOST_LESSONS):
            if isinstance(result, Unavailable) and self._sandboxes.learn(refused):
                result, refused = self._once(work, files, keep_in)
        if not isinstance(result, Unavailable):
            return cast(Result, result)
        if any(each.need is Need.SPACE for each in refused):
            raise Unavailable("it needs more scratch space than is free")
        raise Unwritable(str(result)) if any(each.need is Need.FILE for each in refused) else result

    def _once(
        self, work: Callable[[Shell], object], files: Mapping[str, str], keep_in: str
    ) -> tuple[object, list[refusals.Refusal]]:
        sandboxes, outlets = self._sandboxes, (self._own, self.downloads)

        def answer(inside: Inside) -> None:
            def translated(text: str) -> str:
                text = sandboxes.translated(text, inside.root)
                for outlet in outlets:
                    text = text.replace(inside.root + outlet, outlet)
                return text

            # What a tool unpacks on its way would fill the memory that a layer is in.
            variables = sandboxes.variables_under(inside.root, self.variables) | {"TMPDIR": temporary}
            shell = Shell(variables | {"NO_COLOR": "1"}, inside.root, translated, [])
            inside.confine()
            try:
                result = work(shell)
            except Unavailable as why:
                result = why
            except OSError as error:
                result, shell.said[:] = Unavailable(str(error)), [str(error)]
            with open(news.fileno(), "wb", closefd=False) as file:
                pickle.dump((result, shell.said), file)

        with open(memory_descriptor("news"), "rb") as news, tempfile.TemporaryDirectory(dir=self._own) as temporary:
            sandbox = sandboxes.start(Work(answer), files, kept_open=[news.fileno()], outlets=outlets, keep_in=keep_in)
            try:
                while not is_ready(sandbox.fileno(), select.POLLIN, _MOMENT):
                    self._lab.budget.tick()
            except BaseException:
                with suppress(OSError):
                    sandbox.end()
                raise
            try:
                ended = sandbox.end()
                news.seek(0)
                result, said = (Unavailable(), []) if ended.was_cut_short else pickle.load(news)
            except (OSError, EOFError) as error:
                raise Unavailable(f"the installer's sandbox failed: {error}") from None
        if ended.was_cut_short and not ended.refusals:
            result = Unavailable("segdbg lost track of the installer. Set SEGDBG_LOG=FILE, and report this as a bug")
        return result, [*ended.refusals, *refusals.told_by_failure(said, self.working_folder, sandbox.plan.means)]

    @cached_property
    def _own(self) -> str:
        (self.scratch / "tools").mkdir()
        return str(self.scratch / "tools")

    @cached_property
    def _sandboxes(self) -> Sandboxes:
        """Like the trials'. Under --in-place the tools still get one, if the machine allows any."""
        means, folder = self._lab.runner.means, str(self.scratch)
        if means.kind is Kind.NONE:
            try:
                means = choice.best_means(folder, self.working_folder, self.variables)
            except SegdbgError:
                means = IN_PLACE
        means = means._replace(own_network=False, reaches_out=True)
        sandboxes = Sandboxes(means, folder, self.working_folder, self.variables, [self._in_use])
        self._cleanup.callback(sandboxes.close)
        return sandboxes
