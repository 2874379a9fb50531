"""Rules for one-line notices of a death by signal, from shells, launchers, supervisors and simple handlers."""

import re

from segdbg.logs.clues import Death, Shape, Trait
from segdbg.logs.frames_and_signals import ADDRESS, DESCRIPTION, HEX, NUMBER, PID
from segdbg.logs.line_rules import Format, Groups, Rule
from segdbg.logs.signal_words import CORE_DUMPED, TRANSLATED

_NAMES = r"SIG(?:SEGV|ABRT|BUS|ILL|FPE|TRAP|SYS|KILL)\b"
_NAME, _SAID = rf"(?P<signal>{_NAMES})", rf"(?P<signal>{DESCRIPTION})"
_SIGNAL = rf"(?:Signals\.)?(?P<signal>{NUMBER}\b|{_NAMES}|{DESCRIPTION})"
_CORE = r"(?:: \d+)?(?: ?\(core dumped\))?"
# A shell shows the command as it was typed. One with variables or redirections cannot be run again as it stands.
_COMMAND = r"(?:(?P<command>[^$<>|=]+)|.+)"

_LAUNCHER = Trait.AFTERWARDS
_SHELL = Trait.AFTERWARDS | Trait.PID_OF_WRAPPER
_HANDLER = Trait.NONE
_MENTION = Trait.AFTERWARDS | Trait.HEARSAY
_NOTICES = (
    ("shell", _SHELL, rf"(?:: line \d+:|: 行 \d+:|^\[\d+\] ?[+-]?) {PID} {_SAID}{_CORE}(?: {_COMMAND})?$"),
    ("shell", _SHELL, rf"^(?:zsh:|\[\d+\][+-]?) {_SAID}{_CORE}(?: {_COMMAND})?$"),
    ("shell", _SHELL, rf"(?:^|[\]%]){_SAID}(?:: \d+| \(core dumped\))(?: (?=python){_COMMAND})?$"),
    ("shell", _SHELL, rf"^fish: .* terminated by signal {_NAME}"),
    ("mpirun", _LAUNCHER, rf"process rank (?P<rank>{NUMBER}) with PID {PID} on node \S+ exited on signal {_SIGNAL}"),
    ("srun", _LAUNCHER, rf"srun: error: \S+ tasks? [\d,-]+: {_SAID}"),
    ("systemd", _LAUNCHER, rf"code=(?:dumped|killed), (?:status|signal)=(?P<signal>{NUMBER})/"),
    ("dataloader", _LAUNCHER, rf"DataLoader worker \(pid {PID}\) is killed by signal: {_SAID}"),
    ("supervisor", _LAUNCHER, rf"\(pid: ?{PID}\) (?:died, killed by signal|was sent) {_SIGNAL}"),
    (
        "supervisor",
        _LAUNCHER,
        rf"[Ww]orker (?:with pid|process) {PID} was (?:terminated due to|killed by) signal {_SIGNAL}",
    ),
    ("supervisor", _LAUNCHER, rf"\(pid: ?{PID}\) was sent code (?P<status>13\d)"),
    ("supervisor", _LAUNCHER, rf"pid:{PID} exited with \W{{1,2}}signal {_SIGNAL}"),
    ("supervisor", _LAUNCHER, rf"child pid {PID} exit signal {_SAID}"),
    ("supervisor", _LAUNCHER, rf"exited: \S+ \(terminated by {_NAME}"),
    ("supervisor", _LAUNCHER, rf"waitpid returned \d+ \(signal {_SIGNAL}"),
    ("supervisor", _LAUNCHER, rf"Task exited with return code Negsignal\.{_NAME}"),
    ("mpirun", _LAUNCHER, rf"(?:EXIT STRING|KILLED BY SIGNAL): {_SIGNAL}"),
    ("subprocess", _LAUNCHER, rf"died with <Signals\.{_NAME}"),
    ("subprocess", _LAUNCHER, r"exit codes of the workers are \{(?P<signal>SIG[A-Z]+)"),
    ("uwsgi", _HANDLER, rf"uWSGI process {PID} got {_SAID}"),
    ("jvm", _HANDLER, rf"{_NAME} \({HEX}\) at pc={HEX}, pid={PID}"),
    ("petsc", _HANDLER, rf"(?:\[(?P<rank>{NUMBER})\]PETSC ERROR: )?Caught signal number \d+ (?P<signal>SEGV|BUS|FPE)"),
    ("petsc", _HANDLER, rf"(?:\[(?P<rank>{NUMBER})\]PETSC ERROR: )?Caught signal number {_SIGNAL}"),
    ("paddle", _HANDLER, rf"FatalError: (?:A serious error )?\W?{_SAID}\W? is detected by the operating"),
    ("handler", _HANDLER, rf"^\W*(?:Unhandled|Got an?|forrtl: \w+ \(\d+\):|Program received signal) {_NAME}"),
    ("handler", _HANDLER, rf"^(?:\[[\d.]+\] )?signal (?:\d+ )?\([\d.-]+\): {_SAID}"),
    ("handler", _HANDLER, rf"^(?i:signal) \({_SIGNAL}\)(?: received|: \w)"),
    ("handler", _HANDLER, rf"^\[?(?:signal )?{_NAME}: {DESCRIPTION}(?: code=.*)?$"),
    ("handler", _HANDLER, rf"^\W*caught {_SAID}"),
    ("handler", _HANDLER, rf"Fatal signal \d+ \({_NAME}\)"),
    ("catchsegv", _HANDLER, rf"^\*\*\* {_SAID}$"),
    ("torch", _HANDLER, rf"^ERROR: Unexpected {_SAID} encountered in worker"),
    ("handler", _HANDLER, rf"^\W*(?i:(?:caught|received|got|fatal|error:)(?: fatal| deadly)? signal):? {_SIGNAL}"),
    ("handler", _HANDLER, rf"^\W*(?i:caught|received|got) {_NAME}"),
    ("handler", _HANDLER, rf"\] Received signal \d+ \({_SAID}"),
    ("handler", _HANDLER, rf"^\W*(?i:signal) {_SIGNAL}(?: \(.{{1,30}}\))?(?: (?i:caught|received)|:?$)"),
    ("other", _MENTION, rf"(?i:(?:by|with|on|from|due to|got|caught|received|fatal) signal):? \(?{_SIGNAL}"),
    ("other", _MENTION, rf"(?i:signal):? \d+ \({_NAME}\)"),
    ("other", _MENTION, rf"(?:exited prematurely: signal|(?:terminated|killed) by) {_SIGNAL}"),
    ("other", _MENTION, rf"{_SAID} \(core dumped\)"),
    ("other", _MENTION, rf"^(?=[A-Z]){_SAID}$"),
    ("other", _MENTION, rf"(?i:exit ?code|return ?code|exit status)(?: is| of)?[ :=(]{{1,3}}-(?P<signal>{NUMBER})\b"),
    (
        "status",
        _MENTION | Trait.EXIT_STATUS,
        r"(?i:exit ?code|exit status|exited with(?: code)?|exited)[ :=(']{1,3}(?P<status>13\d)\b",
    ),
)
_BY_SOME_SIGNAL = (
    rf"(?:(?i:process|worker|pid)\W{{1,2}}{PID}\)? )?(?:was )?(?i:killed|terminated|died|exited) "
    r"(?:by|with|on|from|due to) (?:an? )?(?:unknown|unexpected|fatal) signal\b(?!:? ?\(?(?:\d|SIG))"
)
# Every notice has one of these words, in any case.
_WORDS = re.compile(
    r"sig|exit|return|code=|segm|abort|bus e|instruction|point exc|trap|system call|killed|segf|was sent"
)
_LONGEST_NOTICE = 600


