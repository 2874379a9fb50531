"""Rules for what a process prints about itself: from a signal handler, or with an exception."""

import re

from segdbg.logs.clues import Aside, Death, Entry, Heading, Shape, Trait
from segdbg.logs.frames_and_signals import ADDRESS, DESCRIPTION, HEX, NUMBER, PC, PID, lost
from segdbg.logs.line_rules import NATIVE, PYTHON, Format, Groups, Rule
from segdbg.model.facts import Signal

_CRASHED = Heading(crashed=True)

# Python's faulthandler and fatal errors, with the C stack that 3.14 adds.
FAULTHANDLER = Format(
    [
        Rule(
            rf"Fatal Python error: ?(?P<signal>{DESCRIPTION})",
            [Death("faulthandler", Trait.FOLLOWS_DEBUGGER)],
            anywhere=True,
            cue="Fatal Python error",
        ),
        Rule(r"Timeout \(\d+:\d\d:\d\d[.\d]*\)!", [Death("timeout", signal=Signal(name="timeout"))], anywhere=True),
        Rule(
            rf"(?:(?P<crashed>Current t)|T)hread (?P<handle>{HEX})(?: \[(?P<thread_name>.{{0,100}})\])?"
            r"(?: \(most recent|:$)",
            [Heading()],
            start=r"(?:Current t|T)hread 0x|Current thread's C|Stack \(most",
            whole=r".*:$",
            cue="most recent call first",
        ),
        Rule(r"(?:Stack|Current thread's C stack trace) \(most recent call first", [_CRASHED]),
        Rule(
            rf'File "?(?P<file>.*?)"?, ?line ?(?P<line>{NUMBER}|\?\?\?) ?in(?: ?(?P<function>\S+))?',
            [PYTHON],
            start=r'File(?: "|$)',
            whole=r'File ".*", line [\d?]+,? in \S',
        ),
        Rule(
            r'Binary file "(?P<module>.*)"'
            rf"(?:, ?at ?(?:\+(?P<offset>{HEX})|(?P<function>[^\s+]*)(?:\+(?P<into>{HEX}))?))? ?\[{PC}\]",
            [NATIVE],
            start=r'Binary file(?: "|$)',
        ),
        Rule(
            r"(?:\.\.\.|<truncated rest of calls>|<invalid frame>|<freed frame>)$",
            [Entry(lost("the log leaves out frames here"))],
            after=r'File .*, ?line ?[\d?]+ ?in|Binary file ".*\[0x',
        ),
        Rule(r"Garbage-collecting$", [Aside(collecting=True)], after=r"Current thread|Stack \("),
        Rule(r"Python runtime state: finalizing", [Aside(finalizing=True)]),
    ],
    shapes=[Shape(r"Fatal Python error:|Windows fatal exception:|Python runtime state:|Extension modules:")],
    python_threads_only=True,
)


def _glog_signal(found: re.Match[str]) -> Groups:
    """For a signal that the process sent itself, the low half of glog's "address" is the pid."""
    pid = int(found["pid"])
    could_be_a_null_offset = pid <= 64
    is_sender = found["address"] != "(nil)" and int(found["address"], 16) % 2**32 == pid and not could_be_a_null_offset
    return {"address": None if is_sender else found["address"], "tid": found["tid"] or found["lwp"]}


# glog and Abseil, whose failure handler Ray uses.
GLOG = Format(
    [
        Rule(
            rf"(?P<signal>SIG[A-Z]+) \(@{ADDRESS}\) received by PID {PID}"
            rf"(?: \(TID (?:(?P<handle>{HEX})|(?P<tid>{NUMBER}))(?: LWP (?P<lwp>{NUMBER}))?\))?",
            [Death("glog", Trait.STACK_FOLLOWS), _CRASHED],
            anywhere=True,
            adjust=_glog_signal,
        ),
        # Two threads that fault together each print a header.
        Rule(r"\W*SIG[A-Z]+ received at time=", after=r"\W*SIG[A-Z]+ received at time="),
        Rule(
            r"(?P<signal>SIG[A-Z]+) received at time=\d+",
            [Death("abseil", Trait.STACK_FOLLOWS), _CRASHED],
            anywhere=True,
            echoed=True,  # Ray prints all of it again through its logger
        ),
        Rule(r"Check failure stack trace:", [_CRASHED], anywhere=True),
        Rule(r"PC: ?@ ?(?:0x0+|\(nil\))(?: |$)"),  # glog does not know the faulting instruction
        Rule(
            rf"(?P<at_fault>PC: ?)?@ ?(?P<pc>{HEX}|\(nil\))(?: (?:\d+|\(unknown\))(?= ))?(?: (?P<function>.+?))?"
            rf"(?: (?:at )?(?P<file>[\w./+-]{{1,300}}):(?P<line>{NUMBER}))?$",
            [NATIVE],
            start=r"(?:PC: )?@ (?:0x|\.\.\. and)",
            whole=r"(?:PC: )?@ \S+ (?!\d+$)\S",
        ),
        Rule(
            r"@ \.\.\. and at least (?P<count>\d+) more frames",
            [Entry(lost("the log leaves out at least {count} frames"))],
        ),
    ],
    shapes=[Shape(r"\*\*\* (?:SIG[A-Z]+|Aborted at|Check failure)", r".*\*\*\*$")],
)

