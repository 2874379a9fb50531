"""One-line notices of a death by signal, from shells, launchers, supervisors and simple handlers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from segdbg.logs.clues import Clues, Death, Format, Line, Shape
from segdbg.logs.values import DESCRIPTION, FATAL_SIGNALS, HEX, NUMBER, command, integer, signal, signal_named
from segdbg.model.facts import Process

_SAID = rf"(?P<said>{DESCRIPTION})"
_PID = rf"(?P<pid>{NUMBER})"
_NAME = r"(?P<name>SIG(?:SEGV|ABRT|BUS|ILL|FPE|TRAP|SYS|KILL))\b"
_SIGNAL = rf"(?:(?P<number>{NUMBER})\b|(?:Signals\.)?{_NAME}|{_SAID})"
_CORE = r"(?:: \d+)?(?: ?\(core dumped\))?"


class _Notice(NamedTuple):
    form: str
    pattern: re.Pattern[str]
    afterwards: bool = True
    hearsay: bool = False


def _notice(form: str, pattern: str, *, afterwards: bool = True, hearsay: bool = False) -> _Notice:
    return _Notice(form, re.compile(pattern), afterwards, hearsay)


_NOTICES = (
    _notice("shell", rf"(?:: line \d+:|: 行 \d+:|^\[\d+\] ?[+-]?) {_PID} {_SAID}{_CORE}(?: (?P<command>.+))?$"),
    _notice("shell", rf"^(?:zsh:|\[\d+\][+-]?) {_SAID}{_CORE}(?: (?P<command>.+))?$"),
    _notice("shell", rf"(?:^|[\]%]){_SAID}(?:: \d+| \(core dumped\))(?: (?P<command>python.*))?$"),
    _notice("shell", rf"^fish: .* terminated by signal {_NAME}"),
    _notice("mpirun", rf"process rank (?P<rank>{NUMBER}) with PID {_PID} on node \S+ exited on(?: signal {_SIGNAL})"),
    _notice("srun", rf"srun: error: \S+ tasks? [\d,-]+: {_SAID}"),
    _notice("systemd", rf"code=(?:dumped|killed), (?:status|signal)=(?P<number>{NUMBER})/"),
    _notice("dataloader", rf"DataLoader worker \(pid {_PID}\) is killed by signal: {_SAID}"),
    _notice("supervisor", rf"\(pid: ?{_PID}\) (?:died, killed by signal|was sent) {_SIGNAL}"),
    _notice("subprocess", rf"died with <Signals\.{_NAME}|exit codes of the workers are \{{(?P<name_too>SIG[A-Z]+)"),
    _notice("uwsgi", rf"uWSGI process {_PID} got {_SAID}", afterwards=False),
    _notice("jvm", rf"{_NAME} \({HEX}\) at pc={HEX}, pid={_PID}", afterwards=False),
    _notice("catchsegv", rf"^\*\*\* {_SAID}$", afterwards=False),
    _notice("torch", rf"^ERROR: Unexpected {_SAID} encountered in worker", afterwards=False),
    _notice(
        "handler",
        rf"^\W*(?i:(?:caught|received|got|fatal|error:)(?: fatal| deadly)? signal):? {_SIGNAL}",
        afterwards=False,
    ),
    _notice("handler", rf"^\W*(?i:caught|received|got) {_NAME}", afterwards=False),
    _notice("handler", rf"^\W*(?i:signal) {_SIGNAL}(?: \(.{{1,30}}\))?(?: (?i:caught|received)|:?$)", afterwards=False),
    _notice("other", rf"(?i:(?:by|with|on|from|due to|got|caught|received|fatal) signal):? \(?{_SIGNAL}", hearsay=True),
    _notice("other", rf"{_SAID} \(core dumped\)", hearsay=True),
    _notice("other", rf"^(?=[A-Z]){_SAID}$", hearsay=True),
    _notice(
        "other",
        rf"(?i:exit ?code|return ?code|exit status)(?: is| of)?[ :=(]{{1,3}}-(?P<number>{NUMBER})\b",
        hearsay=True,
    ),
    _notice(
        "status",
        r"(?i:exit ?code|exit status|exited with(?: code)?|exited)[ :=(']{1,3}(?P<status>13\d)\b",
        hearsay=True,
    ),
)
_WORTH_A_LOOK = re.compile(r"sig|exit|return|code=|segm|abort|bus e|instruction|point exc|trap|system call|killed")
_ADDRESS = re.compile(rf"\b(?:at address|address|addr)[ :=]{{1,2}}({HEX}|\(nil\))")


def parse(lines: Sequence[Line]) -> Clues:
    for line in lines:
        text = line.flat[-600:]
        if not _WORTH_A_LOOK.search(text.lower()):
            continue
        for notice in _NOTICES:
            if (found := notice.pattern.search(text)) and (death := _death(notice, found)):
                yield line, death
                break


def _death(notice: _Notice, found: re.Match[str]) -> Death | None:
    parts = found.groupdict()
    number = int(parts["status"]) - 128 if parts.get("status") else integer(parts.get("number"))
    name = parts.get("name") or parts.get("name_too") or signal_named(parts.get("said") or "")
    name = name or FATAL_SIGNALS.get(number or 0)
    if not name:
        return None
    # A shell shows the command as it was typed, which may be all variables and redirections.
    typed = parts.get("command") or ""
    argv = [] if re.search(r"[$<>|=]", typed) else command(typed)
    at = None if notice.afterwards else _ADDRESS.search(found.string)
    return Death(
        form=notice.form,
        signal=signal(name, at=at[1] if at else None),
        process=Process(pid=integer(parts.get("pid")) or None, rank=integer(parts.get("rank")), argv=argv),
        afterwards=notice.afterwards,
        hearsay=notice.hearsay or name == "SIGKILL",
    )


FORMAT = Format(
    "endings",
    parse,
    (
        Shape(r"(?:Segmentation fault|Aborted|Abort trap|Bus error|Illegal instruction|Floating point exception)\b"),
        Shape(r"\S{1,200}: line \d+: \d+ |zsh: |\[\d+\] \d+ [a-zA-Z]|!!! uWSGI|\*\*\* \w"),
        Shape(r"# SIG[A-Z]+ \(0x"),
        Shape(r"mpi(?:run|exec) noticed", re.compile(r".*\)\.$")),
    ),
)
