"""Tells an exit from inside AddressSanitizer's error report, which has no signal, from every other exit."""

from contextlib import closing

from segdbg.capture.sanitizer_text import report_under_way
from segdbg.linux import proc, ptrace
from segdbg.linux.process_memory import ProcessMemory
from segdbg.native.arch import cpus


def is_sanitizer_exit(tid: int) -> bool:
    """For a thread that is stopped at its exit. Every thread of every job comes here, so the cheap tests are first."""
    cpu = cpus.of_kernel()
    if (
        not ptrace.is_zero_at(tid, cpu.sanitizer_shadow)
        or cpu.call_name(ptrace.likely_call_number(tid)) != "exit_group"
    ):
        return False
    with closing(ProcessMemory(tid)) as memory:
        context = ptrace.context(tid)
        if not report_under_way(memory, context, proc.own_id(proc.status(tid), "tgid")):
            return False
    from segdbg.frames.libraries import C_RUNTIME, belongs_to

    # The sanitizer makes the system call itself. An exit through libc has only left-overs of an error on its stack.
    return not any(
        each.start <= context.pc < each.end and belongs_to(each.path, C_RUNTIME) for each in proc.regions(tid)
    )
