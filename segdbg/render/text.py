"""The report that a person reads: the verdict, the stacks, and the verdict again in brief."""

from segdbg.frames.servers import is_of_server
from segdbg.model.report import Report
from segdbg.render.closing import closing_lines
from segdbg.render.full_sections import sections
from segdbg.render.investigation_lines import brief_lines, investigation_lines, invitation_lines
from segdbg.render.lines import Line, Span, fit, join
from segdbg.render.stack.task_lines import all_task_lines
from segdbg.render.stack.thread_lines import all_thread_lines, stack_lines
from segdbg.render.verdict import verdict_lines

MAX_LINES = 77
"""A screen of 80, less what a command adds about where the report is saved."""


def render_text(report: Report, *, everything: bool = False, colour: bool = False) -> str:
    """Ends with a newline. Unless `everything` is asked for, it is at most `MAX_LINES` lines of 80 columns."""
    return "".join(text_and_closing(report, everything=everything, colour=colour))


def text_and_closing(report: Report, *, everything: bool = False, colour: bool = False) -> tuple[str, str]:
    """The same in two parts, for a command that has more to say before the last lines."""
    lines, closing = verdict_lines(report, everything=everything), [[], *closing_lines(report)]
    if everything:
        if report.investigation:
            lines += [[], *investigation_lines(report.investigation)]
        lines += all_thread_lines(report) + all_task_lines(report)
        for title, texts in sections(report).items():
            lines += [[], [Span(title, "bold")], *([Span(f"  {text}")] for text in texts)]
        lines += _invitation(report)
    else:
        ending = brief_lines(report) + _invitation(report)
        lines += stack_lines(report, MAX_LINES - len(lines) - len(ending) - len(closing)) + ending
        lines = list(map(fit, lines))
    return join(lines, colour=colour), join(closing, colour=colour)


def _invitation(report: Report) -> list[Line]:
    """`investigate` needs a job that ends by itself, and the machine that it is on."""
    return [] if report.is_redacted or is_of_server(report) else invitation_lines(report)
