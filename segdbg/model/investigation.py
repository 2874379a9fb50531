"""What was tried on a job that crashes, and what came of it."""

from msgspec import Struct


class Outcomes(Struct, frozen=True, kw_only=True):
    """How many runs ended in each way."""

    crashed: int = 0
    """Like the crash that is being investigated."""
    ended_well: int = 0
    """With status 0, and no crash in any process."""
    failed: int = 0
    """With another crash, or another status."""
    timed_out: int = 0


class Experiment(Struct, frozen=True, kw_only=True):
    kind: str
    """A cure's kind, `unchanged` or `guard`."""
    change: str
    """What was changed, in words."""
    runs: int = 0
    outcomes: Outcomes = Outcomes()
    verdict: str | None = None
    """`cures`, `no-help`, `fails`, `hides`, `unconfirmed` or `planned`. For the guard, `misuse` or `no-misuse`."""
    note: str | None = None


class Cure(Struct, frozen=True, kw_only=True):
    kind: str
    """`version`, `variable`, `import-order`, `start-method`, `stack-size` or `test-order`."""
    name: str | None = None
    """The package, the variable, the module to import first, or the test that spoils a later one."""
    value: str | None = None
    """Null for a variable that is unset."""
    change: str = ""
    runs: int = 0
    """With the cure. All of them ended well."""
    command: str = ""
    """One shell line. It installs the `pins`, or else runs the job cured."""
    pins: dict[str, str] = {}
    note: str | None = None


class Investigation(Struct, frozen=True, kw_only=True):
    runs: int = 0
    crash: str | None = None
    """The unchanged job's, in a line. If the guard found a misuse, the rest of the report is of that."""
    experiments: list[Experiment] = []
    """The unchanged job comes first."""
    cures: list[Cure] = []
    """Best first."""
    notes: list[str] = []
    """What could not be tried, and why."""
