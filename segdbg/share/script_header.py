"""The PEP 723 header with which `uv run` repeats a crash: Python and the packages that the script used, pinned."""

import json
import os
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from segdbg import debug_log
from segdbg.frames import origins
from segdbg.model.environment import normalised
from segdbg.model.report import Report
from segdbg.share.script import Script

_OLD_HEADER = re.compile(r"^# /// script$\n(?:^#(?: .*)?$\n)*?^# ///$\n?", re.MULTILINE)
_CODING = re.compile(r"\A((?:#.*\n)?#.*?coding[:=][ \t]*)[\w.-]+")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_PUBLIC_VERSION = re.compile(r"[0-9][A-Za-z0-9.!]*")
_SITE = re.compile(r".*/(?:site|dist)-packages(?=/)")


class Pins(NamedTuple):
    requirements: list[str]
    local_builds: list[str]
    """Those with a version such as `2.4.0+cu118`, which PyPI does not have."""
    own_modules: list[str]
    """Imported from beside the script, and so not in the bundle."""


def find_pins(report: Report, script: Script) -> Pins:
    versions = dict(report.environment.packages)
    loaded = {
        module.package: module.version for module in report.modules if module.package and module.installer == "pip"
    }
    installed = {normalised(name): (name, version) for name, version in (loaded | versions).items()}
    beside = script.path.parent
    own = {name for name in script.imports for end in (".py", "/__init__.py") if os.path.isfile(beside / (name + end))}
    frames = (frame for thread in report.threads for frame in thread.frames if frame.kind == "python")
    running = {
        _top_level(frame.file) for frame in frames if origins.python_origin(frame.file) is origins.Origin.PACKAGE
    }
    modules = (script.imports - own - sys.stdlib_module_names) | running
    providers = _providers(report, modules - {""})
    provided = (name for module in modules for name in providers.get(module, [module]))
    used = {normalised(name) for name in (*loaded, *provided)}

    requirements, local_builds = [], []
    for name, version in (installed[key] for key in sorted(used & installed.keys())):
        public = _PUBLIC_VERSION.match(version or "")
        if _NAME.fullmatch(name):
            requirements.append(f"{name}=={public[0]}" if public else name)
            local_builds += [f"{name} {version}"] if version and "+" in version else []
    return Pins(requirements, local_builds, sorted(own))


def with_header(source: str, pins: Pins, python_version: str | None) -> str:
    """The script with a new header in place of any old one. The result is to be saved as UTF-8."""
    minor = re.match(r"\d+\.\d+", python_version or "")
    header = [
        "# /// script",
        *([f'# requires-python = "=={minor[0]}.*"'] if minor else []),
        "# dependencies = [",
        *(f"#     {json.dumps(requirement)}," for requirement in pins.requirements),
        "# ]",
        "# ///",
    ]
    source = _CODING.sub(r"\1utf-8", _OLD_HEADER.sub("", source, count=1))
    shebang, body = source.split("\n", 1) if source.startswith("#!") and "\n" in source else ("", source)
    return "\n".join([*filter(None, [shebang]), *header, "", body])


def _top_level(file: str | None) -> str:
    return (origins.package_path(file) or "").partition("/")[0].partition(".")[0]


def _providers(report: Report, modules: set[str]) -> dict[str, list[str]]:
    """Which distributions give each module: `yaml` is PyYAML's. Read from their metadata, with nothing imported."""
    providers: dict[str, list[str]] = {}
    for module in report.modules:
        if module.package and module.installer == "pip":
            providers.setdefault(_top_level(module.path), []).append(module.package)
    known = {normalised(name) for name in report.environment.packages}
    unknown = {module for module in modules if module not in providers and normalised(module) not in known}
    for distribution in metadata.distributions(path=_sites(report)) if unknown else ():
        try:
            # `distribution.files` would build a path for each of a large package's thousands of files.
            files = (distribution.read_text("RECORD") or distribution.read_text("top_level.txt") or "").splitlines()
            for name in unknown & {re.split(r"[/.,]", file, maxsplit=1)[0] for file in files}:
                providers.setdefault(name, []).append(distribution.name or "")
        except (OSError, ValueError, KeyError):
            debug_log.note_failure("reading a distribution's metadata")
    return providers


def _sites(report: Report) -> list[str]:
    paths = [module.path for module in report.modules]
    paths += [frame.file or "" for thread in report.threads for frame in thread.frames]
    sites = {found[0] for path in paths if (found := _SITE.match(path))}
    for python in filter(None, (*report.process.argv[:1], report.process.executable)):
        prefix = Path(report.process.cwd or "", python).parent.parent
        sites.update(map(str, prefix.glob("lib/python*/*-packages")))
    return sorted(sites)
