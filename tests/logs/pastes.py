"""The sample logs, and the ways in which people paste one.

`recorded/` is what the real producers printed for a small library, `geo`, with the paths changed. `written/` is
invented, in the formats of producers that were not at hand.
"""

import csv
import html
import io
import itertools
import json
import re
import textwrap
from pathlib import Path

from segdbg.analysis.conclude import analyse
from segdbg.logs.first_crash import read_log

LOGS = {path.stem: path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*/*.log"))}


def explain(text):
    return analyse(read_log([text]))


def essence(report):
    """All that a way of pasting must leave as it is."""

    def squeezed(text):
        return text and "".join(text.split())

    threads = [
        (thread.crashed, [(f.kind, squeezed(f.function), f.module, f.offset, f.file, f.line) for f in thread.frames])
        for thread in report.threads
    ]
    more = [gap.what for gap in report.gaps if "more crash" in gap.what], report.repeats and report.repeats.count
    return report.signal, squeezed(report.message), threads, more


def each_line(change):
    return lambda text: "".join(f"{change(line, number)}\n" for number, line in enumerate(text.splitlines()))


def prefixed(prefix):
    return each_line(lambda line, number: prefix.format(n=number, s=number % 60, micro=number * 7919 % 10**6) + line)


def coloured(escape):
    return each_line(lambda line, _: re.sub(r"0x[0-9a-f]+|^\S+", lambda m: f"{escape}[1;34m{m[0]}{escape}[0m", line))


def cut_at(width):
    return each_line(lambda line, _: "\n".join(re.findall(f".{{1,{width}}}", line.expandtabs())))


def filled(width):
    return each_line(lambda line, _: textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False))


def among_others(text):
    other = (f"db-1   | checkpoint {number} complete" for number in itertools.count())
    return "".join(f"job-1  | {line}\n{next(other)}\n" for line in text.splitlines())


def boxed(text):
    lines = text.expandtabs().splitlines()
    width = max(map(len, lines))
    return "\n".join([f"╭─{'─' * width}─╮", *(f"│ {line:{width}} │" for line in lines), f"╰─{'─' * width}─╯"])


def table(messages):
    out = io.StringIO()
    csv.writer(out).writerows([("time", "message", "pod"), *(("10:11:12", text, "web") for text in messages)])
    return out.getvalue()


def notebook(text, indent):
    return json.dumps({"outputs": [{"name": "stderr", "text": text.strip().splitlines(True)}]}, indent=indent)


PREFIXES = {
    "rank": prefixed("[rank0]: "),
    "tight rank": prefixed("[rank0]:"),
    "mpirun": prefixed("[1,0]<stderr>:"),
    "srun": prefixed(" 3: "),
    "compose": prefixed("trainer-1  | "),
    "journal": prefixed("Jan 02 10:11:{s:02} node1 python3[812]: "),
    "github": prefixed("2026-01-02T10:11:{s:02}.{micro:06}0Z "),
    "gh run view": prefixed("build\tRun tests\t2026-01-02T10:11:{s:02}.{micro:06}0Z "),
    "jenkins": prefixed("[2026-01-02T10:11:{s:02}.001Z] "),
    "kubernetes": prefixed("2026-01-02T10:11:{s:02}.{micro:06}Z stderr F "),
    "docker build": prefixed("#12 {n}.25 "),
    "a logger": prefixed("2026-01-02 10:11:{s:02},123 WARNING runner.child - "),
    "quotation": prefixed("> > "),
    "indented": prefixed("    "),
}
COLOURS = {
    "whole": coloured("\x1b"),
    "replaced": coloured("\ufffd"),
    "caret": coloured("^["),
    "spelled": coloured("\\x1b"),
    "syslog": coloured("#033"),
    "dropped": coloured(""),
}
WRAPS = {"cut at 80": cut_at(80), "cut at 120": cut_at(120), "filled to 100": filled(100)}
OTHERS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "collapsed": each_line(lambda line, _: " ".join(line.split())),
    "no-break spaces": lambda text: text.replace("  ", "\u00a0 "),
    "html": lambda text: html.escape(text),
    "ci links": lambda text: re.sub(r"[1-4]\d", r"[\g<0>](https://ci.example.org/runs/7#step:2:\g<0>)", text),
    "linked paths": lambda text: re.sub(r"/[\w/.-]+", r"[\g<0>](vscode-notebook-cell:\g<0>)", text),
    "titled links": lambda text: re.sub(r"/[\w/.-]+", r'[\g<0>](file://\g<0> "Open it")', text),
    "chat links": lambda text: re.sub(r"\w+\.py\b", r"<http://\g<0>|\g<0>>", text),
    "wiki links": lambda text: re.sub(r"\w+\.py\b", r"[\g<0>|http://\g<0>/]", text),
    "html links": lambda text: re.sub(r"\b\d+\b", r"<a href='file:///job.py?line=\g<0>'>\g<0></a>", text),
    "json lines": each_line(lambda line, _: json.dumps({"log": line + "\n", "stream": "stderr"})),
    "one json string": lambda text: json.dumps({"message": text}),
    "progress bar": lambda text: (
        "\r 10%|#  | 1/9 [00:01<00:08,  1.00it/s]\r 20%|## | 2/9 [00:02<00:07, 1.0it/s]" + text
    ),
    "inline fence": lambda text: f"I get ```{text.strip()}``` and no more",
    "box": boxed,
    "br": lambda text: html.escape(text).replace("\n", "<br>"),
    "br and line break": lambda text: html.escape(text).replace("\n", "<br />\n"),
    "notebook": lambda text: notebook(text, 1),
    "notebook on one line": lambda text: notebook(text, None),
    "logfmt": each_line(lambda line, number: f"ts={number} level=error msg={json.dumps(line)} pod=web"),
    "csv": lambda text: table(text.splitlines()),
    "one csv cell": lambda text: table(["starting", text]),
    "suffix": each_line(lambda line, _: f"{line}  [pod=a-1]"),
    "among others": among_others,
    "issue": lambda text: (
        f"Segmentation fault\n\nIt dies with Aborted (core dumped) too.\n\n```text\n{text}```\nAny idea?\n"
    ),
}
