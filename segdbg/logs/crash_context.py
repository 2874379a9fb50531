"""What the lines around a crash add to it: the system that it was on, and the output that led up to it."""

import re

from segdbg.logs.clues import Line
from segdbg.logs.joining import Crash
from segdbg.model.environment import MACOS, WINDOWS, Environment

_SYSTEMS = {
    None: r"\.so\.\d|-linux-|core dumped",  # any Linux, whose distribution a log does not tell
    MACOS: r"\.dylib|-darwin\.so|EXC_[A-Z]{3}|Python\.framework|/opt/homebrew|NSException|Abort trap|(?<![\w:])/Users/",
    WINDOWS: r"\b[A-Za-z]:\\\w|\.(?:pyd|dll)\b|Windows fatal|(?i:\b(?:0x)?c0000\w{3}\b)|-107374\d{4}|32212\d{5}",
}
_MACHINES = {
    "x86_64": r"x86_64-linux|linux-amd64|amd64-linux|X86-64|\(x86_64\)",
    "aarch64": r"aarch64[-./]|-aarch64|arm64-linux|lib/arm64|'arm64'|\(arm64e?\)|ARM-64|ARM Thread State|(?i:esr 0x)",
}
_BEFORE, _AFTER = 20, 10
_LONGEST_LINE = 1000


def environment_of(crash: Crash, lines: list[Line]) -> Environment:
    """A system or a CPU is named only if the lines show no sign of another."""
    near = (line for line in lines if crash.first_line - _BEFORE <= line.number <= crash.last_line + _AFTER)
    text = "\n".join(line.text for line in near)
    systems = [name for name, signs in _SYSTEMS.items() if re.search(signs, text)]
    machines = [name for name, signs in _MACHINES.items() if re.search(signs, text)]
    return Environment(
        os=systems[0] if len(systems) == 1 else None, machine=machines[0] if len(machines) == 1 else None
    )


def output_before(crash: Crash, lines: list[Line]) -> list[str]:
    """Up to the crash's first line. A warning there often tells the cause of the dying words."""
    near = (line for line in lines if crash.first_line - _BEFORE <= line.number <= crash.first_line)
    # A launcher's notice lacks the prefix, such as a rank, that the output of the dead process has.
    only_a_notice = not (crash.stacks or crash.message) and crash.process.rank is None
    own = (
        line
        for line in near
        if crash.source.startswith(line.source) or (only_a_notice and line.source.startswith(crash.source))
    )
    return [line.text[:_LONGEST_LINE] for line in own if line.text]
