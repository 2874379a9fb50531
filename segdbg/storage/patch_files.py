"""The patches of an investigation's cures, as files in its report's folder."""

import shlex
from pathlib import Path

from msgspec.structs import replace

from segdbg.model.investigation import APPLY_PATCH
from segdbg.model.report import Report
from segdbg.storage.saving import write_private


def with_saved_patches(report: Report, folder: Path) -> Report:
    """A command that applies a patch then names its file."""
    if not report.investigation:
        return report
    cures = []
    for number, cure in enumerate(report.investigation.cures, 1):
        if cure.patch:
            write_private(file := folder / f"cure-{number}.patch", cure.patch.encode())
            command, applying = cure.command, f"{APPLY_PATCH} < {shlex.quote(str(file))}"
            command = command.replace(APPLY_PATCH, applying, 1) if command.startswith(APPLY_PATCH) else command
            cure = replace(cure, patch_file=str(file), command=command)
        cures.append(cure)
    return replace(report, investigation=replace(report.investigation, cures=cures))
