"""Rules for what the system, or a tool that reads a core, reports of a process that has died."""

import re

from segdbg.logs.clues import Aside, Death, Entry, Heading, Shape, Trait, Words
from segdbg.logs.frames_and_signals import HEX, NUMBER, PC, PID, lost
from segdbg.logs.line_rules import NATIVE, PYTHON, Format, Groups, Rule
from segdbg.model.facts import Process, Signal

_DIGITS = r"[0-9a-f]{1,16}"
_TRAPS = {
    "general protection fault": ("SIGSEGV", "SI_KERNEL"),
    "general protection": ("SIGSEGV", "SI_KERNEL"),
    "trap stack segment": ("SIGBUS", "SI_KERNEL"),
    "trap invalid opcode": ("SIGILL", None),
    "trap divide error": ("SIGFPE", "FPE_INTDIV"),
    "trap int3": ("SIGTRAP", None),
}
# Bits of the error code of an x86 page fault.
_PRESENT, _WRITE, _FETCH = 0x1, 0x2, 0x10
_END_OF_USER_SPACE = 2**47
# Parts of an arm64 exception's syndrome.
_CLASS_SHIFT, _INSTRUCTION_ABORT, _NOT_READ = 26, 0x20, 0x40


def _kernel_fault(found: re.Match[str]) -> Groups:
    # Older kernels give no offset, only the start of the mapping, which is not the start of the library.
    place = {"pc": found["pc"].replace("(null)", "0"), "offset": found["offset"] and f"0x{found['offset']}"}
    if found["trap"]:
        name, code = _TRAPS[found["trap"]]
        return place | {"signal": name, "detail": code}
    error = int(found["error"], 16)
    access = "execute" if error & _FETCH else "write" if error & _WRITE else "read"
    # A page that is not present may be unmapped or only not yet read in, so the code is then unknown.
    forbidden = error & _PRESENT and int(found["address"], 16) < _END_OF_USER_SPACE
    return place | {"signal": "SIGSEGV", "detail": "SEGV_ACCERR" if forbidden else None, "access": access}


def _arm_fault(found: re.Match[str]) -> Groups:
    syndrome = int(found["syndrome"], 16)
    is_fetch, is_write = syndrome >> _CLASS_SHIFT & 0x3F == _INSTRUCTION_ABORT, syndrome & _NOT_READ
    code = "SEGV_ACCERR" if "permission" in found.string else "BUS_ADRALN" if "alignment" in found.string else None
    return {
        "signal": found["signal"] or ("SIGBUS" if code == "BUS_ADRALN" else "SIGSEGV"),
        "detail": code,
        "access": "execute" if is_fetch else "write" if is_write else "read",
    }


_ARM_TASK = rf"(?=.*unhandled).*?(?P<thread_name>[^\s\[\]]{{1,16}})\[(?P<tid>{NUMBER})\]: unhandled "
_ARM_OLD = rf"[\w ]+ fault \((?P<signal>{NUMBER})\) at (?P<address>{HEX}), esr (?P<syndrome>{HEX})"
_ARM_NEW = rf"(?P<signal>)exception: [DI]ABT \(lower EL\), ESR (?P<syndrome>{HEX}), (?:level \d \w+|alignment) fault"
_ARM_MODULE = r"(?:,? in (?P<module>[^\[]{1,300})\[)?"
_KERNEL_SAW = Trait.AFTERWARDS | Trait.YIELDS_THREAD
_ONE_INSTRUCTION = (
    Heading(crashed=True, sketch=True),
    NATIVE,
    Entry(lost("the kernel logs only the faulting instruction")),
)

