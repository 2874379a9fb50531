"""What was tried on a job that crashes, and what came of it."""

from msgspec import Struct

APPLY_PATCH = "patch -p1"
"""How a cure's command starts if it applies the patch."""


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
    """A cure's kind, `unchanged`, `provoke` or `guard`."""
    change: str
    """What was changed, in words."""
    runs: int = 0
    outcomes: Outcomes = Outcomes()
    verdict: str | None = None
    """`cures`, `no-help`, `fails`, `hides`, `unconfirmed` or `planned`. For the guard, `misuse` or `no-misuse`.
    `provokes` for the setting under which the changes were tried."""
    note: str | None = None


class Cure(Struct, frozen=True, kw_only=True):
    kind: str
    """`code`, `version`, `python`, `variable`, `import-order`, `start-method`, `stack-size` or `test-order`."""
    name: str | None = None
    """The package, the variable, the module to import first, or the test that spoils a later one."""
    value: str | None = None
    """Null for a variable that is unset."""
    change: str = ""
    runs: int = 0
    """With the cure. All of them ended well."""
    command: str = ""
    """One shell line. It applies the patch of a `code` cure, installs the `pins`, or else runs the job cured."""
    patch: str | None = None
    """A unified diff of the user's files, for `patch -p1` in the working folder."""
    patch_file: str | None = None
    """Where it is saved."""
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
    isolation: str | None = None
    """`layer`, `copy` or `none`."""
    refused: str | None = None
    """What isolation or a full disk kept the job from, and what allows it. Then the result may not be the whole."""
    files_written: int | None = None
    """The most that one run would have made or changed. Null without isolation."""


class Release(Struct, frozen=True, kw_only=True):
    version: str
    verdict: str
    """`good`, `bad` or `skipped`."""
    runs: int = 0
    crashed: int = 0
    pins: dict[str, str] = {}
    """With the other releases that it needs."""
    command: str | None = None
    """For a confirmed edge: the line that installs it."""
    patch: str | None = None
    """A diff to apply before that, where a file of the user's would undo it."""
    note: str | None = None


class Window(Struct, frozen=True, kw_only=True):
    """What `segdbg bisect` prints."""

    package: str
    installed: str | None = None
    crash: str | None = None
    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None
    tried: list[Release] = []
    """Oldest first."""
    runs: int = 0
    notes: list[str] = []
