"""Phrases that several findings share. In advice, a command stands between backticks."""

import re
import shlex

from segdbg.analysis import faults
from segdbg.analysis.culprit import culprit_frame
from segdbg.frames.commands import is_worker
from segdbg.frames.libraries import base_name, library_name
from segdbg.frames.origins import package_path
from segdbg.frames.plumbing import is_interpreter, is_runtime
from segdbg.frames.stacks import crashed_call, own_frames
from segdbg.model.environment import normalised
from segdbg.model.facts import Facts, Frame, Mapping, Thread
from segdbg.model.report import INSTRUCTION_WAS
from segdbg.native.symbols.shorten import bare_name, inner_scopes

STOP_THE_THREAD = "Stop that thread, and wait for it, before the program ends."
USE_SPAWN = (
    'Start workers afresh: multiprocessing.set_start_method("spawn"), or for a DataLoader '
    'multiprocessing_context="spawn".'
)
HAVE_AN_ABI = {"python", "numpy", "greenlet", "torch", "pyarrow", "tensorflow", "jaxlib"}
"""Extensions compile these packages' structures in, so a wrong version need not be on the stack to do harm."""
# Settings that keep a package out of the native code that crashed: its library, its functions, and the setting.
_WAYS_AROUND = (
    ("libarrow", "_?mi_|je_", "ARROW_DEFAULT_MEMORY_POOL=system"),
    ("_message", "(?:Py)?[uU]pb_|google::protobuf::", "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python"),
)
# Switches under which Python and its libraries run code that is seldom run.
_UNUSUAL_MODES = ("PYTHONASYNCIODEBUG", "PYTHONTRACEMALLOC", "PYTHONPERFSUPPORT", "PYTHON_JIT")
_LONGEST_COMMAND = 300
_LONGEST_NAME = 48
_NEAREST_CALLERS = 3


def size(count: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{count / scale:.1f}".removesuffix(".0") + f" {unit}"
    return "1 byte" if count == 1 else f"{count} bytes"


def code_name(frame: Frame) -> str:
    if frame.function:
        return inner_scopes(bare_name(frame.function).replace("(anonymous namespace)::", ""), _LONGEST_NAME)
    if frame.module:
        return base_name(frame.module) + (f"+{frame.offset}" if frame.offset else "")
    return "unnamed code"


def import_name(path: str) -> str:
    """The top-level package that an installed file belongs to, else the file's own name."""
    top = (package_path(path) or base_name(path)).removeprefix("lib-dynload/").partition("/")[0]
    return top if top == base_name(path) and top.startswith("lib") else top.partition(".")[0]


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
    return [INSTRUCTION_WAS + text] if text else []


def can_be_in_a_command(text: str) -> bool:
    return text.isprintable() and "`" not in text


def job_command(facts: Facts) -> str:
    """The job's command where it is known and short enough to repeat, and a stand-in where it is not."""
    process = facts.process
    argv = process.job_argv or ([] if process.is_child else process.argv)
    command = shlex.join(argv)
    if is_worker(argv) or len(command) > _LONGEST_COMMAND or not can_be_in_a_command(command):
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
    if frame and is_runtime(frame):
        name = library_name(frame.module)
        return f"{name} only used what it was given. Check this call's arguments, and the native code that it runs."
    if module and module.editable:
        return (
            f"{way_around(facts)}If the input is valid, this is a bug in your checkout of {module.package}. "
            "If its native code or what that is built on has changed since the last build, rebuild it first."
        )
    if module is None or module.package is None:
        return "If the input is valid, this is a bug in the native code: report it to its authors."
    where = f"at {module.tracker}" if module.tracker else "to its authors."
    callers = (facts.module_at(each.module) for each in own_frames(crashed_call(facts), facts)[:_NEAREST_CALLERS])
    caller = next(
        (each for each in callers if each and each.installer == "pip" and each.package != module.package), None
    )
    bases = [name for name in module.requires or () if normalised(name) in HAVE_AN_ABI]
    packages = module.package
    if caller and caller.editable:
        check = f"Check what your checkout of {caller.package} passes to it."
        return f"{way_around(facts)}{check} If that is valid, try another version of {packages}, or report it {where}"
    if caller:
        packages += f", or of {caller.package}, which called it"
    elif bases:
        packages += f", or of {' or '.join(bases)}, which it depends on"
    return f"{way_around(facts)}Try another version of {packages}. If it persists with valid input, report it {where}"


def way_around(facts: Facts) -> str:
    """A sentence to put before other advice, or nothing."""
    frame, variables = culprit_frame(facts), facts.environment.variables
    for library, functions, setting in _WAYS_AROUND:
        is_there = frame and library_name(frame.module) == library and re.match(functions, frame.function or "")
        if is_there and setting.partition("=")[0] not in variables:
            return f"This avoids the code that crashed: `{setting} {job_command(facts)}`\n"
    mode = next((name for name in _UNUSUAL_MODES if variables.get(name, "0") not in ("", "0")), None)
    return f"{mode} is set, which runs code that is seldom run: try once without it.\n" if mode else ""


def find_the_bad_write(facts: Facts) -> str:
    if facts.guard:  # a gap says what to run next
        return report_it(facts)
    if facts.environment.libc == "musl":
        return "The guard stops at the first misuse of memory, but needs glibc: run the job there with --guard."
    return f"The guard stops at the first misuse of memory: `segdbg run --guard -- {job_command(facts)}`"
