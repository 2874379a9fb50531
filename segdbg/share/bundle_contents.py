"""What goes into a bundle. Every file is made from the redacted report."""

import hashlib
import json
import os
import re
from typing import NamedTuple

from msgspec.structs import replace

from segdbg import __version__
from segdbg.model.facts import Private
from segdbg.model.printable import printable
from segdbg.model.report import Culprit, Report
from segdbg.render.markdown import render_markdown
from segdbg.render.text import render_text
from segdbg.share.redact.fields import Role
from segdbg.share.redact.private_values import secrets_in
from segdbg.share.redact.redaction import Redactor
from segdbg.share.script import Script
from segdbg.share.script_header import find_pins, with_header
from segdbg.storage.folders import MANIFEST_FILE, REPORT_FILE, TEXT_FILE
from segdbg.storage.saving import encode

MARKDOWN_FILE = "report.md"
OUTPUT_FILE = "output.txt"


class Entry(NamedTuple):
    about: str
    data: bytes


class Contents(NamedTuple):
    files: dict[str, Entry]
    hidden: dict[str, int]
    tracker: str | None
    notes: list[str]


def gather(report: Report, script: Script | None) -> Contents:
    if script:  # capture noted only the secrets in the report, and the script may hold others
        private = report.private or Private()
        secrets = private.secrets + secrets_in(script.source, os.environ)
        report = replace(report, private=replace(private, secrets=secrets))
    redactor = Redactor(report, script.source if script else "")
    public = redactor.report()
    has_locals = any(frame.variables for frame in public.all_frames)
    output = "".join(f"{printable(line)}\n" for line in public.output_tail)
    files = {
        MARKDOWN_FILE: Entry("the issue, ready to paste", render_markdown(public).encode()),
        TEXT_FILE: Entry("every thread and frame, as text", render_text(public, everything=True).encode()),
        REPORT_FILE: Entry(f"the stacks, {'locals, ' * has_locals}environment and build ids", encode(public)),
        OUTPUT_FILE: Entry("the last lines that the job wrote", output.encode()),
    }
    notes = []
    if script:
        pins = find_pins(report, script)
        source = with_header(redactor.text(script.source, Role.CODE), pins, report.process.python_version)
        name = re.sub(r"[^\w.-]", "", redactor.text(script.path.stem)).lstrip(".-") or "script"
        files[f"{name}.py"] = Entry("your script, with its versions pinned for `uv run`", source.encode())
        notes += ["The script has changed since the crash."] * script.changed
        notes += [f"The script imports your module {module}, which is not included." for module in pins.own_modules]
        notes += [f"The job used {build}; the header pins the build on PyPI." for build in pins.local_builds]
    notes = [redactor.text(note, Role.SENTENCE) for note in notes]
    contents = Contents(files, dict(redactor.hidden), _tracker(public), notes)
    files[MANIFEST_FILE] = Entry("this list, with checksums", _manifest(contents, public))
    return contents


def _tracker(report: Report) -> str | None:
    culprit = report.culprit or Culprit()
    same = (each for each in report.modules if each.path == culprit.module or each.package == (culprit.package or ""))
    return next((module.tracker for module in same if module.tracker), None)


def _manifest(contents: Contents, report: Report) -> bytes:
    files = [
        {"name": name, "about": entry.about, "bytes": len(entry.data), "sha256": hashlib.sha256(entry.data).hexdigest()}
        for name, entry in contents.files.items()
    ]
    manifest = {
        "schema_version": report.schema_version,
        "segdbg_version": __version__,
        "signature": report.signature,
        "files": files,
        "redacted": contents.hidden,
        "report_to": contents.tracker,
        "notes": contents.notes,
    }
    return json.dumps(manifest, indent=1).encode() + b"\n"
