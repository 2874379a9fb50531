"""The Linux kernel's line for a fault that no handler took, or for an out-of-memory kill."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Death, Entry, Format, Heading, Line, Shape, thread_ids
from segdbg.logs.values import FATAL_SIGNALS, NUMBER, address, lost, native
from segdbg.model.facts import Process, Signal

_DIGITS = r"[0-9a-f]{1,16}"
_TRAPS = {
    "general protection fault": Signal(name="SIGSEGV", code="SI_KERNEL"),
    "general protection": Signal(name="SIGSEGV", code="SI_KERNEL"),
    "trap stack segment": Signal(name="SIGBUS", code="SI_KERNEL"),
    "trap invalid opcode": Signal(name="SIGILL"),
    "trap divide error": Signal(name="SIGFPE", code="FPE_INTDIV"),
    "trap int3": Signal(name="SIGTRAP"),
}
_FAULT = re.compile(
    rf"(?P<name>[^\s\[\]]{{1,16}})\[(?P<tid>{NUMBER})\]:? "
    rf"(?:segfault at ?(?P<at>{_DIGITS})|(?P<trap>{'|'.join(_TRAPS)}))"
    rf" ?r?ip[: ]?(?P<ip>{_DIGITS}|\(null\)) ?r?sp[: ]?{_DIGITS} ?error[: ]?(?P<error>{_DIGITS})"
    rf"(?: ?in ?(?P<module>[^\[]{{1,300}})\[(?:(?P<offset>{_DIGITS}),)?{_DIGITS}\+{_DIGITS}\])?"
)
_WHOLE = re.compile(r".* error[: ][0-9a-f]+(?: in .*\](?: likely on CPU.*)?)?$")
_FATAL_SIGNAL = re.compile(rf"potentially unexpected fatal signal ({NUMBER})")
_OUT_OF_MEMORY = re.compile(rf"[Oo]ut of memory: Killed process ({NUMBER}) ")
_PRESENT, _WRITE, _FETCH = 0x1, 0x2, 0x10


def parse(lines: Sequence[Line]) -> Clues:
    for line in lines:
        text = line.flat
        if "error" in text and (found := _FAULT.search(text)):
            # The kernel prints the thread's id and name, which are the process's only for its main thread.
            thread = thread_ids(found["tid"])
            yield line, Death(form="dmesg", signal=_signal(found), thread=thread, afterwards=True)
            yield line, Heading(thread=thread, name=found["name"], crashed=True, sketch=True)
            # Older kernels give only where the mapping starts, which is not where the library does.
            pc = found["ip"].replace("(null)", "0")
            yield line, Entry(native(module=found["module"], offset=found["offset"], pc=pc))
            yield line, Entry(lost("the kernel logs only the faulting instruction"))
        elif found := _FATAL_SIGNAL.search(text):
            yield (
                line,
                Death(form="dmesg signal", signal=Signal(name=FATAL_SIGNALS.get(int(found[1]))), afterwards=True),
            )
        elif found := _OUT_OF_MEMORY.search(text):
            process = Process(pid=int(found[1]), oom_killed=True)
            yield line, Death(form="dmesg kill", signal=Signal(name="SIGKILL"), process=process, afterwards=True)


def _signal(found: re.Match[str]) -> Signal:
    if found["trap"]:
        return _TRAPS[found["trap"]]
    error = int(found["error"], 16)
    access = "execute" if error & _FETCH else "write" if error & _WRITE else "read"
    # An absent page may be unmapped or only not yet read in, so that tells no code.
    forbidden = error & _PRESENT and int(found["at"], 16) < 2**47
    return Signal(
        name="SIGSEGV", code="SEGV_ACCERR" if forbidden else None, address=address(found["at"]), access=access
    )


FORMAT = Format(
    "dmesg",
    parse,
    (Shape(r"traps: \S|[^\s\[\]][^\[\]]{0,15}\[\d+\]: segfault", _WHOLE), Shape(r"Code: [0-9a-fU]")),
    from_outside=True,
)
