"""Fixtures for tests that run the real command."""

import os
import resource

import pytest
from hypothesis import settings

from tests.harness import Segdbg

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
for name in ("SEGDBG_OUT", "NO_COLOR", "FORCE_COLOR", "PYTHONFAULTHANDLER", "RANK"):
    os.environ.pop(name, None)


@pytest.fixture
def segdbg(tmp_path):
    """The installed command, run in a folder of the test's own."""
    command = Segdbg(tmp_path)
    yield command
    command.end_started()


@pytest.fixture(params=["watch", "gdb"])
def launcher(request):
    return request.param
