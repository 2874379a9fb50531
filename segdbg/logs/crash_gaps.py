"""What a log does not tell, and the command that would."""

import re
import shlex

from segdbg.frames.origins import Origin, python_origin
from segdbg.logs.clean import records
from segdbg.logs.clues import Line, Trait
from segdbg.logs.crash_threads import lacks_its_top
from segdbg.logs.joining import Crash
from segdbg.model.environment import MACOS, WINDOWS
from segdbg.model.facts import GUESSED_STACK, Facts, Gap

_DOUBTS = {
    Trait.EXIT_STATUS: "it is read from an exit status, which a program can also choose",
    Trait.PAGE_FAULT: "the kernel names only a page fault, which in a mapped file is a SIGBUS",
    Trait.GUESSED: "it is only mentioned above the stack",
}
_UNKNOWN_WINDOWS_CODE = re.compile(r"Windows fatal exception: code 0x\w+")
# Where a system on which `segdbg run` does not work keeps the native side of a crash.
_CRASH_RECORDS = {
    MACOS: "the newest report in ~/Library/Logs/DiagnosticReports",
    WINDOWS: "the error in Event Viewer, under Windows Logs > Application",
}


def gaps_of(
    facts: Facts, crash: Crash, others: list[Crash], lines: list[Line], *, read_to: int | None, is_export: bool
) -> list[Gap]:
    """The most serious gap comes first. `others` are the crashes that the report does not count as repeats."""
    missing = _stacks(facts, crash)
    if any(stack.format.guessed for stack in crash.trusted_stacks):
        missing.insert(0, (GUESSED_STACK, "its format is unknown, so segdbg guessed its frames and their order"))
        if facts.environment.os == WINDOWS and not any(frame.file for frame in facts.all_frames):
            missing.insert(1, ("proof of the names", "on Windows, a name may be only the nearest exported symbol"))
    if not crash.deaths and _UNKNOWN_WINDOWS_CODE.fullmatch(facts.message or ""):
        missing.insert(0, ("proof that it died", "Python also prints this for an exception that is then handled"))
    named = [death for death in crash.deaths if death.signal.name]
    if facts.signal:
        doubts = (why for trait, why in _DOUBTS.items() if all(trait in death.traits for death in named))
        missing += [("proof of the signal", why) for why in doubts if named]
    elif crash.notice:
        missing.insert(
            0, ("the signal", "the log does not name it, so the process may also have been killed from outside")
        )
    elif facts.environment.os != WINDOWS:
        missing.append(("the signal", "segdbg found none in the log"))
    missing = missing or [("the memory map and versions", "a log does not hold them, and they often tell the cause")]
    remedy = _remedy(facts)
    gaps = [Gap(what=what, why=why, remedy=remedy) for what, why in missing]
    if crash.has(Trait.OWN_REPORT):
        why = "its text leaves out facts, so the cause may be less sure here than it was there"
        if any(aside.had_memory_error for aside in crash.asides):
            why = "its memory error is not read back from text, so the cause may be missing or wrong here"
        gaps = [Gap(what="the rest of segdbg's report", why=why, remedy="Ask for the zip that `segdbg bundle` writes")]
    near = (line for line in lines if crash.first_line - 2 <= line.number <= crash.last_line + 2)
    if any(records.is_unread(line.text) for line in near):
        why = "a JSON record there could not be read, so a frame may be lost"
        gaps.insert(0, Gap(what="a line of the crash", why=why, remedy="Mend the record, or export the log as text."))
    if others or read_to:
        gaps.insert(1, _others(crash, others, read_to, is_export))
    if crash.run_again:
        why = "the debugger's stack is from a later run than the Python stack"
        gaps.append(Gap(what="proof that it is one crash", why=why, remedy=remedy))
    return gaps


def _remedy(facts: Facts) -> str:
    system, script = facts.environment.os, _script(facts) or "your_script.py"
    if system not in _CRASH_RECORDS:
        return f"Run it again on Linux with `segdbg run -- {shlex.join(facts.process.argv or ['python', script])}`"
    if not any(frame.kind == "python" for frame in facts.all_frames):
        return "For the Python line, run it again with `python -X faulthandler your_script.py`"
    return f"For the native side, explain {_CRASH_RECORDS[system]}"


def _script(facts: Facts) -> str | None:
    thread = facts.crashed_thread
    outermost = thread.frames[-1] if thread and thread.frames else None
    if not outermost or outermost.function != "<module>" or not (outermost.file or "").endswith(".py"):
        return None
    return outermost.file if python_origin(outermost.file) is Origin.USER else None


def _stacks(facts: Facts, crash: Crash) -> list[tuple[str, str]]:
    thread = facts.crashed_thread
    kinds = {frame.kind for frame in thread.frames} if thread else set()
    if not crash.stacks:
        started = crash.has(Trait.STACK_FOLLOWS)
        return [("the stack", f"the log has none that segdbg can read{'; its trace may be empty' * started}")]
    if lacks_its_top(crash):
        return [("the place of the crash", "the log leaves out the innermost frames")]
    if not kinds:
        if any(stack.format.python_threads_only for stack in crash.stacks) and facts.signal:
            return [("the crashed thread", "none is marked, so it may be one that runs no Python")]
        return [("the crashed thread", "the log marks no thread as having crashed")]
    missing = []
    if "native" not in kinds:
        missing.append(("native frames", "the log has only the Python stack"))
    if "python" not in kinds:
        missing.append(("Python frames", "the log has none for the crashed thread"))
    return missing


def _others(crash: Crash, others: list[Crash], read_to: int | None, is_export: bool) -> Gap:
    what = f"{len(others):,} more crash{'es' * (len(others) != 1)}" if others else "any other crash"
    if is_export:  # its lines are not those of the file
        why = "this report is for the first found" + "; the log was not searched in full" * bool(read_to)
        return Gap(what=what, why=why, remedy="For the next, export a later time.")
    why = f"this report is for the first found, at line {crash.first_line:,}"
    if read_to:
        why += f"; from line {read_to:,} on, the log was not searched in full"
    later = next((other.first_line for other in others if other.first_line > crash.last_line), read_to)
    remedy = f"For the next: `tail -n +{later} FILE | segdbg explain -`" if later else None
    return Gap(what=what, why=why, remedy=remedy)