# The signal handlers of Open MPI and UCX. GLIBC reads their frames.
MPI = Format(
    [
        Rule(r"\W*Process received signal", [Death("open mpi", Trait.STACK_FOLLOWS)]),
        Rule(
            rf"Signal: (?P<signal>{DESCRIPTION}|Terminated)",
            [Death("open mpi signal", Trait.CODE_FOLLOWS)],
            keep=True,
        ),
        Rule(r"Signal code: (?P<detail>.*)", [Death()], keep=True),
        Rule(rf"Failing at address: {ADDRESS}", [Death()]),
        Rule(
            rf"Caught signal (?P<signal>{NUMBER}) \((?P<detail>[^:()]+: (?:.*?at address ?{ADDRESS})?.*)",
            [Death("ucx", Trait.STACK_FOLLOWS)],
            anywhere=True,
            start=r"Caught signal \d+ \(",
            whole=r".*(?<!nil)\)$",
        ),
    ],
    shapes=[Shape(r"\*\*\* (?:Process received signal|End of error message)|Signal(?: code)?: |Failing at address:")],
)

# `module(symbol+0x1f) [0x7f00]`, after any of the ways in which tools number it.
_GLIBC_FRAME = (
    r"(?=.*\[0x)(?:\[bt\] \(\d{1,4}\) |\[\s{0,2}\d{1,4}\]:? |\(\d{1,4}\):? |#?\d{1,4}[:.]? )?"
    rf"(?P<module>/[^(\[]*?|[^\s(\[]*) ?(?:\((?P<function>.*?)(?:\+ ?(?P<into>{HEX}|{NUMBER}))?\))? ?"
    r"\[(?P<pc>0x[0-9a-f]{5,16})\](?: (?P<appended>.+))?$"
)


def _without_a_symbol(found: re.Match[str]) -> Groups:
    """With no symbol, the offset is into the module. Ray may then append a name of its own."""
    name = re.fullmatch(r"[\w:~<>(), ]+\(\)|\w+", found["appended"] or "")
    return {} if found["function"] else {"function": name[0] if name else None, "into": None, "offset": found["into"]}


# glibc's `backtrace_symbols`, bare or as Open MPI, UCX, Ray, uWSGI and dmlc print it.
GLIBC = Format(
    [
        Rule(rf"=+ [Bb]acktrace:? (?:\(tid: ?(?P<tid>{NUMBER})\) )?=+|\W*backtrace of \d+", [_CRASHED]),
        Rule(
            _GLIBC_FRAME,
            [NATIVE],
            adjust=_without_a_symbol,
            start=r"(?:\[bt\] \(\d+\) |\[\s{0,2}\d+\] |\d{1,3} )?"
            r"(?:[\w./+-]{1,300}(?:\((?:\+0x|_Z|\)\s?\[|\w{1,200}\+0x)|\[0x[0-9a-f]{5})|^/[\w./+-]{40,300}(?:\(\w*)?$)"
            r"|\[\s{0,2}\d{1,3}\](?:\s*$| (?=[./]))",
        ),
        # Taichi and FreeCAD mix these with glibc's own lines.
        Rule(
            r"(?P<module>/\S+(?:\.so|/python)[.\d]*): (?P<function>[\w:~]+(?:[(<].*)?)$",
            [NATIVE],
            in_stack=True,
        ),
        Rule(rf"(?:#\d+ )?{PC} in (?P<function>.+) from (?P<module>\S+)\+(?P<into>{HEX})$", [NATIVE]),
        Rule(
            rf"\d{{1,4}} 0x[0-9a-f]{{16}} (?P<function>.+?)\(\) (?P<file>\S*):(?P<line>{NUMBER})$",
            [NATIVE],
            start=r"\d{1,4} 0x[0-9a-f]{16} ",
        ),
    ],
    shapes=[Shape(r"={4,10} [Bb]acktrace|={30}")],
)

_CAUGHT = rf"\[[\w-]+\]\[{PID}\]\[\d+\] Signal (?P<signal>{NUMBER}) caught ?:"
_LISTED = rf"\[PID={NUMBER}\]\[TID=\d+\]\[(?P<number>{NUMBER})/\d+\] ?"
_FIRST = r"(?=\S*?\[0/)"
_NEAREST_SYMBOL = rf"(?P<function>.+) \+(?P<into>{HEX})$"

