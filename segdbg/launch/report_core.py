"""`segdbg core`: the same report, from a core file."""

import sys
from pathlib import Path

from segdbg.capture.cores.unpack import opened_core
from segdbg.capture.gdb.locate import gdb_or_why_not
from segdbg.capture.gdb.other_cpu import gdb_for
from segdbg.errors import SegdbgError
from segdbg.launch.job.output import JobOutput
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.launch.reporting.reporter import Reporter
from segdbg.model.options import ReportOptions
from segdbg.model.stop import Tail
from segdbg.native.arch import cpus
from segdbg.native.elf.core_file import CoreFile
from segdbg.render.printing import print_text


def report_core(path: Path, options: ReportOptions, *, exe: Path | None, sysroot: Path | None) -> None:
    if exe and not exe.is_file():
        raise SegdbgError(f"there is no file at {exe}", "Give --exe the program that crashed.")
    if sysroot and not sysroot.is_dir():
        raise SegdbgError(f"{sysroot} is not a folder", "Give --sysroot the top of the crashed machine's files.")
    gdb = gdb_or_why_not(options.gdb)
    with opened_core(path) as file:
        core = CoreFile(file, path)
        if core.cpu is not cpus.of_kernel():
            gdb = gdb_for(core.cpu, options.gdb)
            options = options._replace(gdb=gdb if isinstance(gdb, str) else None)
        reporter = Reporter(ReportSetup(options, gdb), JobOutput(), sys.stdout)
        with reporter.session() as session:
            from segdbg.capture.collect import Capture
            from segdbg.capture.cores.core_target import core_target

            target = core_target(core, path.stat().st_mtime, exe, sysroot)
            notice = reporter.report(Capture(target, options, Tail([], [])), session)
    assert notice is not None  # only a handled fault can turn out to be nothing
    print_text(notice.in_full)
