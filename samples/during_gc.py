"""A container is left holding a bad pointer. Nothing happens until the collector walks it."""

import ctypes
import gc

import native

objects = native.load("objects", holding_gil=True)


def end_epoch():
    gc.collect()


history = [0.9, 0.7]
objects.store_handle(ctypes.py_object(history))
end_epoch()
