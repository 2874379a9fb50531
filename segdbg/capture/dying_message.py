"""The dying words: from the process's own memory where it has them, else from its output."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from segdbg.capture.environment.ranks import job_and_rank
from segdbg.capture.own_last_line import is_own_line
from segdbg.capture.target import Target
from segdbg.errors import UnreadableMemory
from segdbg.frames import dying_words, functions
from segdbg.frames.libraries import is_c_library, is_python_library
from segdbg.frames.stacks import passes_through
from segdbg.model.facts import Frame
from segdbg.model.stop import DELIBERATE_SIGNALS, Fault, Tail
from segdbg.native.arch.cpu import Cpu
from segdbg.native.memory import WORD, Memory, read_available, read_c_string, read_word, read_words
from segdbg.native.symbols.demangle import readable_name

# These print the caller's text as it is, so that only the stack shows it to be the dying words.
_PRINTS_BARE_TEXT = ("QMessageLogger::fatal", "qAbort", "qt_message_fatal")
_FAULTHANDLER_BANNER = "Fatal Python error: Aborted"
_LINES_JUST_BEFORE = 5
_TERMINATE = ("std::terminate", "__cxa_call_terminate", "__cxa_throw", "__cxa_rethrow", "__verbose_terminate_handler")

# libstdc++'s __cxa_exception, by the Itanium C++ ABI: the thrown object follows it.
_HANDLER_COUNT, _CLASS, _OBJECT = 40, 80, 112
_PRIMARY, _DEPENDENT = b"\0++CCUNG", b"\1++CCUNG"
_ABORT_TEXT = 4  # glibc's abort_msg_s has its size first
_FRAMES_OF_DYING = 12
_TLS_WORDS_SEARCHED = 512
_MOST_TLS_BLOCKS = 2000


def dying_message(fault: Fault, frames: list[Frame], tail: Tail, target: Target) -> str | None:
    if fault.number not in DELIBERATE_SIGNALS or (fault.was_sent and not target.tid_known_as(fault.sender)):
        return None
    if aborted_with := _abort_message(target):
        return aborted_with
    names = " ".join(frame.function or "" for frame in frames[:_FRAMES_OF_DYING])
    printed = _printed_words(tail, frames, target)
    if printed is None and _has_words_among_others(tail, frames):
        printed = _printed_words(tail._replace(recent=[*tail.shared, *tail.recent]), frames, target)
    if any(name in names for name in _TERMINATE) and (thrown := _uncaught_exception(fault, target)):
        # Memory is surer, since other processes share the output. But only the output has a what() that is computed.
        return printed if printed and thrown.partition("\n")[0] in printed and "\n" not in thrown else thrown
    if any(name in names for name in _PRINTS_BARE_TEXT):
        return _last_line(tail)
    if printed is None and (line := _last_line(tail)) and is_own_line(line, frames, target):
        return line
    if printed and dying_words.kind_of(printed) is dying_words.Kind.HEAP_CORRUPTION:
        # glibc would have kept its own complaint in memory, and any other allocator would be on the stack.
        allocators = (functions.ALLOCATION, functions.HEAP_COMPLAINTS, functions.PYTHON_FATALITIES)
        was_unwound = sum(frame.kind == "native" for frame in frames) > 1
        if target.libc_symbol("__abort_msg") and was_unwound and not passes_through(frames, *allocators):
            return None
    return printed


def copy_words(fault: Fault, target: Target) -> None:
    """Read what `dying_message` may need of the process's memory, so that it is still there after the process."""
    if fault.number in DELIBERATE_SIGNALS:
        _abort_message(target)
        _uncaught_exception(fault, target)


def _last_line(tail: Tail) -> str | None:
    lines = (dying_words.as_shown(line).strip() for line in reversed(_before_faulthandler(tail.recent)))
    return next(filter(None, lines), None)


def _has_words_among_others(tail: Tail, frames: list[Frame]) -> bool:
    """Whether the lines that it shares with other dying processes hold words of its own too."""
    if passes_through(frames, functions.CHECK_FAILURES, functions.TERMINATIONS, functions.PYTHON_FATALITIES):
        return True
    found = (dying_words.words_at(tail.shared, index) for index in range(len(tail.shared)))
    return sum(1 for words in found if words and not words.follow_up) > tail.rivals


