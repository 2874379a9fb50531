"""Which conda package a file belongs to, and which of conda's packages pip has installed too."""

import json
import re
from collections import defaultdict
from typing import NamedTuple

from segdbg.capture.environment.packages.owner import Owner, likeliest_first
from segdbg.linux.job_files import JobFiles, ancestors
from segdbg.model.environment import normalised
from segdbg.model.printable import storable

_METADATA = re.compile(rb'site-packages/(?P<entry>(?P<name>[\w.]+)-[^/"]*\.(?:dist|egg)-info)[/"]')


class CondaDistribution(NamedTuple):
    """A Python distribution that conda has a record of."""

    package: str
    """As `name=version`. The name may not be the distribution's."""
    entry: str
    """Its `.dist-info` or `.egg-info`."""
    files: bytes

    def lists(self, path: str) -> bool:
        """`path` is from site-packages."""
        return json.dumps(f"site-packages/{path}")[1:].encode() in self.files


def conda_prefix(files: JobFiles, path: str) -> str | None:
    """Innermost, since environments are kept inside the base one."""
    return next((folder for folder in list(ancestors(path))[::-1] if "conda-meta" in files.names(folder)), None)


def conda_distributions(files: JobFiles, site: str) -> dict[str, CondaDistribution]:
    """Those in one site-packages, by their normalised names. pip removes their files, but leaves conda's record."""
    prefix, found = conda_prefix(files, site), {}
    if prefix is None or not re.fullmatch(r"/lib/python[^/]+/site-packages", site[len(prefix) :]):
        return {}
    for record in _records(files, prefix):
        listed = _file_list(files.read(f"{prefix}/conda-meta/{record}"))
        name, version, _ = storable(record).rsplit("-", 2)
        for each in _METADATA.finditer(listed):
            entry = each["entry"].decode(errors="replace")
            found[normalised(each["name"].decode())] = CondaDistribution(f"{name}={version}", entry, listed)
    return found


def conda_owners(files: JobFiles, paths: list[str]) -> dict[str, Owner]:
    by_prefix = defaultdict(list)
    for path in paths:
        if prefix := conda_prefix(files, path):
            by_prefix[prefix].append(path)
    owners: dict[str, Owner] = {}
    for prefix, inside in by_prefix.items():
        owners |= _search(files, prefix, inside)
    return owners


def _search(files: JobFiles, prefix: str, paths: list[str]) -> dict[str, Owner]:
    # The records run to tens of megabytes, so they are searched as text and never parsed.
    wanted = {json.dumps(path[len(prefix) + 1 :]).encode(): path for path in paths}
    owners = {}
    for record in likeliest_first(_records(files, prefix), wanted.values()):
        listed = _file_list(files.read(f"{prefix}/conda-meta/{record}"))
        name, version, _ = storable(record).rsplit("-", 2)
        for quoted in [quoted for quoted in wanted if quoted in listed]:
            owners[wanted.pop(quoted)] = Owner(name, version, "conda")
    return owners


def _records(files: JobFiles, prefix: str) -> list[str]:
    return [name for name in files.names(f"{prefix}/conda-meta") if name.endswith(".json") and name.count("-") > 1]


def _file_list(record: bytes) -> bytes:
    """The `files` array, a tenth of the record."""
    start = record.find(b'"files"')
    end = record.find(b'"paths_data"', start)
    return record[start : end if end > 0 else None] if start >= 0 else b""
