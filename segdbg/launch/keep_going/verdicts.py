"""Each crash's verdict and stack, left where the plugin finds them by the process's id."""

import json
import shlex
from pathlib import Path
from typing import TextIO

from msgspec.structs import replace

from segdbg import debug_log
from segdbg.launch.job.output import JobOutput
from segdbg.launch.keep_going.plugin import variables
from segdbg.launch.keep_going.plugin.deaths import verdict_file
from segdbg.launch.keep_going.plugin.journal import Death
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.launch.reporting.reporter import Reporter
from segdbg.model.printable import printable
from segdbg.model.report import Report


class VerdictReporter(Reporter):
    reads_every_crash = True  # another test's stack would name the wrong test

    def __init__(self, folder: str, setup: ReportSetup, output: JobOutput, stream: TextIO | None) -> None:
        super().__init__(setup, output, stream)
        self._folder = folder

    def save(self, report: Report) -> Notice:
        report = _without_plugin(report, self._folder)
        notice = super().save(report)
        if notice.signal:
            with debug_log.sparing("the verdict for pytest"):
                Path(verdict_file(self._folder, report.process.pid)).write_text(json.dumps(_verdict(report, notice)))
        return notice


def _without_plugin(report: Report, folder: str) -> Report:
    """The plugin is no part of the environment that somebody would set up to see the crash."""
    own, packages = dict(report.environment.variables), dict(report.environment.packages)
    variables.remove(own, folder)
    packages.pop(variables.DISTRIBUTION, None)
    return replace(report, environment=replace(report.environment, variables=own, packages=packages))


def _verdict(report: Report, notice: Notice) -> Death:
    """CI uploads the XML, so all of this is redacted as a bundle is."""
    from segdbg.render.headline import what_happened
    from segdbg.render.text import render_text
    from segdbg.share.redact.redaction import Redactor

    redactor = Redactor(report)
    public = redactor.report()
    text = render_text(public)
    if notice.folder and not notice.only_counted:
        text += f"\nsegdbg show {printable(shlex.quote(redactor.text(notice.folder)))}"
    return Death(what_happened(public), text.rstrip(), 128 + (notice.signal or 0))
