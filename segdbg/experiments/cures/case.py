"""What every step of an investigation works with, and adds to."""

from dataclasses import dataclass

from segdbg.experiments.cures.judging import Judge
from segdbg.experiments.lab import Lab
from segdbg.experiments.tools import Tools
from segdbg.experiments.versions.installed import Installed, Package
from segdbg.model.report import Finding, Report


@dataclass
class Case:
    lab: Lab
    tools: Tools
    judge: Judge
    crash: Report
    installed: Installed
    suspects: list[Package]
    notes: list[str]
    """What could not be tried, and why."""
    only_plans: bool
    offline: bool
    findings: list[Finding]
    """What the experiments have shown. They go before those of the crash's report."""
