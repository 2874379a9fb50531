#!/usr/bin/python3 -IS
"""Stands for gcc and g++ in the guest, where they are slow, and keeps what they make from one boot to the next."""

import hashlib
import os
import sys

CACHE = "/var/cache/compiled"
# With these, or with a header of its own, a program is made of more than the files that its command names.
UNSEEN_INPUTS = ("-I", "-L", "-include", "-Wl,--version-script", "-gsplit-dwarf")


def read(path):
    with open(path, "rb") as file:
        return file.read()


def write(path, content):
    unfinished = f"{path}.{os.urandom(8).hex()}"
    with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT, 0o777), "wb") as file:
        file.write(content)
    os.rename(unfinished, path)


def main():
    command = [f"/usr/bin/{os.path.basename(sys.argv[0])}", *sys.argv[1:]]
    if "-o" not in command or "-" in command or any(word.startswith(UNSEEN_INPUTS) for word in command):
        os.execv(command[0], command)
    at = command.index("-o") + 1
    output, words = command[at], command[:at] + command[at + 1 :]
    inputs = [read(word) for word in words if os.path.isfile(word)]
    if output.startswith("/dev/") or any(b'#include "' in content for content in inputs):
        os.execv(command[0], command)
    kept = f"{CACHE}/{hashlib.sha256(repr([os.getcwd(), words]).encode() + b''.join(inputs)).hexdigest()}"
    if os.path.exists(kept):
        write(output, read(kept))
        return 0
    status = os.spawnv(os.P_WAIT, command[0], command)
    if status == 0 and os.access(CACHE, os.W_OK):
        write(kept, read(output))
    return status


sys.exit(main())
