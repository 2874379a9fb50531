"""Which rpm package a file belongs to. Its database has three binary formats, so this machine's `rpm` reads it."""

import os
import shutil
import subprocess

from segdbg import debug_log
from segdbg.capture.environment.packages.owner import Owner, merged_usr_spellings, web_address
from segdbg.linux.job_files import JobFiles

_DATABASES = ("/usr/lib/sysimage/rpm", "/var/lib/rpm")
_FORMATS = {"rpmdb.sqlite", "Packages", "Packages.db"}
# Answers are not labelled with the file asked about, so each package lists all of its files.
_QUERY = r"\t%{NAME}\t%{VERSION}-%{RELEASE}\t%{BUGURL}\t%{URL}\n[%{FILENAMES}\n]"
_TIMEOUT = 2  # seconds


def rpm_owners(files: JobFiles, paths: list[str]) -> dict[str, Owner]:
    database = next((folder for folder in _DATABASES if files.names(folder) & _FORMATS), None)
    program = shutil.which("rpm") if database else None
    if not (paths and database and program):
        return {}
    wanted = merged_usr_spellings(files, paths)
    command = [program, "--dbpath", os.path.abspath(files.local(database)), "--nosignature", "--nodigest"]
    command += ["--query", "--queryformat", _QUERY, "--file", *wanted]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        debug_log.note_failure("asking rpm")
        return {}
    owners = {}
    owner = None
    for line in done.stdout.decode("utf-8", "replace").splitlines():
        if line.startswith("\t") and line.count("\t") == 4:
            _, name, version, bugs, home = line.split("\t")
            owner = Owner(name, version, "rpm", web_address(bugs) or web_address(home))
        elif owner and line in wanted:
            owners[wanted[line]] = owner
    return owners
