"""What every step of an investigation works with, and adds to."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from segdbg.experiments.cures.judging import Judge
from segdbg.experiments.cures.variables import Variables, worth_changing
from segdbg.experiments.lab import Lab
from segdbg.experiments.tools import Tools
from segdbg.experiments.versions.installed import Installed, Package
from segdbg.experiments.versions.installer import Installer
from segdbg.experiments.versions.locks import Good
from segdbg.isolation.means import Kind
from segdbg.model.report import Finding, Report

if TYPE_CHECKING:
    from segdbg.experiments.patches.project import Project


@dataclass
class Case:
    lab: Lab
    tools: Tools
    judge: Judge
    crash: Report
    reports: list[Report]
    """Of the misuse of memory behind the crash, if the guard found one, and then of each crash."""
    installed: Installed
    suspects: list[Package]
    notes: list[str]
    """What could not be tried, and why."""
    only_plans: bool
    offline: bool
    findings: list[Finding]
    """What the experiments have shown. They go before those of the crash's report."""
    good: Good | None = None
    """What last worked."""

    @cached_property
    def installer(self) -> Installer:
        return Installer(self.tools, self.installed)

    @cached_property
    def variables(self) -> Variables:
        return worth_changing(self.crash, self.suspects, self.lab.job.variables)

    @cached_property
    def project(self) -> "Project":
        from segdbg.experiments.patches.project import Project

        return Project(
            self.lab.job.folder, self.reports, self.notes, is_in_place=self.lab.runner.means.kind is Kind.NONE
        )
