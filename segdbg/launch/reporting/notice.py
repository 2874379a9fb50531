"""What a finished capture has to tell the user."""

from typing import NamedTuple

from segdbg.capture.first_fault import original_fault
from segdbg.linux.signals import signal_name
from segdbg.model.printable import printable
from segdbg.model.stop import Reason, Stop
from segdbg.native.arch import cpus


class Notice(NamedTuple):
    text: str
    """The report, or nothing if it has been shown already."""
    headline: str
    place: str
    """Equal for crashes that are alike."""
    where: str
    """Lines that say where it was saved, or why it was not."""
    folder: str | None
    signal: int | None
    """None unless a process died. A sanitizer's exit counts as SIGABRT."""
    is_python: bool = True
    only_counted: bool = False
    is_told_elsewhere: bool = False
    """Another rank has printed the report, so `text` is a line at most."""
    signature: str = ""
    rank: int | None = None

    @property
    def in_brief(self) -> str:
        return printable(self.headline) + (f"\n  segdbg show {printable(self.folder)}" if self.folder else "")


def bare_notice(stop: Stop) -> Notice | None:
    """What to print if the capture fails: all that the wait loop itself knows of the crash."""
    fault = original_fault(stop, lambda _: None)
    if fault is None:
        return None
    address = "" if fault.address is None else f" at address {fault.address:#x}"
    what = "AddressSanitizer found an error" if stop.reason is Reason.SANITIZER_EXITED else signal_name(fault.number)
    headline = f"{what}{address} in process {stop.pid}, thread {fault.tid}"
    registers = " ".join(
        f"{name}={fault.context.registers[name]:#x}"
        for name in cpus.of_registers(fault.context.registers).general_registers
    )
    where = "No more is known: the capture failed, perhaps for want of memory or processes.\n"
    return Notice(f"{headline}\nRegisters: {registers}\n", headline, hex(fault.context.pc), where, None, fault.number)
