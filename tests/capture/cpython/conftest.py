import pytest

from tests.interpreters import build_of, found_interpreters


@pytest.fixture(scope="session", params=found_interpreters(), ids=build_of)
def python(request):
    return request.param


@pytest.fixture
def minor(python):
    return int(build_of(python).removeprefix("3.").removesuffix("t"))
