import pytest

from tests.capture.environment.trees import Tree


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "root")
