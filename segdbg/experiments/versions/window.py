"""`segdbg bisect`: the edges of the window of bad releases around the installed one."""

from packaging.version import Version

from segdbg.errors import SegdbgError
from segdbg.experiments import decisions, hindrances
from segdbg.experiments.budget import Stopped
from segdbg.experiments.changes import Change
from segdbg.experiments.decisions import RARE_MISS, Ending
from segdbg.experiments.lab import Lab
from segdbg.experiments.reach import Reach
from segdbg.experiments.series import Series
from segdbg.experiments.tools import Tools, Unavailable
from segdbg.experiments.versions.installed import Installed
from segdbg.experiments.versions.installer import NOT_LOADED, NOT_ON_INDEX, Installer, discard, was_loaded
from segdbg.model.environment import normalised
from segdbg.model.investigation import Release, Window
from segdbg.model.report import Report
from segdbg.render.investigation_lines import crash_in_a_line

_VERDICTS = {Ending.CRASHED: "bad", Ending.WELL: "good"}
_MAY_BE_WIDER = "The window may be wider than this."


class Bisection:
    def __init__(self, lab: Lab, tools: Tools, name: str) -> None:
        self._lab, self._tools, self._name = lab, tools, normalised(name)
        self._version: Version | None = None
        self._endings: dict[Version, Ending] = {}
        self._runs: dict[Version, tuple[Change, Series]] = {}
        self._remarks: dict[Version, str] = {}
        self._without_wheel: set[Version] = set()
        self._confirmed: set[Version] = set()

    def run(self) -> Window:
        lab, notes = self._lab, []
        try:
            if crash := lab.find_crash():
                self._search(crash)
            else:
                notes.append(hindrances.why_no_crash(lab))
        except Stopped as stop:
            notes += [str(stop), _MAY_BE_WIDER] if lab.crash else [hindrances.why_no_crash(lab), str(stop)]
        except Unavailable as why:
            notes.append(f"No other release could be tried: {why}.")
        return self._window([*notes, *filter(None, [hindrances.refused(lab)]), *hindrances.doubts(lab)])

    def _search(self, crash: Report) -> None:
        lab, name = self._lab, self._name
        self._installed, self._reach = Installed(self._tools, crash), Reach(lab, crash)
        package = self._installed.packages.get(name)
        if not package:
            loaded = sorted({normalised(m.package or "") for m in crash.modules} & self._installed.packages.keys())
            remedy = "Give the name that `pip list` shows." + f" The job loaded: {', '.join(loaded)}." * bool(loaded)
            raise SegdbgError(f"{name} is not installed for the Python that crashed", remedy)
        if not package.is_from_index:
            remedy = "A package of that name on the index may be a stranger's. For a checkout, use `git bisect`."
            raise SegdbgError(f"{name} was not installed from a package index", remedy)
        self._version = version = package.version
        self._endings[version], self._runs[version] = Ending.CRASHED, (Change("version", name), lab.unchanged)
        self._installer = Installer(self._tools, self._installed)
        try:
            listing = self._installer.listing(package, in_full=True)
        except Unavailable as why:
            if str(why) == NOT_ON_INDEX:
                raise SegdbgError(
                    NOT_ON_INDEX, f"Give your installer the index that {name} {version} came from."
                ) from None
            raise
        releases, self._without_wheel = sorted(listing.ready), listing.others - {version}
        lab.measure()
        sides = [each for each in releases if each > version], [each for each in releases[::-1] if each < version]
        # Both edges are found before either is confirmed, which takes many more runs.
        while doubtful := [
            each for side in sides if (each := self._nearest_good(side)) not in (None, *self._confirmed)
        ]:
            for release in filter(None, doubtful):
                self._confirm(release)

    def _nearest_good(self, side: list[Version]) -> Version | None:
        good = decisions.first_good(len(side), lambda index: self._judge(side[index]))
        return None if good is None else side[good]

    def _judge(self, release: Version) -> Ending:
        if release not in self._endings:
            self._endings[release] = self._try(release)
        return self._endings[release]

    def _try(self, release: Version) -> Ending:
        lab = self._lab
        try:
            change = self._installer.change_to({self._installed.packages[self._name]: release}, suits_others=False)
        except Unavailable as why:
            self._remarks[release] = str(why)
            return Ending.FAILED
        lab.display.begin(change.words)
        self._runs[release] = change, (tally := lab.series(change.applied_to(lab.job)))
        ending = lab.screen(tally, lab.unchanged.runs_to_see_a_crash(RARE_MISS))
        if ending is Ending.TIMED_OUT and lab.allow_longer_runs():
            self._runs[release] = change, (tally := lab.series(tally.trial))
            ending = lab.screen(tally, lab.unchanged.runs_to_see_a_crash(RARE_MISS))
        if ending in _VERDICTS and not was_loaded(tally.last):
            self._remarks[release], ending = NOT_LOADED, Ending.FAILED
        elif ending not in _VERDICTS:
            self._remarks[release] = self._failure(tally)
        elif ending is Ending.CRASHED and lab.refused_only_to(tally):  # that may be why it crashed
            self._remarks[release], ending = self._failure(tally), Ending.FAILED
        elif ending is Ending.WELL and (doubt := self._reach.doubt(change)):
            self._remarks[release], ending = doubt.words, Ending.FAILED if doubt.rules_out else ending
        elif ending is Ending.WELL and lab.refused_only_to(tally):
            self._remarks[release] = self._failure(tally)
        elif objectors := self._installed.objectors(self._name, release):
            self._remarks[release] = f"not allowed by {', '.join(objectors)}"
        if ending is not Ending.WELL:
            discard(change)
        return ending

    def _confirm(self, release: Version) -> None:
        lab, (change, tally) = self._lab, self._runs[release]
        lab.display.begin(f"confirming {change.words}")
        if change.prepare:
            change.prepare()
        is_good = lab.confirm(tally)
        if is_good:
            self._confirmed.add(release)
        elif is_good is None:
            raise Stopped("The installed release stopped crashing too.")
        elif tally[Ending.CRASHED]:
            self._endings[release] = Ending.CRASHED
        else:
            self._endings[release], self._remarks[release] = Ending.FAILED, self._failure(tally)

    def _failure(self, series: Series) -> str:
        refused = self._lab.refused_only_to(series)
        return f"it was refused {hindrances.in_words(refused)}" if refused else series.last.failure

    def _window(self, notes: list[str]) -> Window:
        lab, version = self._lab, self._version
        crash = crash_in_a_line(lab.crash) if lab.crash else None
        if version is None:
            return Window(package=self._name, crash=crash, runs=lab.budget.runs, notes=notes)
        good = [each for each, ending in self._endings.items() if ending is Ending.WELL]
        before = max((each for each in good if each < version), default=None)
        after = min((each for each in good if each > version), default=None)

        def is_inside(release: Version) -> bool:
            return (before is None or before < release) and (after is None or release < after)

        bad = [each for each, ending in self._endings.items() if ending is Ending.CRASHED and is_inside(each)]
        unproven = [each for each in (before, after) if each and each not in self._confirmed]
        notes += [f"{each} did not crash, but in so few runs that it could be luck." for each in unproven]
        if not (good or notes) and len(bad) > 1:
            notes.append(f"No release was good, so {self._name} may not be the cause. Try `segdbg investigate`.")
        return Window(
            package=self._name,
            installed=str(version),
            crash=crash,
            last_good=str(before) if before in self._confirmed else None,
            first_bad=str(min(bad)),
            last_bad=str(max(bad)),
            first_fixed=str(after) if after in self._confirmed else None,
            tried=[*map(self._release, sorted({*self._endings, *filter(is_inside, self._without_wheel)}))],
            runs=lab.budget.runs,
            notes=notes,
        )

    def _release(self, release: Version) -> Release:
        if release not in self._endings:
            kind = "build" if self._installed.packages[self._name].installer == "conda" else "wheel"
            return Release(version=str(release), verdict="skipped", note=f"no {kind} for this Python")
        change, tally = self._runs.get(release, (None, None))
        return Release(
            version=str(release),
            verdict=_VERDICTS.get(self._endings[release], "skipped"),
            runs=tally.total() if tally else 0,
            crashed=tally[Ending.CRASHED] if tally else 0,
            pins=dict(change.pins) if change else {},
            command=change.command if change and release in self._confirmed else None,
            patch=change.patch if change and release in self._confirmed else None,
            note=self._remarks.get(release),
        )
