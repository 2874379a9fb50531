"""A recursive parser meets input that is nested a million deep."""

import native

parser = native.load("parser")


def depth_of(text):
    return parser.parse(text.encode())


depth_of("[" * 1_000_000)
