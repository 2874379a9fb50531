"""Open MPI writes a frame's prefix, number and text apart, so two ranks that crash together mix them within lines."""

import re

from segdbg.logs.clean.prefixes import Row

_PIECE = re.compile(r"\s*(?:\[(?P<host>[A-Za-z][\w.-]{0,80}):(?P<pid>\d{1,9})\]|\[ {0,2}\d{1,3}\]) ?")
_FRAME = re.compile(r".+\[(0x[0-9a-f]{1,16})\]\s*$")
_ONE_ADDRESS_SPACE = 1 << 32
"""The libraries of one process lie within this many bytes. Another process's are at some other random place."""
_MOST_WAITING = 16


def untangle(rows: list[Row]) -> None:
    """A rank is waiting once it has written a prefix. Each frame goes to the one whose libraries lie nearest."""
    waiting: list[tuple[str, int]] = []
    libraries_at: dict[tuple[str, int], int] = {}
    for row in rows:
        named = [(row.host, row.pid)] if row.host and row.pid else []
        if not named and not waiting:
            continue
        position = 0
        while piece := _PIECE.match(row.text, position):
            named += [(piece["host"], int(piece["pid"]))] if piece["pid"] else []
            position = piece.end()
        frame = _FRAME.match(row.text, position)
        if not frame:
            waiting = (waiting + named[:-1])[-_MOST_WAITING:]
            if len(named) > 1:
                _reassign(row, named[-1], position)
            continue
        address = int(frame[1], 16)
        waiting = (waiting + named)[-_MOST_WAITING:]
        owner = min(reversed(waiting), key=lambda rank: _distance(libraries_at.get(rank), address))
        waiting.remove(owner)
        libraries_at[owner] = max(libraries_at.get(owner, 0), address)
        if [owner] != named:
            _reassign(row, owner, position)


def _distance(known: int | None, address: int) -> int:
    if known is None:
        return _ONE_ADDRESS_SPACE
    return min(abs(known - address), _ONE_ADDRESS_SPACE + 1)


def _reassign(row: Row, owner: tuple[str, int], position: int) -> None:
    outer = row.source.partition("host=")[0]
    row.host, row.pid = owner
    row.text, row.source = row.text[position:], f"{outer}host={row.host} pid={row.pid} "
