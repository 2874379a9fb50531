"""What the wait loop itself can tell of a crash, should its capture fail."""

from segdbg.capture.first_fault import original_fault
from segdbg.launch.reporting.notice import Notice
from segdbg.linux.signals import signal_name
from segdbg.model.stop import Reason, Stop
from segdbg.native.arch import cpus


def bare_notice(stop: Stop) -> Notice | None:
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
