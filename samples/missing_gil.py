"""Native code that runs with the GIL released raises a Python exception."""

import native

objects = native.load("objects")


def validate(count):
    objects.require_positive(count)


validate(-1)
