import pytest

from tests.experiments.indexes import User


@pytest.fixture
def user(segdbg, tmp_path_factory):
    user = User(segdbg, tmp_path_factory.mktemp("user"))
    yield user
    user.public.close()
    user.own.close()
