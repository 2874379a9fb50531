"""Where the job's distributions are, when its `sys.path` could not be read."""

import posixpath
import re
from collections.abc import Mapping

from segdbg.capture.environment.packages.distributions import SITE_NAMES
from segdbg.capture.environment.packages.sites import Site
from segdbg.linux.job_files import JobFiles, ancestors

_VERSIONED = re.compile(r"python3\.\d+t?")
_SYSTEM_SITES_INCLUDED = re.compile(r"^include-system-site-packages\s*=\s*true", re.MULTILINE | re.IGNORECASE)


def infer_search_path(
    files: JobFiles, executable: str | None, argv0: str | None, environ: Mapping[str, str], used: list[str]
) -> list[str]:
    """In Python's order. VIRTUAL_ENV is not trusted: any other interpreter can be run with it set."""
    in_use = list(dict.fromkeys(filter(None, map(_site_of, used))))
    version = next(filter(None, map(_VERSIONED.search, [posixpath.basename(executable or ""), *in_use])), None)
    name = version[0] if version else None
    started_as = _started_as(files, argv0, environ)
    prefixes = [_prefix_of(program) for program in (started_as, executable) if program]
    prefixes += [posixpath.normpath(f"{site}/../../..") for site in in_use]
    venv = next((prefix for prefix in prefixes if files.size(f"{prefix}/pyvenv.cfg") is not None), None)

    folders = environ.get("PYTHONPATH", "").split(":")
    if venv:
        folders += _sites_under(files, venv, name)
    if not venv or _SYSTEM_SITES_INCLUDED.search(files.text(f"{venv}/pyvenv.cfg")):
        if name and "HOME" in environ and not environ.get("PYTHONNOUSERSITE"):
            folders += _sites_under(files, f"{environ['HOME']}/.local", name)
        if executable and "python" in posixpath.basename(executable):
            base = _prefix_of(executable)
            folders += _sites_under(files, "/usr/local", name) if base == "/usr" else []
            folders += _sites_under(files, base, name)
    sites = [Site(files, folder) for folder in folders + in_use]
    added = {site: site.added_folders() if site.folder.endswith(SITE_NAMES) else [] for site in sites}
    return [folder for site in sites for folder in (site.folder, *added[site])]


def _site_of(path: str) -> str | None:
    return next((folder for folder in ancestors(path) if folder.endswith(SITE_NAMES)), None)


def _started_as(files: JobFiles, argv0: str | None, environ: Mapping[str, str]) -> str | None:
    """The interpreter's path before its link is followed, which is how Python finds its own venv."""
    if not argv0:
        return None
    if "/" not in argv0:
        return files.which(argv0, environ.get("PATH", ""))
    path = posixpath.normpath(posixpath.join(environ.get("PWD", ""), argv0))
    return path if path.startswith("/") else None


def _prefix_of(program: str) -> str:
    return posixpath.dirname(posixpath.dirname(program))


def _sites_under(files: JobFiles, prefix: str, name: str | None) -> list[str]:
    present = [entry for entry in files.names(f"{prefix}/lib") if _VERSIONED.fullmatch(entry)]
    if name not in present and len(present) == 1 and (name is None or "pyvenv.cfg" in files.names(prefix)):
        name = present[0]
    if name is None:
        return []
    folders = [f"{prefix}/{lib}/{name}/{site}" for lib in ("lib64", "lib") for site in SITE_NAMES]
    return [*folders, f"{prefix}/lib/python3/dist-packages"]
