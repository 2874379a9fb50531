"""Which conda package a file belongs to."""

import json
from collections import defaultdict

from segdbg.capture.environment.packages.owner import Owner, likeliest_first
from segdbg.linux.job_files import JobFiles, ancestors
from segdbg.model.printable import storable


def conda_owners(files: JobFiles, paths: list[str]) -> dict[str, Owner]:
    by_prefix = defaultdict(list)
    for path in paths:
        # Innermost, since environments are kept inside the base one.
        prefixes = [folder for folder in ancestors(path) if "conda-meta" in files.names(folder)]
        if prefixes:
            by_prefix[prefixes[-1]].append(path)
    owners: dict[str, Owner] = {}
    for prefix, inside in by_prefix.items():
        owners |= _search(files, prefix, inside)
    return owners


def _search(files: JobFiles, prefix: str, paths: list[str]) -> dict[str, Owner]:
    # The records run to tens of megabytes, so they are searched as text and never parsed.
    wanted = {json.dumps(path[len(prefix) + 1 :]).encode(): path for path in paths}
    records = (name for name in files.names(f"{prefix}/conda-meta") if name.endswith(".json") and name.count("-") > 1)
    owners = {}
    for record in likeliest_first(records, wanted.values()):
        listed = _file_list(files.read(f"{prefix}/conda-meta/{record}"))
        name, version, _ = storable(record).rsplit("-", 2)
        for quoted in [quoted for quoted in wanted if quoted in listed]:
            owners[wanted.pop(quoted)] = Owner(name, version, "conda")
    return owners


def _file_list(record: bytes) -> bytes:
    """The `files` array, a tenth of the record."""
    start = record.find(b'"files"')
    end = record.find(b'"paths_data"', start)
    return record[start : end if end > 0 else None] if start >= 0 else b""
