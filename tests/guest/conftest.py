"""The tests here change the kernel's settings, one of them for good. So they get a boot of the guest to themselves."""

import os
from pathlib import Path

import pytest

from tests.guest.image import HERE, MARK


@pytest.fixture(autouse=True)
def _alone_in_the_guest(request):
    is_alone = "PYTEST_XDIST_WORKER" not in os.environ and all(
        item.path.parent == HERE for item in request.session.items
    )
    if MARK not in Path("/proc/cmdline").read_text().split() or not is_alone:
        pytest.skip("run by `python -m tests.guest pytest tests/guest`")
