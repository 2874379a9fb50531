"""The supported CPUs by `uname -m`, for the start of a job. Importing `cpus.py` would delay that."""

import os

NAMES = {"x86_64": "x86-64", "aarch64": "aarch64"}
"""Each has a file of that name here."""
SUPPORTED_NAMES = " and ".join(NAMES.values())


def is_this_one_supported() -> bool:
    return os.uname().machine in NAMES
