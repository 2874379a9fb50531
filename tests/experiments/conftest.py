import pytest

from tests.experiments.indexes import User


@pytest.fixture
def user(segdbg, tmp_path_factory, warm_cache):
    user = User(segdbg, tmp_path_factory.mktemp("user"))
    warm_cache(user.home)
    yield user
    user.public.close()
    user.own.close()
