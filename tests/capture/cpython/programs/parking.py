"""Tells the test what Python itself sees, then stops this process so that its memory can be read."""

import _thread
import json
import os
import signal
import sys


def stack(frame):
    places = []
    while frame:
        places.append([frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name])
        frame = frame.f_back
    return places


def tell(told, here):
    stacks = {ident: stack(frame) for ident, frame in sys._current_frames().items()}
    stacks[_thread.get_ident()] = stack(here)
    told.update(stacks=stacks, parked=_thread.get_ident(), version=sys.version.split()[0], path=sys.path)
    with open(os.dup(1), "w") as pipe:
        pipe.write(json.dumps(told) + "\n")
    return _thread.get_ident()


def park(**told):
    # One line, so that the stack which is told is the stack which stops.
    signal.pthread_kill(tell(told, sys._getframe()), signal.SIGSTOP)


def start_blocked(function):
    """Start a thread, and wait until `function` has called what it is given, which never returns."""
    ready, forever = _thread.allocate_lock(), _thread.allocate_lock()
    ready.acquire()
    forever.acquire()

    def block():
        ready.release() or forever.acquire()

    _thread.start_new_thread(function, (block,))
    ready.acquire()
