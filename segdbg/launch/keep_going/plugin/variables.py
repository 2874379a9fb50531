"""The variables that bring the plugin into pytest, and their removal before any of the user's code sees them.

pytest finds the plugin as an entry point on PYTHONPATH. If a wrapper drops that, pytest runs as usual, whereas a
plugin that is named and missing is an error.
"""

from __future__ import annotations

import os
import sys
from collections.abc import MutableMapping

PACKAGE = "segdbg_keep_going"
DISTRIBUTION = "segdbg-keep-going"
PLUGIN = f"{PACKAGE}.entry"
OWN_HASH_SEED = "own-hash-seed"
"""A file in the folder, if segdbg has set PYTHONHASHSEED."""


def add(variables: MutableMapping[str, str], folder: str, *, by_name: bool) -> None:
    _put_first(variables, "PYTHONPATH", os.pathsep, folder)
    if by_name or variables.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
        name_plugin(variables)


def name_plugin(variables: MutableMapping[str, str]) -> None:
    _put_first(variables, "PYTEST_PLUGINS", ",", PLUGIN)


def remove(variables: MutableMapping[str, str], folder: str) -> None:
    _take_out(variables, "PYTHONPATH", os.pathsep, folder)
    _take_out(variables, "PYTEST_PLUGINS", ",", PLUGIN)


def hide(folder: str) -> None:
    """A pytest that a test starts must crash as that test expects."""
    remove(os.environ, folder)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    if os.path.exists(os.path.join(folder, OWN_HASH_SEED)):
        os.environ.pop("PYTHONHASHSEED", None)


def _put_first(variables: MutableMapping[str, str], name: str, separator: str, entry: str) -> None:
    variables[name] = separator.join(filter(None, (entry, variables.get(name))))


def _take_out(variables: MutableMapping[str, str], name: str, separator: str, entry: str) -> None:
    entries = variables.get(name, "").split(separator)
    if entry in entries:
        variables[name] = separator.join(each for each in entries if each != entry)
        if not variables[name]:
            del variables[name]
