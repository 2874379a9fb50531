"""A trial says how to run a job, and a run is what came of it. Equal trials are tries of the same thing."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from segdbg.experiments.probe.notes import Notes, Probe
from segdbg.experiments.standstill import Place
from segdbg.isolation.keeper import Usage
from segdbg.isolation.kept import Base
from segdbg.isolation.means import Care, Means
from segdbg.isolation.refusals import Need, Refusal
from segdbg.model.options import Guard, Launcher
from segdbg.model.report import Report


class Provocation(NamedTuple):
    """A setting that may make a rare crash frequent, and that a correct job does not mind."""

    words: str
    """They follow "when"."""
    delays: str = ""
    """What the provoker's library is to delay. See preload/provoker/delays.c."""
    call: str = ""
    """Of a function in provoker.py."""
    guard: Guard | None = None


class Trial(NamedTuple):
    command: list[str]
    variables: Mapping[str, str]
    folder: str
    """The job's own, or one under `OWN_FOLDER` that has nothing but some of the `files`."""
    launcher: Launcher = Launcher.watch
    files: Mapping[str, str] = {}
    """Texts that stand in the place of these files."""
    base: Base = Base()
    """What was installed for it."""
    guard: Guard | None = None
    probe: Probe | None = None
    provocation: Provocation | None = None
    with_gdb: bool = False
    """Without it, a crash's report has its Python frames and its innermost native one."""
    care: Care = Care.USUAL
    has_new_packages: bool = False
    """Their first import is slow."""
    is_for_a_crash: bool = False
    """Whether it matters only if it crashes. Deleting lines makes many an endless loop and a wild write."""
    is_cut_off: bool = False
    """Whether it is isolated in full, whatever `--network` and `--in-place` allow."""
    usual_seconds: float | None = None
    """How long it takes to crash, where the unchanged job is no measure of that."""

    def guarded(self, guard: Guard) -> "Trial":
        return self._replace(guard=guard, with_gdb=True)


class Run(NamedTuple):
    status: int | None
    """None if it was cut short."""
    has_crashed: bool = False
    """Or hung. The report's kind tells which."""
    report: Report | None = None
    """Of the first crash."""
    seconds: float = 0
    output: Sequence[str] = ()
    """Its last lines."""
    notes: Notes = Notes()
    refusals: Sequence[Refusal] = ()
    usage: Usage = Usage()
    waits_at: frozenset[Place] = frozenset()
    """Where its threads were, if it was seen to stand still."""
    last_seen: Report | None = None
    """Its stacks, if they were read while it ran."""

    @property
    def lacked_space(self) -> bool:
        """Then not even a crash counts: a full disk is behind many a SIGBUS."""
        return any(refusal.need is Need.SPACE for refusal in self.refusals)

    @property
    def failure(self) -> str:
        """Why it was neither the crash nor a good run."""
        if self.lacked_space:
            return "it ran out of space"
        if self.has_crashed:
            where = self.report and self.report.python_location
            what = "a hang" if self.report and self.report.kind == "hang" else "another crash"
            return f"{what}, in {where.function} at line {where.line}" if where else what
        if self.status is None:
            return f"still running after {self.seconds:.0f} s"
        errors = [line for line in self.output if "Error" in line.partition(":")[0]]
        said = next((line.strip() for line in reversed(errors or self.output) if line.strip()), "")
        return f"status {self.status}" + (f", {said}" if said else "")


class Limits(NamedTuple):
    seconds: float
    seconds_after_crash: float
    """A pool waits for its crashed worker for ever, and a server starts another."""
    at_once: int
    """How many trials share the scratch space."""
    least_care: Care = Care.USUAL
    timeout: float | None = None
    """A run that lasts longer has hung."""
    known_hang: frozenset[Place] = frozenset()
    """A run that waits just there has hung too."""


class Handle(Protocol):
    def end(self) -> Run:
        """At once, if it has not ended by itself."""


class Runner(Protocol):
    """Runs trials for real, or in a simulation."""

    @property
    def means(self) -> Means: ...

    def start(self, trial: Trial, limits: Limits) -> Handle: ...

    def ended(self, handles: Sequence[Handle]) -> list[Handle]:
        """Those that have ended. It waits a moment for one."""

    def learn(self, refusals: Sequence[Refusal]) -> bool:
        """Whether later trials are now allowed something that this one was refused."""

    def switch_isolation(self) -> bool:
        """From a layer to a copy, or back. False if the machine does not allow both."""
