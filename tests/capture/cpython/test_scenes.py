"""Live interpreters in the situations that trip a reader of memory."""

import subprocess

import pytest

from tests.capture.cpython.live import frames_of, parked, places
from tests.capture.cpython.recorded import parked_thread


def read(python, *arguments, with_locals=False):
    with parked(python, *arguments) as child:
        state = child.state(with_locals=with_locals)
    return child.told, state, parked_thread(child, state)


def test_a_deep_stack_keeps_both_ends(python):
    told, _, thread = read(python, "scenes.py", "deep", 3000)
    expected = told["stacks"][str(thread.thread_id)]
    assert places(thread) == [*expected[:900], [None, None, None], *expected[-100:]]
    assert frames_of(thread)[900].note == f"{len(expected) - 1000:,} Python frames left out"


def test_many_threads(python, minor):
    told, state, main = read(python, "scenes.py", "many_threads", 30)
    assert {str(thread.thread_id): places(thread) for thread in state.threads} == told["stacks"]
    assert main.native_id == (told["native_id"] if minor >= 11 else None)


def test_a_generator_that_passes_on_a_throw_has_no_eval_loop(python, minor):
    told, _, thread = read(python, "scenes.py", "thrown")
    assert [place for place in places(thread) if place[2]] == told["stacks"][str(thread.thread_id)]
    groups = [[frame.function or frame.kind for frame in group.frames] for group in thread.groups]
    expected = {
        8: [["park"], ["inner"], ["thrown"], ["<module>"]],
        9: [["park"], ["inner", "outer", "gap"]],
        10: [["park"], ["inner"], ["outer", "thrown"], ["<module>"]],
        11: [["park", "inner"], ["outer", "thrown"], ["<module>"]],
    }
    assert groups == expected.get(minor, [["park", "inner"], ["outer", "thrown", "<module>"]])


def test_a_collection_is_seen(python):
    told, state, thread = read(python, "scenes.py", "collecting")
    assert state.collecting is True
    assert places(thread) == told["stacks"][str(thread.thread_id)]


def test_an_atexit_handler_is_seen(python, minor):
    _, state, _ = read(python, "scenes.py", "at_exit")
    assert (state.in_atexit, state.finalizing) == (True if minor >= 12 else None, False)


def test_waiting_for_other_threads_is_not_yet_shutdown(python):
    _, state, _ = read(python, "scenes.py", "joining")
    assert not state.in_atexit and not state.finalizing


def test_finalization_is_seen(python):
    with parked(python, "scenes.py", "finalizing") as child:
        state = child.state()
    assert state.finalizing is True
    assert [frame.function for thread in state.threads for frame in frames_of(thread)] == ["__del__"]


def test_a_subinterpreter_joins_the_thread_that_entered_it(python):
    if subprocess.run([python, "-Sc", "import _testcapi"], capture_output=True).returncode:
        pytest.skip("this interpreter has no _testcapi")
    _, state, thread = read(python, "scenes.py", "subinterpreter")
    functions = [frame.function for frame in frames_of(thread)]
    assert functions == ["park", "inside", "<module>", "subinterpreter", "<module>"]
    assert thread.holds_gil == state.has_gil


def test_large_values_are_cut_and_no_code_is_run(python):
    _, _, thread = read(python, "scenes.py", "large_values", with_locals=True)
    _, crowded, holder, *_ = (frame.locals for frame in frames_of(thread))
    assert crowded == {f"v{number}": str(number) for number in range(50)} | {"...": "only the first 50 are recorded"}
    assert holder == {
        "text": repr("x" * 200) + "...",
        "data": repr(b"y" * 200) + "...",
        "huge": "<int of 100001 bits>",
        "numbers": "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, ... 99,990 more]",
        "table": "{" + "".join(f"{key}: None, " for key in range(10)) + "... 69,990 more}",
        "texts": f"[{'z' * 150!r}, {'z' * 150!r}, ... 3 more]",
        "cycle": "[[[[...]]]]",
        "impostor": "<list>",
        "subclass": "<collections.OrderedDict>",
        "function": "<builtin_function_or_method>",
        "list": "<type>",
        "crowded": "<function>",
    }


def test_the_text_of_a_command_is_not_lent_to_exec(python, minor):
    command = "from parking import park\ndef mine():\n    exec('def other():\\n  park()\\nother()', globals())\nmine()"
    _, _, thread = read(python, "-c", command)
    _, other, executed, mine, module = (frame.source for frame in frames_of(thread))
    assert (other, executed) == (None, None)
    if minor >= 13:
        assert (mine, module) == (command.splitlines()[2].strip(), "mine()")
