"""For the few things that gdb's Python API offers only as a command."""

import gdb


def output_of(command: str) -> str:
    try:
        said: str = gdb.execute(command, to_string=True)
    except UnicodeDecodeError as error:  # A library's path in the output need not be UTF-8.
        said = error.object.decode("utf-8", "replace")
    if not said.startswith('~"'):
        return said
    import ast

    # Under MI, gdb 18 hands over the stream records that it would have printed.
    records = (ast.literal_eval(line[1:]) for line in said.splitlines() if line.startswith('~"'))
    return "".join(records)
