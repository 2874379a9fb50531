"""How to install gdb on this machine."""

import os
import shutil

_BY_PACKAGE_MANAGER = {
    "apt-get": "apt-get install gdb",
    "dnf": "dnf install gdb",
    "yum": "yum install gdb",
    "zypper": "zypper install gdb",
    "pacman": "pacman -S gdb",
    "apk": "apk add gdb",
}
CONDA_GDB = "conda create -p ~/gdb -c conda-forge gdb && export SEGDBG_GDB=~/gdb/bin/gdb"


def gdb_remedy() -> str:
    sudo = "" if os.geteuid() == 0 else "sudo "
    system = next((command for tool, command in _BY_PACKAGE_MANAGER.items() if shutil.which(tool)), None)
    first = f"Install it: {sudo}{system}" if system else "Install your distribution's gdb package."
    return f"{first}\nOr, without root: {CONDA_GDB}\nOr name another one with --gdb PATH."
