import subprocess

import pytest

from tests.harness import PROGRAMS


@pytest.fixture(scope="session")
def untraced_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("native") / "libuntraced.so"
    subprocess.run(["gcc", "-g", "-shared", "-fPIC", PROGRAMS / "untraced.c", "-o", library], check=True)
    return library
