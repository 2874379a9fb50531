"""Stops itself in one native call after another, each of another form."""

import collections
import ctypes
import functools
import os
import signal

from parking import park

STOP, stop, me = int(signal.SIGSTOP), signal.raise_signal, os.getpid()


def nested():
    with open(os.devnull):
        for _ in [1]:
            try:
                raise ValueError
            except ValueError:
                yield [len, max(1, os.kill(me, STOP) or 2)]


def specialised():
    for number in [0] * 200 + [STOP]:
        os.kill(me, number)


park()
stop(STOP)
list(nested())
specialised()
[STOP].sort(key=stop, reverse=True)
sorted(*((STOP,),), **dict.fromkeys(["key"], stop))
tuple(map(stop, [STOP]))
ctypes.CDLL(None).kill(me, STOP, "a secret", b"abc", None)
collections.defaultdict(functools.partial(stop, STOP))["key"]
dict(filter(stop, [STOP]), **{"a secret": 1})