def _end_with_a_notice(text: str) -> str:
    end = text[-_LONGEST_NOTICE:]
    return end if _WORDS.search(end.lower()) else ""


def _fault_address(found: re.Match[str]) -> Groups:
    """Only a handler knows the address, and it may put it anywhere on the line."""
    told = re.search(rf"\b(?:at address|address|addr)[ :=]{{1,2}}{ADDRESS}", found.string)
    return told.groupdict() if told else {}


FORMAT = Format(
    [
        Rule(
            pattern,
            [Death(form, traits | Trait.BRIEF)],
            anywhere=True,
            adjust=None if Trait.AFTERWARDS in traits else _fault_address,
        )
        for form, traits, pattern in _NOTICES
    ]
    + [Rule(_BY_SOME_SIGNAL, [Death("other", _MENTION | Trait.UNNAMED_SIGNAL)], anywhere=True, cue="unknown signal")],
    shapes=[
        Shape(r"(?:Segmentation fault|Aborted|Abort trap|Bus error|Illegal instruction|Floating point exception)\b"),
        Shape(r"\S{1,200}: line \d+: \d+ |zsh: |\[\d+\] \d+ [a-zA-Z]|!!! uWSGI|\*\*\* \w|# SIG[A-Z]+ \(0x"),
        Shape(r"\[\d+\]PETSC ERROR: "),
        Shape(r"mpi(?:run|exec) noticed", r".*\)\.$"),
    ],
    narrow=_end_with_a_notice,
)

_TRANSLATED = "|".join(map(re.escape, sorted(TRANSLATED, key=len, reverse=True)))
_JOB = rf"(?:.{{1,200}}[:：]|\[\d+\][+-]?) ?(?:{PID} )?"
_DUMPED = rf" ?[(（][^()]{{0,30}}(?:{CORE_DUMPED})[^()]{{0,30}}[)）]"
_IN_ANY_LANGUAGE = rf"(?P<signal>{_TRANSLATED}|{DESCRIPTION})"

# bash in another language, which may translate the signal, "(core dumped)" or both.
TRANSLATED_SHELL = Format(
    [
        Rule(rf"(?:{_JOB})?{_IN_ANY_LANGUAGE}{_DUMPED}(?: ?{_COMMAND})?$", [Death("shell", _SHELL | Trait.BRIEF)]),
        Rule(rf"{_JOB}(?<=\d )(?P<signal>{_TRANSLATED})(?: {_COMMAND})?$", [Death("shell", _SHELL | Trait.BRIEF)]),
        Rule(rf"(?P<signal>{_TRANSLATED})$", [Death("other", _MENTION | Trait.BRIEF)]),
    ],
    signs=[*TRANSLATED, *CORE_DUMPED.split("|")],
)
