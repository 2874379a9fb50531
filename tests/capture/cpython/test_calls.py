"""The native call that a frame is in, on each interpreter."""

import os
import signal

from segdbg.capture.cpython.state import read_state
from segdbg.render.call_words import call_words
from tests.capture.cpython.live import parked

CALLS = [
    "_signal.raise_signal(int)",
    "posix.kill(int, int)",
    "posix.kill(int, int)",
    "list.sort(list of 0, key=builtin_function_or_method, reverse=bool)",  # a list is empty while it is sorted
    "sorted(tuple of 1, key=builtin_function_or_method)",
    "tuple(map)",
    "kill(int, int, str of 8, bytes of 3, None)",
    "operator.getitem(defaultdict of 0, str of 3)",
    "dict(filter, …=int)",
]


def test_each_form_of_call(python):
    found = []
    with parked(python, "calls.py") as child:
        os.waitpid(child.process.pid, os.WUNTRACED)
        for _ in CALLS:
            child.process.send_signal(signal.SIGCONT)
            assert os.WIFSTOPPED(os.waitpid(child.process.pid, os.WUNTRACED)[1])
            (thread,) = read_state(child, child.lookup, with_locals=False, with_calls=True).threads
            found.append(thread.call and call_words(thread.call))
    assert found == CALLS
