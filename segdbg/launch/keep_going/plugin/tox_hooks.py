"""A plugin for tox 4, which passes PYTHONPATH on only when it is told to."""

from __future__ import annotations

import os
from typing import Any

from pluggy import HookimplMarker

from . import variables

_FOLDER = os.path.dirname(os.path.dirname(__file__))
# Installs and builds are to get the user's own variables.
variables.remove(os.environ, _FOLDER)


@HookimplMarker("tox")
def tox_before_run_commands(tox_env: Any) -> None:
    variables.add(tox_env.environment_variables, _FOLDER, by_name=False)
