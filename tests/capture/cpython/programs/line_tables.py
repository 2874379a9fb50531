"""Prints the table of lines of each function in some source, beside the line that Python gives each instruction."""

import argparse
import dis
import json
import sys

FAR_APART = "def far(x):\n    x = (x,\n" + "\n" * 5000 + "    x" + " + x" * 300 + ")\n    return x"


def codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from codes(constant)


def describe(code):
    if sys.version_info >= (3, 10):
        table, runs = code.co_linetable, list(code.co_lines())
    else:
        starts, lines = zip(*dis.findlinestarts(code))
        table, runs = code.co_lnotab, zip(starts, (*starts[1:], len(code.co_code)), lines)
    edges = [[offset, line or None] for start, end, line in runs if start < end for offset in (start, end - 2)]
    return {"table": table.hex(), "first": code.co_firstlineno, "lines": edges}


with open(argparse.__file__) as file:
    sources = [file.read(), FAR_APART]
print(json.dumps([describe(code) for source in sources for code in codes(compile(source, "", "exec"))]))
