"""Crashes beneath Python, C++, Python and C++, while another thread waits beneath a throw()."""

import ctypes
import sys

from parking import start_blocked

library = ctypes.PyDLL(sys.argv[1])
library.relay.argtypes = [ctypes.py_object]


class Doomed:
    def __del__(self):
        library.relay(größe)


def größe():
    library.fault()


def numbers():
    Doomed()
    yield 1


def called_back():
    return sum(numbers())


def main():
    library.relay(called_back)


def catches(block):
    try:
        yield
    except KeyError:
        library.relay(lambda: block())


def delegates(block):
    yield from catches(block)


def throws(block):
    generator = delegates(block)
    next(generator)
    generator.throw(KeyError)


start_blocked(lambda block: library.relay(lambda: throws(block)))
main()
