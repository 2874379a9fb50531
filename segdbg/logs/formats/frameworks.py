"""Rules for the crash handlers of particular frameworks and language runtimes."""

import re

from segdbg.logs.clues import Death, Entry, Heading, Shape, Trait
from segdbg.logs.frames_and_signals import ADDRESS, DESCRIPTION, HEX, NUMBER, PC, lost
from segdbg.logs.line_rules import NATIVE, Format, Rule
from segdbg.model.facts import Signal

_CRASHED = Heading(crashed=True)
_SOURCE = rf"(?P<file>\S+):(?P<line>{NUMBER})"
_RUST_NOISE = re.compile(r"::h[0-9a-f]{16}$|\[[0-9a-f]{8,16}\]|^__rustc(?:\[\w+\])?::")

# PaddlePaddle. Its signal is in glog's form, after the stack.
PADDLE = Format(
    [
        Rule(
            r"C\+\+ Traceback \(most recent call last\)",
            [Heading(crashed=True, outermost_first=True)],
            start=r"C\+\+ Traceback",
        ),
        Rule(r"\d{1,3} paddle::\w+::(?:SignalHandle|GetCurrentTraceBackString)"),
        Rule(r"\d{1,3} (?P<function>(?=.*(?:::|\()|\w+$)[A-Za-z_(].*)", [NATIVE], in_stack=True),
    ],
    shapes=[Shape(r"^\d{1,3} \w+::|Error Message Summary:|FatalError: |\[(?:Time|Signal)Info: ")],
    from_outside=True,
    needs_a_death=True,
    signs=["C++ Traceback"],
)

# TVM's FFI, which vLLM loads. Its native frames look like those of a Python traceback.
TVM_FFI = Format(
    [
        Rule(
            r"! (?:TVM FFI encountered a )?Segfault (?:encountered )?!+",
            [Death("tvm", Trait.STACK_FOLLOWS, Signal(name="SIGSEGV")), _CRASHED],
            anywhere=True,
            start=r"!!!!+ \w",
            cue="! Segfault encountered",
        ),
        # Either ends the stack.
        Rule(r'File "<unknown>", line 0, in 0xf{16}|Traceback \(most', [Heading(unrelated=True)], in_stack=True),
        Rule(
            rf'File "(?P<file><unknown>|[^"<]*(?<!\.py))"(?:, line (?P<line>{NUMBER}))?, in (?:{PC}$|(?P<function>.+))',
            [NATIVE],
            in_stack=True,
        ),
    ],
    signs=["Segfault"],
)

# ROOT and cppyy. Where they find gdb, it prints the stack.
ROOT = Format(
    [
        Rule(
            rf"\*\*\* Break \*\*\* (?P<signal>{DESCRIPTION})",
            [Death("root", Trait.STACK_FOLLOWS), _CRASHED],
            anywhere=True,
            echoed=True,
            cue="*** Break ***",
        ),
        Rule(
            rf"{PC} in (?P<function>.+?)(?: \+ (?P<into>{HEX}))?(?: at {_SOURCE}(?: \(discriminator \d+\))?)?"
            r"(?: from (?P<module>\S+))?$",
            [NATIVE],
            in_stack=True,
        ),
        Rule(
            rf"\[(?P<module>/[^\]]+|<unknown binary>)\] ?(?P<function>.*?) ?(?:\(no debug info\)|(?<= ){_SOURCE})$",
            [NATIVE],
            in_stack=True,
        ),
    ],
    shapes=[Shape(r"Generating stack trace")],
    signs=["Break"],
)

_PETSC = r"(?:\[\d+\]PETSC ERROR: )?"

# The calls that a debug build of PETSc was in. Its signal is among the notices.
PETSC = Format(
    [
        Rule(rf"{_PETSC}-+ Stack Frames -+", [Heading(crashed=True, sketch=True)]),
        Rule(rf"{_PETSC}#\d+ (?P<function>\w+)\(\) at {_SOURCE}$", [NATIVE], in_stack=True),
        Rule(rf"{_PETSC}\[\d+\] (?P<function>\w+) line \d+ (?P<file>\S+)$", [NATIVE], in_stack=True),
    ],
    from_outside=True,
    needs_a_death=True,
    signs=["Stack Frames"],
)

