"""Finds the report that AddressSanitizer is ending a process with, in that process's memory.

The sanitizer copies its report into pages of their own just before it exits or aborts, and the frame that does so still
points to them. That needs no symbols, and holds wherever the report was printed.
"""

from segdbg.model.patterns import lazy_pattern
from segdbg.model.stop import Context
from segdbg.native.memory import SMALLEST_PAGE, Memory, read_c_string, read_words

_STACK_WORDS = 512
_LONGEST_REPORT = 1 << 16
_COLOUR = lazy_pattern(r"\x1b\[[\d;]*m")
# A signal that the sanitizer only tells of is reported as that signal.
_OWN_ERROR = lazy_pattern(r"==\d+==ERROR: AddressSanitizer:? (?!\w+ on unknown address|stack-overflow)")


def report_under_way(memory: Memory, context: Context, own_pid: int) -> str | None:
    """`context` is of the thread that is ending the process, which knows itself as `own_pid`."""
    words = (*read_words(memory, context.sp, _STACK_WORDS), *context.registers.values())
    for page in dict.fromkeys(word for word in words if word and word % SMALLEST_PAGE == 0):
        text = _COLOUR.sub("", read_c_string(memory, page, _LONGEST_REPORT))
        # A process may hold its child's report too, and errors that it has recovered from come first.
        start = text.rfind(f"=={own_pid}==ERROR: ")
        if start >= 0 and _OWN_ERROR.match(text, start):
            return text[start:]
    return None
