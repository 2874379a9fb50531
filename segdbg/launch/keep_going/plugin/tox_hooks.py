"""A plugin for tox 4, which passes PYTHONPATH on only when it is told to."""

from __future__ import annotations

import os
from typing import Any

from pluggy import HookimplMarker

from . import variables

_hook = HookimplMarker("tox")
_FOLDER = os.path.dirname(os.path.dirname(__file__))


@_hook(optionalhook=True)  # tox 3 has no such hook
def tox_before_run_commands(tox_env: Any) -> None:
    variables.add(tox_env.environment_variables, _FOLDER, by_name=False)
