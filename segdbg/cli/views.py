"""A report on stdout, in the view that --format asks for."""

import sys

import msgspec

from segdbg.cli.arguments import Format
from segdbg.model.report import Report
from segdbg.render.printing import print_json, print_text, wants_colour
from segdbg.render.text import render_text


def print_report(report: Report, view: Format, *, everything: bool) -> None:
    if view is Format.json:
        print_json(msgspec.to_builtins(report))
    elif view is Format.markdown:
        from segdbg.render.markdown import render_markdown
        from segdbg.share.redact.redaction import redact

        print_text(render_markdown(redact(report)), for_a_file=True)
    else:
        print_text(render_text(report, everything=everything, colour=wants_colour(sys.stdout)))
