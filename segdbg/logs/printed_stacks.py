"""For a process that died unseen: the stacks that it printed itself, as faulthandler does."""

from msgspec.structs import replace

from segdbg.errors import SegdbgError
from segdbg.logs.first_crash import read_log
from segdbg.model.facts import GUESSED_STACK, Facts, Gap

_ONLY_PRINTED = Gap(
    what="all that the job did not print",
    why="it died without being stopped for segdbg, so these stacks are from its output",
    remedy="Run `segdbg doctor`.",
)


def with_printed_stacks(facts: Facts, output: list[str]) -> Facts:
    try:
        printed = read_log(["\n".join([*output, ""])])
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
