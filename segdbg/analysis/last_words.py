"""Whether the process ended itself, and so whether its last message explains the crash."""

from segdbg.analysis import faults
from segdbg.frames import dying_words
from segdbg.frames.functions import ENDINGS
from segdbg.frames.stacks import crashed_call, passes_through
from segdbg.model.facts import Facts


def ended_itself(facts: Facts) -> bool:
    """Whether the process chose to die. A log may give the words and no signal."""
    if faults.signal_name(facts) is None:
        return facts.kind == "log"
    if faults.signal_name(facts) == "SIGABRT" or faults.is_deliberate_trap(facts):
        return True
    if facts.kind == "log" and faults.signal_name(facts) == "SIGILL":
        return True
    return (faults.was_sent(facts) or facts.kind == "log") and bool(passes_through(crashed_call(facts), *ENDINGS))


def last_words(facts: Facts) -> str:
    """The message, unless the process outlived it: a caught panic may come long before an unrelated fault."""
    return (facts.message or "") if ended_itself(facts) else ""


def kind_of_words(facts: Facts) -> dying_words.Kind | None:
    return dying_words.kind_of(last_words(facts))