# The Linux kernel's line for a fault that no handler took, or for an out-of-memory kill.
DMESG = Format(
    [
        Rule(
            rf"(?=.*error).*?(?P<thread_name>[^\s\[\]]{{1,16}})\[(?P<tid>{NUMBER})\]:? "
            rf"(?:segfault at ?(?P<address>{_DIGITS})|(?P<trap>{'|'.join(_TRAPS)}))"
            rf" ?r?ip[: ]?(?P<pc>{_DIGITS}|\(null\)) ?r?sp[: ]?{_DIGITS} ?error[: ]?(?P<error>{_DIGITS})"
            rf"(?: ?in ?(?P<module>[^\[]{{1,300}})\[(?:(?P<offset>{_DIGITS}),)?{_DIGITS}\+{_DIGITS}\])?",
            [Death("dmesg", _KERNEL_SAW), *_ONE_INSTRUCTION],
            adjust=_kernel_fault,
            start=r"traps: \S|[^\s\[\]][^\[\]]{0,15}\[\d+\]: segfault",
            whole=r".* error[: ][0-9a-f]+(?: in .*\](?: likely on CPU.*)?)?$",
            cue="]: segfault at",
        ),
        Rule(
            _ARM_TASK + _ARM_OLD + _ARM_MODULE,
            [Death("dmesg", _KERNEL_SAW), *_ONE_INSTRUCTION],
            adjust=_arm_fault,
            cue="]: unhandled ",
        ),
        Rule(
            _ARM_TASK + _ARM_NEW + _ARM_MODULE,
            [Death("dmesg", _KERNEL_SAW | Trait.PAGE_FAULT), *_ONE_INSTRUCTION],
            adjust=_arm_fault,
        ),
        Rule(
            rf"potentially unexpected fatal signal (?P<signal>{NUMBER})",
            [Death("dmesg signal", Trait.AFTERWARDS)],
            anywhere=True,
        ),
        Rule(
            rf"[Oo]ut of memory: Killed process {PID} ",
            [Death("oom", Trait.AFTERWARDS, signal=Signal(name="SIGKILL"), process=Process(oom_killed=True))],
            anywhere=True,
            cue="Killed process",
        ),
    ],
    shapes=[Shape(r"Code: [0-9a-fU]")],
    from_outside=True,
    signs=["segfault", *_TRAPS, "unhandled", "fatal signal", "Killed process"],
)

_PROCESS = rf"Process {PID} \(.{{0,40}}\) of user \d+ "
_STACK_OF = rf"Stack trace of thread (?P<tid>{NUMBER})"

# systemd-coredump, from the journal or `coredumpctl info`.
SYSTEMD = Format(
    [
        Rule(rf"{_PROCESS}dumped core", [Death("systemd dump", Trait.AFTERWARDS)], anywhere=True),
        Rule(
            rf"{_PROCESS}terminated abnormally with signal (?P<signal>{NUMBER})",
            [Death("systemd signal", Trait.AFTERWARDS)],
            anywhere=True,
        ),
        Rule(rf"Signal: (?P<signal>{NUMBER}) \([A-Z]+\)", [Death("coredumpctl", Trait.AFTERWARDS)], keep=True),
        Rule(r"Command Line: (?P<command>.+)", keep=True),
        Rule(r"Executable: (?P<executable>.+)", keep=True),
        Rule(r"Hostname: (?P<host>.+)", keep=True),
        Rule(_STACK_OF, [Heading(crashed=True)], once=True),  # the kernel puts the crashed thread first in a core
        Rule(_STACK_OF, [Heading(crashed=False)]),
        Rule(
            rf"#(?P<number>{NUMBER}) {PC} (?!in )(?P<function>.+?) ?\((?P<module>[^\s()]+(?: \(deleted\))?)"
            rf"(?: ?\+ ?(?P<offset>{HEX}))?\)$",
            [NATIVE],
            start=r"#\d+ 0x[0-9a-f]{16} (?!in )",
        ),
        Rule(r"(?:Found m|M)odule (?P<module>\S+) with build-id:? (?P<build_id>[0-9a-f]+)", [Aside()]),
    ],
    shapes=[
        Shape(r"(?:Message: )?Process \d+ \(.{0,40}\) of user|Stack trace of thread|ELF object binary"),
        Shape(r"(?:Found m|M)odule \S+ (?:with|from)"),
    ],
    from_outside=True,
    signs=["of user", "Signal: ", "#"],
)

