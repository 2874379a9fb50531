"""Frames and signals from the pieces of text that most formats share."""

import re
import shlex
from functools import lru_cache

from segdbg.logs.signal_words import DESCRIPTIONS, TRANSLATED
from segdbg.model.facts import Frame, Signal
from segdbg.model.stop import FatalSignal
from segdbg.native.symbols.demangle import readable_name

HEX = r"0x[0-9a-fA-F]{1,16}"
NUMBER = r"[0-9]{1,10}"
PID, PC, ADDRESS = rf"(?P<pid>{NUMBER})", rf"(?P<pc>{HEX})", rf"(?P<address>{HEX}|\(nil\))"

FATAL_SIGNALS = {each.value: each.name for each in FatalSignal if each is not FatalSignal.SIGSYS} | {9: "SIGKILL"}
"""The signals that are read from a bare number. SIGSYS is not: on macOS, its Linux number is SIGUSR2."""
DESCRIPTION = f"(?i:{'|'.join(DESCRIPTIONS)})"
"""A signal as strsignal and the shells put it."""
_CODES = {
    "SIGSEGV": {
        "SEGV_MAPERR": "not mapped|not within mapped|invalid address|kern_invalid_address",
        "SEGV_ACCERR": "(?:invalid|bad) permissions|address access protected",
    },
    "SIGBUS": {"BUS_ADRERR": "non-?exist[ae]nt physical|illegal address", "BUS_ADRALN": "alignment"},
    "SIGFPE": {"FPE_INTDIV": "integer divide", "FPE_FLTDIV": "floating.point divide"},
    "SIGILL": {"ILL_ILLOPN": "illegal operand", "ILL_ILLOPC": "illegal opcode"},
}
_SENDERS = {"SI_KERNEL": r"by the kernel|\(128\)", "SI_TKILL": r"by tkill|\(-6\)", "SI_USER": r"by kill|user function"}

_NO_NAME = re.compile(r"\?+|n/a|[(<]unknown(?: function| binary)?[)>]|Unknown|_+lldb_unnamed_symbol.*|0x[0-9a-f]+|")
_HUGE_OFFSET = 64 << 10
"""Hardly any function is this long, except those in `_HUGE_FUNCTIONS`."""
_HUGE_FUNCTIONS = re.compile(r"PyEval_EvalFrame|__pyx_pymod_exec")


@lru_cache(maxsize=4096)  # threads and ranks repeat each other's frames
def native(
    name: str | None = None,
    *,
    into: int = 0,
    module: str | None = None,
    offset: str | None = None,
    pc: str | None = None,
    file: str | None = None,
    line: str | None = None,
    inlined: bool = False,
) -> Frame:
    """`into` is how far past `name` the address is. If that is very far, `name` is only the nearest symbol: drop it."""
    name = known(name)
    if name and into >= _HUGE_OFFSET and not _HUGE_FUNCTIONS.search(name):
        name = None
    function = name and readable_name(name)
    file = known(file)
    return Frame(
        kind="native",
        function=function,
        symbol=name if name and (function != name or name.isidentifier()) else None,
        module=known(module),
        offset=address(offset),
        pc=address(pc),
        file=file,
        line=(int(line) or None) if file and line else None,
        inlined=inlined,
    )


def python(file: str, line: str | None, function: str | None, source: str | None = None) -> Frame:
    number = int(line) if line and line.isdecimal() else None
    return Frame(kind="python", file=known(file), line=number, function=known(function), source=source)


def lost(note: str) -> Frame:
    return Frame(kind="gap", note=note)


def known(name: str | None) -> str | None:
    """The name, or None if it is a placeholder such as `??` or `<unknown>`."""
    name = (name or "").strip()
    return None if _NO_NAME.fullmatch(name) else name


def address(text: str | None) -> str | None:
    if not text:
        return None
    return "0x0" if text == "(nil)" else hex(int(text, 16) % 2**64)


def integer(text: str | None) -> int | None:
    return int(text, 16 if "x" in text else 10) if text else None


def command(text: str | None) -> list[str]:
    try:
        return shlex.split(text) if text else []
    except ValueError:  # cut short inside quotes
        return []


def signal_named(text: str | None) -> str | None:
    """From a signal's name, number or description."""
    if not text or text.startswith("SIG"):
        return text
    if text.isdecimal():
        return FATAL_SIGNALS.get(int(text))
    if f"SIG{text.upper()}" in FatalSignal.__members__:
        return f"SIG{text.upper()}"
    return "SIGTERM" if text == "Terminated" else DESCRIPTIONS.get(text.lower()) or TRANSLATED.get(text)


def signal(name: str | None, detail: str = "", at: str | None = None, access: str | None = None) -> Signal:
    """`detail` is the producer's wording of the signal's code. Only a fault on a page comes with a true address."""
    codes = _CODES.get(name or "", {}) | _SENDERS
    code = next((code for code, wording in codes.items() if re.search(f"{code}|{wording}", detail, re.I)), None)
    has_address = name in ("SIGSEGV", "SIGBUS") and code not in _SENDERS
    return Signal(name=name, code=code, address=address(at) if has_address else None, access=access)
