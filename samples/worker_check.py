"""A CHECK fails on a native worker thread, while Python waits for the result."""

import native

runtime = native.load("runtime")


def forward(rows, columns):
    return runtime.matmul(rows, columns)


forward(rows=64, columns=128)
forward(rows=64, columns=100)
