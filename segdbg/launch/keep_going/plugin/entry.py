"""What pytest loads. An older Python, as in a tox matrix, must run its tests undisturbed. PYTEST_DONT_REWRITE"""

import sys

if sys.version_info >= (3, 8):  # noqa: UP036
    from .hooks import pytest_addoption, pytest_load_initial_conftests  # noqa: F401
