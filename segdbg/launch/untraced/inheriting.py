"""Passes `segdbg.enable()` on to the workers of multiprocessing that start from a new program.

Nothing goes into the environment, where other programs would get it too. The call travels in what is pickled for a
worker, and is made as that is unpickled.
"""

from multiprocessing import current_process, spawn
from typing import Any

_KEY = "segdbg"
# A worker must start even if it cannot import segdbg, as under another interpreter.
_IN_WORKER = """
import sys
own_path, call = sys.path, None
try:
    sys.path = [*own_path, *path]
    from segdbg.launch.untraced.enabling import enable_in_worker
    sys.path = own_path
    call = enable_in_worker(*arguments)
except Exception:
    sys.path = own_path
"""


class CallInWorker:
    """It unpickles as the worker's own, which that one's workers get in turn."""

    def __init__(self, path: list[str], *arguments: object) -> None:
        self._names = {"path": path, "arguments": arguments, "source": _IN_WORKER}

    def __reduce__(self) -> tuple[object, ...]:
        return eval, ("exec(source) or call", {**self._names})


def pass_on(call: CallInWorker) -> None:
    # Every `Process` gets a copy of these settings, also those of joblib's and other libraries' own start methods.
    current_process()._config[_KEY] = call  # type: ignore[attr-defined]
    if spawn.get_preparation_data is _preparation_data:
        spawn.get_preparation_data = _with_call


_preparation_data = spawn.get_preparation_data


def _with_call(name: str) -> dict[str, Any]:
    """A worker reads this before it imports the main module, which may crash it already."""
    return _preparation_data(name) | {_KEY: current_process()._config.get(_KEY)}  # type: ignore[attr-defined]
