"""A C++ exception reaches a boundary that nothing catches it at."""

import native

tables = native.load("tables")


def column(index):
    return tables.column_width(index)


column(12)
