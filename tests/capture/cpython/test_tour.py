"""One program with every kind of frame and value, live on each interpreter here and recorded on each build."""

import pytest

from segdbg.model.printable import storable
from tests.capture.cpython.live import frames_of, parked, places
from tests.capture.cpython.recorded import BUILDS, Recording, parked_thread, smashed
from tests.interpreters import build_of, found_interpreters

TARGETS = [pytest.param(("recorded", build), id=f"recorded-{build}") for build in BUILDS] + [
    pytest.param(("live", python), id=f"live-{build_of(python)}") for python in found_interpreters()
]


@pytest.fixture(scope="module", params=TARGETS)
def target(request):
    kind, which = request.param
    if kind == "recorded":
        yield Recording(which)
    else:
        with parked(which, "tour.py") as child:
            yield child


@pytest.fixture(scope="module")
def state(target):
    return target.state(with_locals=True)


@pytest.fixture
def main(target, state):
    return parked_thread(target, state)


@pytest.fixture
def minor(target):
    return int(target.told["version"].split(".")[1])


def told_places(target, thread):
    return [[storable(file), line, name] for file, line, name in target.told["stacks"][str(thread.thread_id)]]


def test_every_thread_has_the_frames_that_python_sees(target, state):
    assert len(state.threads) == 2
    for thread in state.threads:
        assert places(thread) == told_places(target, thread)


def test_the_interpreter_is_described(target, state):
    assert state.version == target.told["version"]
    assert state.sys_path == ["/job", "/job/données"]
    assert (state.finalizing, state.collecting) == (False, False)
    assert not state.in_atexit


def test_only_the_running_thread_holds_the_gil(state, main):
    assert state.has_gil != state.free_threaded
    assert [thread for thread in state.threads if thread.holds_gil] == ([main] if state.has_gil else [])
    assert len(state.gil_addresses) == 1


def test_anchors_climb_the_c_stack(main, minor):
    anchors = [group.anchor for group in main.groups]
    if minor < 10:
        assert set(anchors) == {None}
    else:
        assert anchors == sorted(set(anchors))


def test_a_group_ends_where_c_called_python(main, minor):
    groups = [[frame.function for frame in group.frames] for group in main.groups]
    if minor <= 10:
        assert {len(group) for group in groups} == {1}
    else:
        assert groups[0][:4] == ["park", "values", "inner", "closure"]
        assert {"<lambda>", "awaiting"} <= {group[-1] for group in groups if group}
        assert groups[-1] == ["odd_file", "in_cell", "<module>"]


def test_locals_are_what_repr_gives(target, main):
    by_name = {frame.function: frame.locals for frame in frames_of(main)}
    assert by_name["values"] == target.told["locals"]
    assert by_name["inner"] == {"shared": "[1]"}
    assert by_name["__init__"] == {"self": "<Built>", "then": "<function>"}
    assert by_name["<module>"] is None


def test_locals_are_read_only_on_request(target):
    assert {frame.locals for thread in target.state().threads for frame in frames_of(thread)} == {None}


def test_only_a_cell_gets_its_source_from_memory(main):
    sources = {frame.function: frame.source for frame in frames_of(main) if frame.source}
    assert sources == {"in_cell": "return then()  # naïve"}


@pytest.mark.parametrize("loops", [1, 100])
def test_a_smashed_c_stack_loses_only_generators(target, main, loops):
    thread = parked_thread(target, smashed(target, loops).state())
    found = [place for place in places(thread) if place[2]]
    expected = told_places(target, main)
    lost = {place[2] for place in expected if place not in found}
    assert lost <= {"générer", "delegate", "awaited", "awaiting"}
    assert found == [place for place in expected if place[2] not in lost]
    assert not lost or "gap" in {frame.kind for frame in frames_of(thread)}
    assert {group.anchor for group in thread.groups} <= {None} | {group.anchor for group in main.groups}
