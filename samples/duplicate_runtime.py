"""Two packages each bring their own protobuf, and one copy ends up calling into the other.

Both copies are stand-ins with the real one's file name.
"""

import ctypes

import native

ctypes.CDLL(str(native.build("stand_in_protobuf", "-DVERSION=32", output="libprotobuf.so.32")), ctypes.RTLD_GLOBAL)
protobuf = ctypes.CDLL(str(native.build("stand_in_protobuf", "-DVERSION=23", output="libprotobuf.so.23")))


def load_model():
    return protobuf.parse_message()


load_model()
