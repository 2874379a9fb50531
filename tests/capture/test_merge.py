import pytest

from segdbg.capture.cpython.stack.frame_groups import FrameGroup
from segdbg.capture.threads.merge import EVAL_SYMBOL, merge, places_by_anchor, places_by_count
from segdbg.model.facts import Frame


def native(function, sp, module="python"):
    return Frame(kind="native", function=function, sp=hex(sp), module=module)


def group(name, anchor=None):
    return FrameGroup(anchor=anchor, frames=[Frame(kind="python", function=name)])


def order(frames):
    return " ".join("eval" if frame.function == EVAL_SYMBOL else frame.function or "gap" for frame in frames)


STACK = [
    native("leaf", 10, "lib"),
    native(EVAL_SYMBOL, 20),
    native("relay", 30, "lib"),
    native(EVAL_SYMBOL, 40),
    native("main", 50),
]


@pytest.mark.parametrize(
    ("stack", "anchors", "expected"),
    [
        (STACK, (25, 45), "leaf inner eval relay outer eval main"),
        (STACK, (25, 35), "leaf inner eval relay eval main gap outer"),
        (STACK, (45, 25), "leaf eval relay inner eval main gap outer"),
        ([*STACK[:3], Frame(kind="gap")], (25, 45), "leaf inner eval relay gap outer"),
    ],
)
def test_by_anchor(stack, anchors, expected):
    groups = [group("inner", anchors[0]), group("outer", anchors[1])]
    assert order(merge(stack, groups, places_by_anchor(stack, groups, "python"))) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a b", "leaf a eval relay b eval main"),
        ("b", "leaf eval relay b eval main"),
        ("a b c", "leaf eval relay eval main gap a b c"),
    ],
)
def test_by_count(names, expected):
    groups = [group(name) for name in names.split()]
    assert (
        order(merge(STACK, groups, places_by_count(STACK, groups, lambda frame: frame.function == EVAL_SYMBOL)))
        == expected
    )


@pytest.mark.parametrize(
    ("inside", "has_handlers", "before_python"),
    [
        (["call", "_TAIL_CALL_CALL.llvm.71"], False, 1),
        (["call", "_TAIL_CALL_CALL.warm", "_TAIL_CALL_start_frame"], True, 1),
        (["_TAIL_CALL_LOAD_ATTR.cold"], True, 0),
        ([None, None], True, 1),
        (["monitor_throw"], True, 1),
        ([None, None], False, 2),
    ],
)
def test_python_frames_go_inside_a_tail_called_handler(inside, has_handlers, before_python):
    stack = [native(name, 10 * depth) for depth, name in enumerate([*inside, EVAL_SYMBOL, "main"])]
    groups = [group("running", 10 * len(inside) + 5)]
    merged = merge(stack, groups, places_by_anchor(stack, groups, "python"), has_handlers=has_handlers)
    assert merged == [*stack[:before_python], *groups[0].frames, *stack[before_python:]]


def test_handlers_are_counted_whether_or_not_their_caller_was_inlined():
    stack = [native(name, 0) for name in ("leaf", "_TAIL_CALL_A", "vector", "_TAIL_CALL_B", EVAL_SYMBOL, "main")]
    groups = [group("a"), group("b")]
    places = places_by_count(stack, groups, lambda frame: frame.function == EVAL_SYMBOL)
    assert order(merge(stack, groups, places)) == "leaf a _TAIL_CALL_A vector b _TAIL_CALL_B eval main"
