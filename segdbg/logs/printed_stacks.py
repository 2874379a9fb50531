"""For a process that died unseen: the stacks that it printed itself, as faulthandler does."""

from msgspec.structs import replace

from segdbg.errors import SegdbgError
from segdbg.logs.clean.cleaning import clean
from segdbg.logs.clues import Death
from segdbg.logs.first_crash import read_log
from segdbg.logs.parsing import parse
from segdbg.model.facts import GUESSED_STACK, Facts, Gap

_ONLY_PRINTED = Gap(
    what="all that the job did not print",
    why="it died unseen, so these are the last stacks in the job's output, where other processes write too",
    remedy="Run `segdbg doctor`.",
)


def with_printed_stacks(facts: Facts, output: list[str]) -> Facts:
    try:
        printed = read_log([_as_text(_from_last_crash(output))])
    except SegdbgError:
        return facts
    signals = {each.signal.name for each in (facts, printed) if each.signal}
    is_own = len(signals) == 1 and printed.process.pid in (None, facts.process.pid)
    if not (is_own and printed.all_frames):
        return facts
    return replace(
        facts,
        signal=printed.signal or facts.signal,
        message=printed.message or facts.message,
        threads=printed.threads,
        modules=printed.modules,
        memory_error=printed.memory_error,
        gaps=[*(gap for gap in printed.gaps if gap.what == GUESSED_STACK), _ONLY_PRINTED],
    )


def _from_last_crash(output: list[str]) -> list[str]:
    """Workers may have died before it. A crash has one line of each form, so a second starts another crash."""
    start, forms = 0, set[str]()
    for line, item in parse(clean(_as_text(output), 0)):
        if isinstance(item, Death) and item.form and not item.afterwards:
            if item.form in forms:
                start, forms = line.number, set()
            forms.add(item.form)
    return output[start:]


def _as_text(lines: list[str]) -> str:
    return "\n".join([*lines, ""])
