"""What a log does not tell, and the command that would."""

import shlex

from segdbg.frames.origins import Origin, python_origin
from segdbg.logs.clues import Trait
from segdbg.logs.joining import Crash
from segdbg.model.facts import Facts, Gap


def gaps_of(facts: Facts, crash: Crash, others: list[Crash], *, read_to: int | None) -> list[Gap]:
    """The most serious gap comes first. `others` are the crashes that the report does not count as repeats."""
    missing = _stacks(facts, crash)
    if facts.signal is None:
        missing.append(("the signal", "the log names none"))
    elif all(Trait.EXIT_STATUS in death.traits for death in crash.deaths if death.signal.name):
        missing.append(("proof of the signal", "it is read from an exit status, which a program can also choose"))
    missing = missing or [("the memory map and versions", "a log does not hold them, and they often tell the cause")]
    command = shlex.join(facts.process.argv or ["python", _script(facts) or "your_script.py"])
    remedy = f"Run it again on Linux with `segdbg run -- {command}`"
    gaps = [Gap(what=what, why=why, remedy=remedy) for what, why in missing]
    if crash.has(Trait.OWN_REPORT):
        why = "its text leaves out facts, so the cause may be less sure here than it was there"
        gaps = [Gap(what="the rest of segdbg's report", why=why, remedy="Ask for the zip that `segdbg bundle` writes")]
    if others or read_to:
        gaps.insert(1, _others(crash, others, read_to))
    if crash.run_again:
        why = "the debugger's stack is from a later run than the Python stack"
        gaps.append(Gap(what="proof that it is one crash", why=why, remedy=remedy))
    return gaps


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
        return [("the stack", "the trace in the log is empty" if started else "the log has no stack trace")]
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


def _others(crash: Crash, others: list[Crash], read_to: int | None) -> Gap:
    what = f"{len(others):,} more crash{'es' * (len(others) != 1)}" if others else "any other crash"
    why = f"this report is for the first found, at line {crash.first_line:,}"
    if read_to:
        why += f"; from line {read_to:,} on, the log was not searched in full"
    later = next((other.first_line for other in others if other.first_line > crash.last_line), read_to)
    remedy = f"For the next: `tail -n +{later} FILE | segdbg explain -`" if later else None
    return Gap(what=what, why=why, remedy=remedy)
