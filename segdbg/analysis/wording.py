"""Phrases that several findings share. In advice, a command stands between backticks."""

import shlex

from segdbg.analysis import faults
from segdbg.analysis.culprit import culprit_frame
from segdbg.frames.libraries import base_name
from segdbg.frames.plumbing import is_interpreter
from segdbg.model.facts import Facts, Frame, Mapping, Thread
from segdbg.native.symbols.shorten import bare_name, inner_scopes

STOP_THE_THREAD = "Stop that thread, and wait for it, before the program ends."
_LONGEST_COMMAND = 200
_LONGEST_NAME = 48


def size(count: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{count / scale:.1f}".removesuffix(".0") + f" {unit}"
    return "1 byte" if count == 1 else f"{count} bytes"


def code_name(frame: Frame) -> str:
    if frame.function:
        return inner_scopes(bare_name(frame.function), _LONGEST_NAME)
    if frame.module:
        return base_name(frame.module) + (f"+{frame.offset}" if frame.offset else "")
    return "unnamed code"


def mapping_name(mapping: Mapping) -> str:
    if mapping.path is None:
        return "anonymous memory"
    if mapping.path in ("[heap]", "[stack]"):
        return f"the {mapping.path.strip('[]')}"
    name = base_name(mapping.path)
    return "a temporary file" if name.startswith("#") and mapping.path.endswith(" (deleted)") else name


def thread_name(thread: Thread) -> str:
    return f"thread {thread.tid}" if thread.tid is not None else "another thread"


def access_name(facts: Facts) -> str:
    access = facts.signal.access if facts.signal else None
    return {"read": "a read of", "write": "a write to"}.get(access or "", "an access to")


def instruction_evidence(facts: Facts) -> list[str]:
    text = faults.instruction(facts).text
    return [f"the instruction was {text}"] if text else []


def can_be_in_a_command(text: str) -> bool:
    return text.isprintable() and "`" not in text


def job_command(facts: Facts) -> str:
    """The job's command where it is known and short enough to repeat, and a stand-in where it is not."""
    process = facts.process
    argv = process.job_argv or ([] if process.is_child else process.argv)
    command = shlex.join(argv)
    if len(command) > _LONGEST_COMMAND or not can_be_in_a_command(command):
        return "THE SAME COMMAND"
    return command or "python YOUR_SCRIPT.py"


def report_it(facts: Facts) -> str:
    """What to do about a plain bug in the code that was running."""
    if faults.is_straight_from_ctypes(facts):
        return (
            "ctypes and cffi pass values to C unchecked. Check this call's argtypes and restype, that no pointer is "
            "None, and that whatever a pointer came from is still alive."
        )
    frame = culprit_frame(facts)
    module = facts.module_at(frame.module) if frame else None
    if frame and is_interpreter(frame, facts):
        return "Try a newer Python. If extension modules are loaded, one of them may have done the damage earlier."
    if module is None or module.package is None:
        return "If the input is valid, this is a bug in the native code: report it to its authors."
    where = f"at {module.tracker}" if module.tracker else "to its authors."
    return f"Try another version of {module.package}. If it persists with valid input, report it {where}"


def find_the_bad_write(facts: Facts) -> str:
    if facts.guard:  # a gap says what to run next
        return report_it(facts)
    return f"The guard stops at the first misuse of memory: `segdbg run --guard -- {job_command(facts)}`"