# Omnitrace (ROCm Systems Profiler) and timemory. They list one stack in several ways, of which the one by library is
# the most exact. Their TID is a count of their own, not the kernel's id.
OMNITRACE = Format(
    [
        Rule(rf"{_CAUGHT} ?(?:\[{ADDRESS}\]|\[|$)", [Death()], anywhere=True),
        Rule(rf"{_CAUGHT}(?P<detail>[^\[]*)(?:\[{ADDRESS}\])?", [Death("omnitrace")], anywhere=True),
        Rule(
            rf"\[PID={PID}\]\[TID=\d+\] signal=(?P<signal>{NUMBER}) (?P<detail>[^:]*(?:: \d+ \(\w+)?)"
            rf"(?:.*memory reference: (?P<address>{HEX}))?",
            [Death("timemory")],
            anywhere=True,
        ),
        Rule(_FIRST + _LISTED + _NEAREST_SYMBOL, [Heading(crashed=True, sketch=True), NATIVE]),
        Rule(_LISTED + _NEAREST_SYMBOL, [NATIVE]),
        Rule(_FIRST + _LISTED + _GLIBC_FRAME, [_CRASHED, NATIVE], adjust=_without_a_symbol),
        Rule(_LISTED + _GLIBC_FRAME, [NATIVE], adjust=_without_a_symbol),
    ],
    shapes=[Shape(r"\[PID=\d+\]\[TID=\d+\]\[|### ERROR ###|\[(?:omnitrace|rocprof-sys)\]\[|Backtrace(?: \(\w+\))?:")],
    signs=["[PID=", "caught"],
)

# backward-cpp, which prints the signal after the stack.
BACKWARD = Format(
    [
        Rule(
            rf"Stack trace \(most recent call (?:(?P<outermost_first>last)|first)\)(?: in thread (?P<tid>{NUMBER}))?",
            [Death("backward", Trait.STACK_FOLLOWS), _CRASHED],
            anywhere=True,
        ),
        Rule(r'(?:#\d+ )?Object ".*?", ?at ?0xf{16},'),  # marks the end of the stack
        Rule(
            rf'(?:#{NUMBER} )?Object "(?P<module>.*?)", ?at ?{PC}, ?in(?P<function>.*)',
            [NATIVE],
            start=r'(?:#\d+ )?Object(?: "|$)',
            whole=r'.*", at \w+, in (?:\w+|.*\)(?: const)?)$',
        ),
        Rule(
            rf'(?:#{NUMBER} )?(?:\| )?Source "(?P<file>.*?)", line (?P<line>{NUMBER}), in (?P<function>.*?)'
            rf"(?: ?\[{PC}\])?$",
            [NATIVE],
            start=r'(?:#\d+ )?(?:\| )?Source "',
        ),
        Rule(
            rf"(?P<signal>{DESCRIPTION}) \((?P<detail>(?!core )[A-Z][^\[]{{5,60}})(?:\[(?:{ADDRESS}|.*)\])?\)",
            [Death("psiginfo")],
        ),
    ],
    shapes=[Shape(r"Stack trace \(most recent")],
    from_outside=True,  # it leaves its own frames out
)

_C10_FRAME, _C10_START = rf"frame #(?P<number>{NUMBER}): ", r"frame #\d+: (?!0x)"
_CAPTURED = rf"#(?P<number>{NUMBER}) (?!0x)(?P<function>.+) from "

# The stack that a PyTorch C++ exception carries, in its older and its newer form.
C10 = Format(
    [
        Rule(
            r"Exception raised from .* \(most recent call first\)",
            [_CRASHED],
            anywhere=True,
            start=r"Exception raised from",
        ),
        Rule(
            rf"{_C10_FRAME}(?:<unknown[^>]*> ?\+ ?(?P<offset>{HEX})|(?P<function>.+?) ?\+ ?(?P<into>{HEX}))"
            rf" ?\({PC} ?in ?(?P<module>.+)\)",
            [NATIVE],
            start=_C10_START,
        ),
        Rule(rf"{_C10_FRAME}(?P<module>[^\s()]+)\(\) \[{PC}\]", [NATIVE], start=_C10_START),
        Rule(rf"{_CAPTURED}(?P<module>[^()]{{0,500}}(?:\.so|/python)[.\d]*):(?P<offset>{NUMBER})$", [NATIVE]),
        Rule(rf"{_CAPTURED}(?P<file>[^()]{{1,500}}):(?P<line>{NUMBER})$", [NATIVE], start=r"#\d+ (?!0x)[\w?(]"),
        Rule(r"<omitting python frames>$", [Entry(lost("PyTorch leaves out the interpreter's frames"))]),
    ],
    shapes=[Shape(r"<omitting python frames>|C\+\+ CapturedTraceback:")],
    survivable=True,
    signs=["Exception raised", "#"],
)
