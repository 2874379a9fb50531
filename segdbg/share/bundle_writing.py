"""`segdbg bundle`: write a redacted zip, and say what is in it and where it should go."""

import os
from pathlib import Path

from segdbg.errors import SegdbgError
from segdbg.model.printable import printable
from segdbg.model.report import Report
from segdbg.render.lines import WIDTH, wrap
from segdbg.render.places import package_and_version
from segdbg.render.printing import print_text
from segdbg.share.bundle_contents import MARKDOWN_FILE, Contents, gather
from segdbg.share.script import read_script
from segdbg.storage import bundle_zip
from segdbg.storage.destination import looks_writable
from segdbg.storage.folders import REPORT_FILE
from segdbg.storage.loading import load
from segdbg.storage.saving import short_name, write_private


def bundle(path: Path | None, *, output: Path | None, with_script: bool) -> None:
    report, file = load(path)
    contents = gather(report, read_script(report, file) if with_script else None)
    target = output or (Path() if looks_writable(Path()) else file.parent)
    if os.path.isdir(target):
        target /= _file_name(report)
    size = _write(contents, target)
    print_text("".join(f"{printable(line)}\n" for line in _summary(report, contents, target, size)))


def write_beside(report: Report, folder: Path) -> Path:
    """For `--bundle`. It prints nothing, and raises SegdbgError if it cannot write."""
    target = folder / _file_name(report)
    _write(gather(report, None), target)
    return target


def _file_name(report: Report) -> str:
    """The zip's name gets posted, so it leaves out the host that the folder's name has."""
    return f"segdbg-{short_name(report)}.zip"


def _write(contents: Contents, target: Path) -> int:
    data = bundle_zip.pack({name: entry.data for name, entry in contents.files.items()})
    if len(data) > bundle_zip.MAX_ZIP_BYTES or len(contents.files[REPORT_FILE].data) > bundle_zip.MAX_REPORT_BYTES:
        raise SegdbgError("the report is too large for a bundle", "Post `segdbg show --format markdown` instead.")
    try:
        if os.path.exists(target) and not os.path.isfile(target):
            raise SegdbgError(f"{target} is not a regular file", "Give -o the name of a zip file, such as bug.zip.")
        if os.path.isfile(target) and target.suffix.lower() != ".zip" and target.stat().st_size:
            raise SegdbgError(f"{target} exists, and is not a .zip file", "Give -o another name, such as bug.zip.")
        write_private(target, data)
    except OSError as error:
        raise SegdbgError(f"cannot write {target}: {error.strerror}", "Choose another place with -o FILE.") from None
    return len(data)


def _summary(report: Report, contents: Contents, target: Path, size: int) -> list[str]:
    hidden = ", ".join(f"{kind} ({count})" for kind, count in sorted(contents.hidden.items()))
    package = report.culprit and package_and_version(report.culprit.package, report.culprit.version)
    if contents.tracker:
        lead = f"It crashed in {package}, which takes bug reports at" if package else "Report it at"
        where = [lead, f"  {contents.tracker}"]
    elif package:
        where = wrap(f"It crashed in {package}, whose metadata names no bug tracker.", WIDTH)
    else:
        where = ["The report names no package to send it to."]
    return [
        f"Wrote {target} ({-(-size // 1000):,} kB)",
        *(f"  {name:14} {entry.about}" for name, entry in contents.files.items()),
        *(line for note in contents.notes for line in wrap(note, WIDTH)),
        "",
        *wrap(f"Redacted: {hidden or 'nothing was found to hide'}.", WIDTH),
        "Redaction cannot know every secret: read it before you post. Nothing was sent.",
        "",
        *where,
        f"Paste {MARKDOWN_FILE} (or `segdbg show --format markdown`) and attach the zip.",
    ]