_JVM_FRAME = (
    rf"(?:# )?(?:[CV] (?:\[(?P<module>[^\]]+)\+(?P<offset>{HEX})\](?: (?P<function>.+)\+(?P<into>{HEX}))?|{PC})"
    r"|(?:[jv]|J(?: \d+%?)?(?: [cC]\d| jvmci)?) (?P<method>[\w.$:<>~/]+))"
)
_PROBLEMATIC = r"(?:# )?Problematic frame:"

# The JVM's fatal error, on stderr or in hs_err_pid.log. Its signal is among the notices.
JVM = Format(
    [
        Rule(
            _JVM_FRAME,
            [Heading(crashed=True, sketch=True), NATIVE, Entry(lost("the JVM has the rest in hs_err_pid*.log"))],
            after=_PROBLEMATIC,
            adjust=lambda found: {"function": found["function"] or found["method"]},
        ),
        Rule(r"Native frames: \(", [_CRASHED], start=r"(?:Native|Java) frames: ", whole=""),
        Rule(r"Java frames: \(", [Heading(unrelated=True)]),
        Rule(
            _JVM_FRAME,
            [NATIVE],
            in_stack=True,
            adjust=lambda found: {"function": found["function"] or found["method"]},
            start=r"(?:# )?[CV] \[\S+\+0x",
        ),
        Rule(rf"siginfo: ?si_signo[:=].*?(?P<signal>SIG[A-Z]+)(?P<detail>.*)si_addr[:=] ?{ADDRESS}", [Death()]),
    ],
    shapes=[Shape(r"# (?:Problematic frame|JRE version|Java VM|A fatal error has)")],
    from_outside=True,
    signs=["Problematic frame", "Native frames", "siginfo"],
)

# Intel Fortran's table, in which names are cut short. Its signal is among the notices.
INTEL_FORTRAN = Format(
    [
        Rule(r"Image PC Routine Line Source", [_CRASHED]),
        Rule(
            rf"(?P<module>\S+) (?P<pc>[0-9A-F]{{8,16}}) (?P<function>\S+) "
            rf"(?:(?P<line>{NUMBER})|Unknown) (?P<file>\S+)$",
            [NATIVE],
            in_stack=True,
        ),
    ],
    needs_a_death=True,
    signs=["Routine"],
)

# LLVM's handler with its symbolizer, as in Triton and MLIR. Without that, it prints as glibc or macOS does.
LLVM = Format(
    [
        Rule(
            rf"#(?P<number>{NUMBER}) (?P<pc>0x[0-9a-f]{{16}})(?! in )(?: (?P<function>.+?))?"
            rf" (?:\((?P<module>[^()]+?)(?<! )\+(?P<offset>{HEX})\)|{_SOURCE}:\d+)$",
            [NATIVE],
        ),
    ],
    signs=["#"],
)

# The backtrace of a Rust panic, short or full.
RUST = Format(
    [
        Rule(r"(?i:stack backtrace:)$", [_CRASHED]),
        Rule(
            rf"(?P<number>{NUMBER}): (?:{PC} - )?(?P<function>.+?)(?: at (?P<file>\S+?):(?P<line>{NUMBER})(?::\d+)?)?$",
            [NATIVE],
            in_stack=True,
            adjust=lambda found: {"function": _RUST_NOISE.sub("", found["function"])},
        ),
    ],
    shapes=[
        Shape(r"stack backtrace:|note: (?:run with|Some details)"),
        Shape(r"^\d{1,3}: (?:0x[0-9a-f]+ - |<?\w+::|<unknown>|\w+$)"),
    ],
    from_outside=True,  # no signal handler prints it
    survivable=True,
    signs=["backtrace:"],
)
