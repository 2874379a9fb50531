"""Memory that is corrupt, cut off, or from an interpreter that is not known."""

import copy
import functools

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segdbg.capture.cpython.builds.layout import layout_of
from segdbg.capture.cpython.builds.version import UnsupportedPython
from segdbg.capture.cpython.line_tables import line_at
from segdbg.capture.cpython.state import read_state
from segdbg.native.memory import read_word
from tests.capture.cpython.live import frames_of, parked, places
from tests.capture.cpython.recorded import BUILDS, Overwritten, Recording, parked_thread
from tests.interpreters import build_of, found_interpreters

recording = functools.cache(Recording)


def word(value):
    return value.to_bytes(8, "little")


@functools.cache
def word_addresses(build):
    return [address for address in recording(build).bytes if address % 8 == 0]


def parked_state(target, build):
    """The layout, and the address of the parked thread's state, found without the decoder."""
    runtime = target.lookup("_PyRuntime")
    layout = layout_of(build, target, runtime)
    thread = read_word(target, read_word(target, runtime + layout.runtime_interpreters) + layout.interp_threads)
    while read_word(target, thread + layout.thread_id) != target.told["parked"]:
        thread = read_word(target, thread + layout.thread_next)
    return layout, thread


def frame_addresses(build):
    """The layout, and the parked thread's two innermost frames."""
    target = recording(build)
    layout, thread = parked_state(target, build)
    if layout.minor in (11, 12):
        top = read_word(target, read_word(target, thread + layout.thread_cframe) + layout.cframe_frame)
    else:
        top = read_word(target, thread + layout.thread_frame)
    return layout, top, read_word(target, top + layout.frame_previous)


def test_each_version_has_a_recording():
    assert {f"3.{minor}" for minor in range(8, 16)} | {"3.13t", "3.14t"} <= set(BUILDS)


@pytest.mark.parametrize("build", BUILDS)
@settings(max_examples=25)
@given(random=st.randoms(use_true_random=True), count=st.sampled_from([1, 10, 60]))
def test_any_damage_gives_a_storable_state_or_one_clear_error(build, random, count):
    target = copy.copy(recording(build))
    target.bytes = dict(target.bytes)
    addresses = word_addresses(build)
    for address in random.sample(addresses, count):
        stray = random.choice([0, 1, 2**63, 2**64 - 1, random.getrandbits(64), random.choice(addresses), address])
        target.bytes.update(enumerate(word(stray), address))
        if random.random() < 0.1:
            del target.bytes[address]
    try:
        state = target.state(with_locals=True)
    except UnsupportedPython as error:
        assert error.cause and error.remedy
    else:
        assert len(msgspec.json.encode([state.threads, state.sys_path, state.version])) < 100_000


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("damage", ["cycle", "wild"])
def test_a_broken_chain_gives_the_frames_so_far_and_a_gap(build, damage):
    target = recording(build)
    layout, top, second = frame_addresses(build)
    broken = Overwritten(target, {second + layout.frame_previous: word(top if damage == "cycle" else 0x4141414141)})
    thread = parked_thread(target, broken.state())
    assert places(thread)[:2] == places(parked_thread(target, target.state()))[:2]
    assert frames_of(thread)[2].kind == "gap"
    assert "damaged" in frames_of(thread)[2].note


@pytest.mark.parametrize("build", BUILDS)
def test_what_is_not_a_code_object_is_not_named(build):
    target = recording(build)
    layout, _, second = frame_addresses(build)
    code = read_word(target, second + layout.frame_code) & ~3
    name = target.read(code + layout.code_name, 8)
    thread = parked_thread(target, Overwritten(target, {second + layout.frame_code: name}).state())
    assert [frame.function or frame.kind for frame in frames_of(thread)][:2] == ["park", "gap"]


@pytest.mark.parametrize("leftover", [0, 0x4141414141])
@pytest.mark.parametrize(
    "python", [path for path in found_interpreters() if build_of(path) in ("3.11", "3.12")], ids=build_of
)
def test_an_eval_loop_that_is_only_starting_is_passed_over(python, leftover):
    with parked(python, "tour.py") as child:
        layout, thread = parked_state(child, build_of(python))
        current = read_word(child, thread + layout.thread_cframe) + layout.cframe_frame
        starting = parked_thread(child, Overwritten(child, {current: word(leftover)}).state())
        assert starting.groups == parked_thread(child, child.state()).groups[1:]


@given(st.integers(8, 15), st.binary(), st.integers(-(2**31), 2**31), st.integers(-2, 2**64))
def test_any_line_table_gives_a_plausible_line_or_none(minor, table, first_line, offset):
    line = line_at(minor, table, first_line, offset)
    assert line is None or 0 < line < 2**31


@pytest.mark.parametrize(("number", "version"), [(0x036301F0, "3.99.1"), (0x030F00A3, "3.15.0a3")])
def test_an_unknown_version_is_named(number, version):
    target = recording("3.15")
    with pytest.raises(UnsupportedPython, match=version) as raised:
        Overwritten(target, {target.lookup("_PyRuntime") + 8: word(number)}).state()
    assert raised.value.version == version


@pytest.mark.parametrize(
    ("symbols", "cause"), [({"PyPy_IsInitialized": 1}, "PyPy"), ({}, "not CPython"), ({"_PyRuntime": 8}, "unreadable")]
)
def test_other_interpreters_are_refused(symbols, cause):
    with pytest.raises(UnsupportedPython, match=cause) as raised:
        read_state(recording("3.11"), symbols.get, with_locals=False)
    assert raised.value.version is None


@pytest.mark.parametrize("build", BUILDS)
def test_after_shutdown_there_is_a_version_and_no_threads(build):
    target = recording(build)
    layout, _, _ = frame_addresses(build)
    state = Overwritten(target, {target.lookup("_PyRuntime") + layout.runtime_interpreters: word(0)}).state()
    assert state.threads == state.sys_path == []
    assert target.told["version"].startswith(state.version)
