"""Which Debian package a file belongs to, from dpkg's own lists: `dpkg -S` takes several times as long."""

import os
import re

from segdbg.capture.environment.packages.owner import Owner, likeliest_first, merged_usr_spellings, web_address
from segdbg.linux.job_files import JobFiles

_DATABASE = "/var/lib/dpkg"
_FIELD = re.compile(r"^([\w-]+): (.*)", re.MULTILINE)


def dpkg_owners(files: JobFiles, paths: list[str]) -> dict[str, Owner]:
    lists = [name for name in files.names(f"{_DATABASE}/info") if name.endswith(".list")]
    wanted = {os.fsencode(each): path for each, path in merged_usr_spellings(files, paths if lists else []).items()}
    packages: dict[str, str] = {}
    for name in likeliest_first(lists, wanted.values()):
        listed = files.read(f"{_DATABASE}/info/{name}")
        if b".so" not in listed and all(b".so" in spelling for spelling in wanted):
            continue
        for spelling in wanted.keys() & listed.split(b"\n"):
            packages[wanted[spelling]] = name.removesuffix(".list")
        for spelling in [spelling for spelling, path in wanted.items() if path in packages]:
            del wanted[spelling]
    status = "\n" + files.text(f"{_DATABASE}/status") if packages else ""
    owners = {package: _describe(status, package) for package in set(packages.values())}
    return {path: owners[package] for path, package in packages.items()}


def _describe(status: str, package: str) -> Owner:
    name, _, architecture = package.partition(":")
    for paragraph in re.findall(rf"\nPackage: {re.escape(name)}(?:\n.+)*$", status, re.MULTILINE):
        fields = dict(_FIELD.findall(paragraph))
        if architecture in ("", fields.get("Architecture")):
            tracker = web_address(fields.get("Bugs")) or web_address(fields.get("Homepage"))
            return Owner(name, fields.get("Version"), "dpkg", tracker)
    return Owner(name, None, "dpkg")
