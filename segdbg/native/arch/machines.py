"""The supported CPUs by `uname -m`, for the start of a job. Importing `cpus.py` would delay that."""

import os
import sys

NAMES = {"x86_64": "x86-64", "aarch64": "aarch64"}
"""Each has a file of that name here."""
SUPPORTED_NAMES = " and ".join(NAMES.values())


def this_one() -> str:
    """A 32-bit Python on a 64-bit kernel, as on Raspberry Pi OS, has neither its registers nor its system calls."""
    return os.uname().machine if sys.maxsize > 2**32 else "32-bit"


def is_this_one_supported() -> bool:
    return this_one() in NAMES
