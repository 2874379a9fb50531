"""A view that starts in the middle of a buffer reaches code that needs aligned data."""

import ctypes

import native

images = native.load("images")


def clear_after_header(buffer, header_size):
    images.clear_row(ctypes.byref(buffer, header_size))


clear_after_header(ctypes.create_string_buffer(256), header_size=5)
