"""A library that was built for another CPU."""

import native

images = native.load("images")


def to_bgra():
    images.rotate_channels()


to_bgra()
