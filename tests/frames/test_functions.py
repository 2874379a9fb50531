import pytest

from segdbg.frames import functions
from segdbg.frames.functions import is_named
from segdbg.frames.worth_showing import telling_frames
from segdbg.model.facts import Facts, Frame, Thread


@pytest.mark.parametrize(
    ("function", "names", "expected"),
    [
        ("__GI_abort", functions.ABORT, True),
        ("db::Transaction::abort()", functions.ABORT, False),
        ("__restore_rt", functions.SIGNAL_TRAMPOLINES, True),
        ("__GI___libc_sigaction", functions.SIGNAL_TRAMPOLINES, True),
        ("<signal handler called>", functions.SIGNAL_TRAMPOLINES, True),
        ("sigaction_table_lookup", functions.SIGNAL_TRAMPOLINES, False),
        ("google::(anonymous namespace)::FailureSignalHandler(int)", functions.CRASH_HANDLERS, True),
        ("_PyEval_EvalFrameDefault", functions.EVAL_LOOP, True),
    ],
)
def test_a_native_function_is_told_by_its_bare_name(function, names, expected):
    assert is_named(Frame(kind="native", function=function), names) is expected
    assert not is_named(Frame(kind="python", function=function), names)


@pytest.mark.parametrize("libc", ["libc.so.6", "libc-2.17.so", "ld-musl-x86_64.so.1", "libsystem_c.dylib"])
def test_the_inside_of_abort_is_left_out_with_any_c_library(libc):
    places = [("raise", libc), ("abort", libc), ("check", "libjob.so"), ("start_thread", libc)]
    frames = [Frame(kind="native", function=function, module=module) for function, module in places]
    assert list(telling_frames(Thread(crashed=True, frames=frames), Facts(kind="crash"))) == [1, 2]
