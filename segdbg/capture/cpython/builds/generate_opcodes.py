"""Adds the Python that runs it to opcodes.json: `PYTHON segdbg/capture/cpython/builds/generate_opcodes.py`.

For each opcode, the table has the name of the instruction that it stands for, the caches that follow it, how it jumps,
and its effect on the depth of the value stack without a jump and with one. `calls/bytecode.py` reads it.
"""

from __future__ import annotations

import dis
import json
import os
import sys

TABLE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "opcodes.json")
_ARGUMENTS = 16


def effect(opcode: int, *, jump: bool) -> list[int]:
    """A factor for the argument, and then what to add for each of its remainders."""
    takes_one = opcode in dis.hasarg if hasattr(dis, "hasarg") else opcode >= dis.HAVE_ARGUMENT
    found = [dis.stack_effect(opcode, each if takes_one else None, jump=jump) for each in range(_ARGUMENTS + 1)]
    factor = (found[_ARGUMENTS] - found[0]) // _ARGUMENTS
    rest = [each - factor * argument for argument, each in enumerate(found[:_ARGUMENTS])]
    return [factor, *next(rest[:size] for size in (1, 2, 4, 8, 16) if rest == rest[:size] * (_ARGUMENTS // size))]


def described() -> dict[int, list[object]]:
    general = getattr(dis, "deoptmap", {})
    caches = getattr(dis, "_inline_cache_entries", {})
    table = {}
    for special, opcode in getattr(dis, "_all_opmap", dis.opmap).items():
        name = general.get(special, special)
        name = name[len("INSTRUMENTED_") :] if name.startswith("INSTRUMENTED_") else name
        if opcode < 256 and name in dis.opmap and name != "ENTER_EXECUTOR":
            usual = dis.opmap[name]
            count = caches[usual] if isinstance(caches, list) else caches.get(name, 0)
            jump = "to" if usual in dis.hasjabs else "" if usual not in dis.hasjrel else "on"
            jump = "back" if jump and ("BACKWARD" in name or name == "END_ASYNC_FOR") else jump
            table[opcode] = [name, count, jump, effect(usual, jump=False), effect(usual, jump=True) if jump else []]
    return table


def main() -> None:
    with open(TABLE) as file:
        table = json.load(file)
    table[str(sys.version_info[1])] = dict(sorted(described().items()))
    rows = (f'"{minor}": {json.dumps(table[minor], separators=(",", ":"))}' for minor in sorted(table, key=int))
    with open(TABLE, "w") as file:
        file.write("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