# macOS crash reports, and the frames of its `backtrace_symbols`, of an NSException and of LLVM's handler.
MACOS = Format(
    [
        Rule(rf"Process: .*\[{PID}\]$", keep=True),
        Rule(rf"Parent Process: .*\[(?P<parent>{NUMBER})\]$", keep=True),
        Rule(r"Path: (?P<executable>.+)", keep=True),
        Rule(r"(?:Crashed Thread|Triggered by Thread): (?P<thread>\S+)", keep=True),
        Rule(
            r"Exception Type: EXC_\w+(?: \((?P<signal>SIG[A-Z]+))?",
            [Death("macos", Trait.AFTERWARDS | Trait.WORDS_FOLLOW)],
            keep=True,
            cue="Exception Type:",
        ),
        Rule(rf"Exception (?:Codes|Subtype): (?P<detail>KERN_\w+) at (?P<address>{HEX})", [Death()]),
        Rule(
            rf"Thread (?P<thread>{NUMBER})(?P<crashed> Crashed)?:"
            r"(?:: ?(?P<thread_name>.+?)??)?(?: ?Dispatch queue|$)",
            [Heading()],
        ),
        Rule(r"(?:\*\*\* )?First throw call stack:", [Heading(crashed=True)], cue="First throw call stack"),
        Rule(r"(?:Application Specific|Last Exception) Backtrace", [Heading(unrelated=True)]),
        Rule(
            rf"(?:\[bt\] \(\d+\) )?(?P<number>{NUMBER}) (?P<module>\S.{{0,100}}?) "
            rf"(?P<pc>0x[0-9a-f]{{1,16}})(?: |$)"
            rf"(?:(?<=\w{{16}})$|{HEX} ?\+ ?(?P<offset>[0-9]{{1,20}})|"
            rf"(?P<function>.+?) ?\+ ?(?P<into>[0-9]{{1,20}})|\?\?\?)"
            rf"(?: \((?P<file>[^()]+):(?P<line>{NUMBER})\))?(?P<inlined> \[inlined\])?",
            [NATIVE],
            start=r"\d{1,3} [\w?.+-]{1,100} 0x[0-9a-f]",
        ),
        Rule(rf"{HEX} - {HEX} \+?.{{1,100}}? \(.{{0,60}}\) <[\w-]+> (?P<module>/.+)", [Aside()]),
        Rule(
            r"(?:BUG IN (?:CLIENT OF )?LIB\w+|\*\*\* (?:error for object|multi-threaded process)).*", [Words(late=True)]
        ),
    ],
    shapes=[
        Shape(r"Thread \d+(?: Crashed:|:| crashed with)|Binary Images:|0x[0-9a-f]+ - 0x"),
        Shape(r"(?:Exception (?:Type|Codes|Subtype|Note)|Crashed Thread|(?:Parent )?Process|Path|Identifier): "),
    ],
    from_outside=True,
)


def _gil(found: re.Match[str]) -> Groups:
    state = found["state"]
    return {"gil": "held" if "Has the GIL" in state else "waiting" if "Waiting for the GIL" in state else None}


_DIED = Death("pystack", Trait.AFTERWARDS)
_TRACEBACK = rf"Traceback for thread (?P<tid>{NUMBER}) (?:\((?P<thread_name>.*)\) )?\[(?P<state>.*)\] \(most recent"
_PLACE = rf'(?P<file>.*?)", line (?P<line>{NUMBER})'

# pystack's `core` and `remote`, which merge the native and the Python stack themselves.
PYSTACK = Format(
    [
        Rule(rf"pid: {PID} ppid: (?P<parent>{NUMBER})", keep=True),
        Rule(r"executable: .{1,300} arguments: (?P<command>.*)", keep=True),
        Rule(
            rf"The process died due a (?P<signal>segmentation fault)(?: accessing address: (?P<address>{HEX}))?",
            [_DIED],
        ),
        Rule(r"The process died due receiving signal (?P<signal>SIG\w+)", [_DIED]),
        Rule(
            rf"(?=.*Garbage collecting){_TRACEBACK}",
            [Heading(outermost_first=True), Aside(collecting=True)],
            adjust=_gil,
        ),
        Rule(_TRACEBACK, [Heading(outermost_first=True)], adjust=_gil, start=r"Traceback for thread"),
        Rule(
            rf'\(Python\) File "{_PLACE}, in (?P<function>.*)',
            [PYTHON],
            source_below=True,
            start=r"\(Python\) File",
            whole=r".*, line \d+, in \S",
        ),
        Rule(
            rf'\(C\) File "(?:[^"]*", line 0|{_PLACE}), in (?P<function>.*?)(?P<inlined> \(inlined\))?'
            r" \((?P<module>[^()]{1,300})\)$",
            [NATIVE],
            start=r"\(C\) File",
            whole=r".*, line \d+, in .* \([^()]{1,300}\)$",
        ),
    ],
    shapes=[Shape(r"The process died due|Core file information|pid: \d+ ppid:")],
    from_outside=True,
    signs=["The process died", "Traceback for", ") File"],
)
