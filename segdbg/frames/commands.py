"""Command lines that nobody typed: those of workers and notebook kernels, which cannot be run by themselves."""

import re
from collections.abc import Sequence

_KERNEL = re.compile(r" -m (?:ipykernel(?:_launcher)?|xpython_launcher)\b.* (?:-f|--f=)|ipykernel_launcher\.py -f ")
_WORKER = re.compile(
    r" -c (?:import sys;exec\(eval\(sys\.stdin\.readline|from multiprocessing\.)"  # pytest-xdist, multiprocessing
    r"| -m (?:joblib\.externals\.)?loky\.| --multiprocessing-fork\b"
    r"|/raylet --|(?:^|/)ray start\b"  # a node of Ray's starts its workers, but is not their job
    r"|^(?:gunicorn: |ray::|\[celeryd: |\[pytest-xdist )"  # these write a title over their arguments
)


def is_kernel(argv: Sequence[str]) -> bool:
    return bool(_KERNEL.search(" ".join(argv)))


def is_worker(argv: Sequence[str]) -> bool:
    return is_kernel(argv) or bool(_WORKER.search(" ".join(argv)))
