import subprocess

import pytest

from tests.harness import PROGRAMS


@pytest.fixture(scope="session")
def heap_user(tmp_path_factory):
    program = tmp_path_factory.mktemp("guard") / "heap_user"
    subprocess.run(["gcc", "-g", "-w", "-fno-builtin", "-pthread", PROGRAMS / "heap_user.c", "-o", program], check=True)
    return program


@pytest.fixture(params=["this kernel", "old kernel"])
def kernel(request, heap_user):
    """What to put before a command."""
    return [heap_user, "old-kernel"] if request.param == "old kernel" else []
