"""An investigation from start to end: the crash, its rate, the guard, and then each kind of change in turn."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain

from msgspec.structs import replace
from packaging.version import Version

from segdbg.errors import SegdbgError
from segdbg.experiments import pytest_order
from segdbg.experiments.changes import UNCHANGED, Change
from segdbg.experiments.cures import candidates
from segdbg.experiments.cures.judging import Judge, Record
from segdbg.experiments.cures.suspects import suspects
from segdbg.experiments.decisions import Ending, Tally
from segdbg.experiments.lab import Lab, Stopped
from segdbg.experiments.likeness import has_finding, suggests_misuse
from segdbg.experiments.reach import IGNORES_PATH
from segdbg.experiments.versions.index import NOT_ON_INDEX, Index, Unavailable
from segdbg.experiments.versions.installed import Installed, Package
from segdbg.experiments.versions.sources import NoIndex
from segdbg.model.causes import Cause
from segdbg.model.facts import Private
from segdbg.model.investigation import Cure, Investigation
from segdbg.model.options import Guard
from segdbg.model.report import Report
from segdbg.model.strings import strings_in
from segdbg.render.investigation_lines import crash_in_a_line
from segdbg.share.redact.private_values import secrets_in

_MOST_PACKAGES = 8
_PACKAGES_ONCE_CURED = 2
"""Downloads are slow. Once there is a cure, only the likeliest packages are still tried."""
_RANK = ("test-order", "stack-size", "start-method", "version", "import-order", "variable")


class Search:
    def __init__(self, lab: Lab, *, offline: bool, only_plans: bool) -> None:
        self._lab, self._offline, self._only_plans = lab, offline, only_plans
        self._records = [Record(UNCHANGED, lab.unchanged)]
        self._notes: list[str] = []
        self._misuse: Report | None = None

    def run(self) -> tuple[Report | None, Investigation]:
        """The report is of the misuse of memory if there is one, and None if there was no crash either."""
        lab = self._lab
        try:
            crash = lab.find_crash(1) if self._only_plans else lab.find_crash()
            if crash:
                self._try_everything(crash)
            else:
                self._notes.append(lab.why_no_crash())
                if not self._only_plans and lab.unchanged[Ending.WELL]:
                    self._look_for_misuse(Guard.NATIVE)
        except Stopped as stop:
            self._notes += [str(stop)] if lab.crash or self._notes else [lab.why_no_crash(), str(stop)]
        investigation = Investigation(
            runs=lab.runs,
            crash=crash_in_a_line(lab.crash) if lab.crash else None,
            experiments=[
                record.experiment for record in self._records if record.verdict != "unconfirmed" or record.tally
            ],
            cures=self._cures(),
            notes=list(dict.fromkeys(self._notes)),
        )
        report = self._misuse or lab.crash
        return report and _with_investigation(report, investigation, lab.variables), investigation

    def _try_everything(self, crash: Report) -> None:
        lab = self._lab
        self._crash = crash
        self.judge = Judge(lab, crash, self._records, only_plans=self._only_plans)
        if not self._only_plans:
            lab.measure()
        is_damaged = suggests_misuse(crash)
        for guard in (Guard.NATIVE, Guard.ALL) if is_damaged else (Guard.NATIVE,):
            if misuse := self._look_for_misuse(guard):
                # The guard also finds harmless misuses, in code that has nothing to do with the crash.
                involved = {frame.module for frame in crash.all_frames}
                if is_damaged or (misuse.culprit and misuse.culprit.module in involved):
                    self.judge.guard = guard
                else:
                    self._notes.append(
                        "The misuse of memory is in other code than the crash, and may not be its cause."
                    )
                break
        self._installed = Installed(lab, crash)
        for step in self._steps():
            self.judge.stop_if_enough()
            step()
        self.judge.retry_slow_ones()

    def _steps(self) -> list[Callable[[], None]]:
        """Those that the report points to come first. Versions are last, since they must be downloaded."""
        crash = self._crash
        is_suggested = {
            self._try_stack_sizes: has_finding(crash, Cause.STACK_OVERFLOW),
            self._try_test_order: pytest_order.is_in_pytest(crash),
            self._try_start_methods: candidates.uses_multiprocessing(crash),
            self._try_variables: has_finding(crash, Cause.PRELOADED_LIBRARY, Cause.ILLEGAL_INSTRUCTION),
            self._try_imports: has_finding(crash, Cause.DURING_IMPORT, Cause.DURING_SHUTDOWN, Cause.DUPLICATE_RUNTIME),
        }
        usual = [self._try_variables, self._try_imports, self._try_start_methods, self._try_stack_sizes]
        return list(dict.fromkeys([*filter(is_suggested.get, is_suggested), *usual, self._try_versions]))

    @cached_property
    def _suspects(self) -> list[Package]:
        reports = [self._misuse, self._crash] if self._misuse and self.judge.guard else [self._crash]
        return list(dict.fromkeys(package for report in reports for package in suspects(report, self._installed)))

    def _look_for_misuse(self, guard: Guard) -> Report | None:
        lab = self._lab

        def run_guarded() -> Ending:
            run = lab.run(guard=guard, with_gdb=True)
            self._misuse = run.report if run.report and run.report.memory_error else None
            return Ending.CRASHED if self._misuse else lab.ending(run)

        record = Record(
            Change("guard", guard.value), Tally(run_guarded), "planned" if self._only_plans else "unconfirmed"
        )
        self._records.append(record)
        if not self._only_plans:
            lab.display.begin(f"the job under {guard.value}")
            try:
                for _ in range(lab.unchanged.runs_to_see_a_crash() if lab.crash else 1):
                    ending = record.tally()
                    if ending is not Ending.WELL and not (ending is Ending.FAILED and lab.unchanged[ending]):
                        break
            except SegdbgError as error:
                self._records.remove(record)
                self._notes.append(f"The guard was not tried: {error.cause}.")
                return None
            record.verdict = "misuse" if self._misuse else "no-misuse"
            if not (record.tally[Ending.CRASHED] or record.tally[Ending.WELL] or lab.last.has_crashed):
                record.verdict, record.note = "fails", lab.failure(lab.last)
        return self._misuse

    def _try_variables(self) -> None:
        for group in candidates.variable_changes(self._crash, self._suspects, self._lab.variables):
            cured = {record.change.name for record in self.judge.cured}
            self.judge.try_together([change for change in group if change.name not in cured])

    def _try_imports(self) -> None:
        for ways in candidates.import_changes(self._crash, self._suspects):
            self.judge.try_in_turn(ways)

    def _try_start_methods(self) -> None:
        self.judge.try_in_turn(candidates.start_method_changes(self._crash))

    def _try_stack_sizes(self) -> None:
        self.judge.try_in_turn(candidates.stack_changes(self._crash))

    def _try_test_order(self) -> None:
        if self._only_plans:
            self.judge.note(Change("test-order", "the test without those before it"), "planned")
            return
        order = pytest_order.Order(self._lab)
        session = order.record()
        needed = order.reduce(session) if session and session.tests else None
        if not session or not needed:
            self._notes.append("The order of the tests was not tried: no test could be tied to the crash.")
        elif len(needed) == 1:
            self._notes.append(f"The order of the tests does not matter: {needed[0]} crashes alone.")
        else:
            self._notes.append(f"These tests crash together, in this order: {', '.join(needed)}.")
            lab = self._lab
            ways = (candidates.order_changes(session, test, lab.variables, lab.command) for test in needed[:-1])
            self.judge.try_in_turn(change for changes in ways for change in changes)

    def _try_versions(self) -> None:
        packages = [package for package in self._suspects if package.is_from_index][:_MOST_PACKAGES]
        if local := [package.name for package in self._suspects[:_MOST_PACKAGES] if not package.is_from_index]:
            self._notes.append(f"No other version was tried of what did not come from an index: {', '.join(local)}.")
        if not packages:
            return
        if self._offline:
            self._notes.append("No other version was tried, because of --offline.")
        elif self._only_plans:
            for package in packages:
                self.judge.note(Change("version", f"other releases of {package.name}"), "planned")
        elif not self.judge.reach.job_heeds_path:
            self._notes.append(f"No other version was tried: {IGNORES_PATH}.")
        else:
            try:
                self._try_releases(Index(self._lab, self._installed), packages)
            except NoIndex as error:
                self._notes.append(f"No other version was tried: {error.cause}.")

    def _try_releases(self, index: Index, packages: list[Package]) -> None:
        yanked = [package for package in packages[:_PACKAGES_ONCE_CURED] if index.is_yanked(package.name)]
        self._notes += [f"{each.name} {each.version} is yanked: its authors have withdrawn it." for each in yanked]
        packages = list(dict.fromkeys(yanked + packages))
        distant = []
        for rank, package in enumerate(packages):
            if self.judge.has_answer and rank >= _PACKAGES_ONCE_CURED:
                return
            near, far = candidates.release_rounds(package.version, self._suitable_releases(index, package, packages))
            if self.judge.try_in_turn(self._changes_to(index, package, near)):
                return
            distant.append(self._changes_to(index, package, far))
        if not self.judge.has_answer:
            self.judge.try_in_turn(chain(*distant))

    def _suitable_releases(self, index: Index, package: Package, queue: list[Package]) -> list[Version]:
        """If other packages pin it, they join the `queue`: their other releases bring other ones of it."""
        if not index.has_installed_release(package.name):
            self._notes.append(f"No other version of {package.name} was tried: {NOT_ON_INDEX}.")
            return []
        objectors = {each: self._installed.objectors(package.name, each) for each in index.releases(package.name)}
        suitable = [release for release, names in objectors.items() if not names]
        if not objectors:
            self._notes.append(f"The index has no wheel of {package.name} for this Python.")
        elif len(suitable) <= 1:
            pinners = (self._installed.packages[name] for name in sorted({*chain(*objectors.values())}))
            queue += [each for each in pinners if each.is_from_index and each not in queue]
        return suitable

    def _changes_to(self, index: Index, package: Package, releases: list[Version]) -> Iterator[Change]:
        for release in releases:
            self.judge.stop_if_enough()
            try:
                yield index.change_to(package.name, release)
            except Unavailable as why:
                self.judge.note(Change("version", f"{package.name} {release}"), "fails", str(why))

    def _cures(self) -> list[Cure]:
        cures = [self.judge.cure(record) for record in self._records if record.verdict == "cures"]
        cures = [
            replace(cure, command=self._installed.install_line(cure.pins)) if cure.pins else cure for cure in cures
        ]
        return sorted(cures, key=lambda cure: (bool(cure.note), _RANK.index(cure.kind)))


def _with_investigation(report: Report, investigation: Investigation, variables: dict[str, str]) -> Report:
    """Its notes quote the output of other runs, so they may hold secrets that the crash's own report did not."""
    private = report.private or Private()
    secrets = sorted({*private.secrets, *secrets_in("\n".join(strings_in(investigation)), variables)})
    return replace(report, investigation=investigation, private=replace(private, secrets=secrets))
