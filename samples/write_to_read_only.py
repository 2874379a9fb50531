"""Native code changes in place a file that is mapped read-only."""

import ctypes
import mmap

import native

images = native.load("images")
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p


def invert_file(path):
    with open(path, "rb") as file:
        pixels = libc.mmap(None, 100, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    images.invert(ctypes.c_void_p(pixels), 100)


invert_file(__file__)