def _printed_words(tail: Tail, frames: list[Frame], target: Target) -> str | None:
    # A library may print a long trace after its words. But if Python code called abort, or the output is not surely
    # this process's (a launcher does pass its ranks' on), only its very end can be the dying words.
    is_passed_on = not tail.is_indirect or job_and_rank(target.environ)[1] is not None
    output, pid = _before_faulthandler(tail.recent), target.own_ids.get(target.stop.pid)
    printed = dying_words.find(tail.recent, pid=pid)
    is_pythons_own = printed is not None and dying_words.kind_of(printed) is dying_words.Kind.FATAL_PYTHON_ERROR
    if not is_passed_on or (_python_asked_for_it(frames, target) and not is_pythons_own):
        printed = dying_words.find(output[-_LINES_JUST_BEFORE:], pid=pid)
    return printed


def _python_asked_for_it(frames: list[Frame], target: Target) -> bool:
    """As os.abort() does: inside the Python line are only libc and the interpreter."""
    inner = list(takewhile(lambda frame: frame.kind != "python", frames))
    usual = {i.path for i in target.libraries.images if is_c_library(i.path) or is_python_library(i.path)}
    return len(inner) < len(frames) and all(frame.module in usual for frame in inner)


def _abort_message(target: Target) -> str | None:
    """glibc keeps the text of a failed assert or heap check."""
    slot = target.libc_symbol("__abort_msg")
    with suppress(UnreadableMemory):
        if slot and (record := read_word(target.memory, slot)):
            return read_c_string(target.memory, record + _ABORT_TEXT).strip() or None
    return None


def _before_faulthandler(output: list[str]) -> list[str]:
    banners = [position for position, line in enumerate(output) if _FAULTHANDLER_BANNER in line]
    if not banners:
        return output
    unfinished = output[banners[-1]].partition(_FAULTHANDLER_BANNER)[0]
    return output[: banners[-1]] + ([unfinished] if unfinished else [])


def _uncaught_exception(fault: Fault, target: Target) -> str | None:
    """The exception that the thread is handling, worded as libstdc++ prints it."""
    memory = target.memory
    for header in _thread_local_pointers(target.cpu.tls_vector_slot(fault.context) or 0, target):
        with suppress(UnreadableMemory):
            kind = memory.read(header + _CLASS, WORD)
            if kind in (_PRIMARY, _DEPENDENT) and any(memory.read(header + _HANDLER_COUNT, 4)):
                thrown = header + _OBJECT if kind == _PRIMARY else read_word(memory, header)
                return _describe_exception(thrown, memory, target.cpu)
    return None


def _thread_local_pointers(slot: int, target: Target) -> Iterator[int]:
    """The runtime keeps the exception that is being handled in thread-local storage, reached through libc's DTV."""
    memory = target.memory
    # Each entry starts with a block, from the second on. musl has their number in the first, and glibc before it.
    entry_words, count_offset = (1, 0) if target.has_musl else (2, -2 * WORD)
    with suppress(UnreadableMemory):
        vector = read_word(memory, slot)
        blocks = min(read_word(memory, vector + count_offset), _MOST_TLS_BLOCKS)
        for block in read_words(memory, vector + entry_words * WORD, entry_words * blocks)[::entry_words]:
            # An exception comes from malloc, which aligns it to 16 bytes.
            yield from (word for word in read_words(memory, block, _TLS_WORDS_SEARCHED) if word and word % 16 == 0)


def _describe_exception(thrown: int, memory: Memory, cpu: Cpu) -> str:
    # The header starts with the type_info, whose name follows its vtable pointer.
    mangled = read_c_string(memory, read_word(memory, read_word(memory, thrown - _OBJECT) + WORD)).lstrip("*")
    name = readable_name(f"_ZTS{mangled}").removeprefix("typeinfo name for ").removeprefix("_ZTS")
    words = f"terminate called after throwing an instance of '{name}'"
    with suppress(UnreadableMemory):
        # No code may run in the target, so what() is known only where it returns a stored pointer.
        # It is the third virtual method, after the two destructors.
        what = read_word(memory, read_word(memory, thrown) + 2 * WORD)
        if cpu.returns_first_member(read_available(memory, what, 16)):
            words += f"\n  what():  {read_c_string(memory, read_word(memory, thrown + WORD))}"
    return words
