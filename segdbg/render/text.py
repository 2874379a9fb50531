"""The report that a person reads: the verdict, then the stacks."""

from segdbg.model.report import Report
from segdbg.render.full_sections import sections
from segdbg.render.investigation_lines import brief_lines, investigation_lines, invitation_lines
from segdbg.render.lines import Span, fit, join
from segdbg.render.stack.task_lines import all_task_lines
from segdbg.render.stack.thread_lines import all_thread_lines, stack_lines
from segdbg.render.verdict import verdict_lines

MAX_LINES = 77
"""A screen of 80, less what a command adds about where the report is saved."""


def render_text(report: Report, *, everything: bool = False, colour: bool = False) -> str:
    """Ends with a newline. Unless `everything` is asked for, it is at most `MAX_LINES` lines of 80 columns."""
    lines = verdict_lines(report, everything=everything)
    if everything:
        if report.investigation:
            lines += [[], *investigation_lines(report.investigation)]
        lines += all_thread_lines(report) + all_task_lines(report)
        for title, texts in sections(report).items():
            lines += [[], [Span(title, "bold")], *([Span(f"  {text}")] for text in texts)]
        return join(lines + invitation_lines(report), colour=colour)
    ending = brief_lines(report)
    lines += stack_lines(report, MAX_LINES - len(lines) - len(ending)) + ending
    return join(map(fit, lines), colour=colour)
