"""What the bits of a bad pointer really are: text, a floating-point number, or an allocator's filling."""

import struct

from segdbg.analysis import faults
from segdbg.model.facts import Facts
from segdbg.native.memory import WORD

_FREED, _UNSET = "came from freed memory", "came from memory that was never set"
_FILLINGS = {
    "dd" * 8: f"how Python's debug allocator fills what it frees, so it {_FREED}",
    "cd" * 8: f"how Python's debug allocator fills a new block, so it {_UNSET}",
    "fd" * 8: "what Python's debug allocator puts around a block, so it came from beyond one's end",
    "5a" * 8: f"how jemalloc fills what it frees, so it {_FREED}",
    "a5" * 8: f"how jemalloc fills a new block, so it {_UNSET}",
    "df" * 8: f"how mimalloc fills what it frees, so it {_FREED}",
    "d0" * 8: f"how mimalloc fills a new block, so it {_UNSET}",
    "be" * 8: f"how AddressSanitizer fills a new block, so it {_UNSET}",
    **dict.fromkeys(
        ("deadbeef", "deadbeef" * 2, "baadf00d" * 2, "feeefeee" * 2),
        "a value that code writes over what is no longer valid",
    ),
}
_FARTHEST_FIELD = 0x1000  # how far an address may lie from the pointer, where the registers do not show the pointer
_SHORTEST_TEXT = 7  # A real address has six bytes, and they may all be printable.
_USUAL_NUMBERS = (1e-9, 1e12)


def what_it_holds(facts: Facts) -> str | None:
    """A sentence about the pointer behind the fault's address, if its bits tell something."""
    address = facts.fault_address
    if address is None:
        return None
    pointers = faults.cpu(facts).pointers_to(address, faults.instruction(facts), faults.registers(facts))
    pointer = max(pointers, default=address)
    for filling, meaning in (_FILLINGS | _perturbed(facts)).items():
        if 0 <= pointer - int(filling, 16) < _FARTHEST_FIELD:
            return f"The pointer is 0x{filling}, {meaning}"
    data = pointer.to_bytes(WORD, "little")
    text = data.rstrip(b"\0").decode("latin-1")
    if len(text) >= _SHORTEST_TEXT and text.isascii() and text.replace("\n", " ").replace("\t", " ").isprintable():
        return f"The pointer reads as the text {text!r}, so a string probably overwrote it or took its place"
    if numbers := _as_numbers(data):
        return f"The pointer reads as the floating-point {numbers}, so data probably overwrote it or took its place"
    return None


def _perturbed(facts: Facts) -> dict[str, str]:
    setting = facts.environment.variables.get("MALLOC_PERTURB_", "")
    byte = int(setting) % 256 if setting.isdecimal() else 0
    if byte in (0, 0xFF):
        return {}
    return {
        f"{byte:02x}" * WORD: f"how MALLOC_PERTURB_ fills what is freed, so it {_FREED}",
        f"{byte ^ 0xFF:02x}" * WORD: f"how MALLOC_PERTURB_ fills a new block, so it {_UNSET}",
    }


def _as_numbers(data: bytes) -> str | None:
    """As one double or two floats. Often both fit, and then the one with fewer digits is meant."""
    (double,), floats = struct.unpack("<d", data), struct.unpack("<2f", data)
    low, high = _USUAL_NUMBERS
    readings = [(len(repr(double)), f"number {double:.6g}")] if low < abs(double) < high else []
    if all(low < abs(number) < high for number in floats):
        digits = [f"{number:.7g}" for number in floats]
        readings.append((sum(map(len, digits)), f"numbers {' and '.join(digits)}"))
    return min(readings, key=lambda reading: reading[0])[1] if readings else None
