"""The parts of a report that only the full views show, as titled lists of plain lines."""

import shlex
from collections.abc import Iterator

import msgspec

from segdbg.model.facts import Module, PastStack, Thread
from segdbg.model.report import Report
from segdbg.render import places
from segdbg.render.lines import clean, join
from segdbg.render.memory_history import past_stacks
from segdbg.render.stack.folding import all_rows
from segdbg.render.stack.frame_lines import row_lines

_NAME_WIDTH = 18
PAST_TITLES = {
    "Lost at": "Where the reference was lost",
    "Died at": "Where the last reference was released",
    "Freed at": "Where the memory was freed",
    "Made at": "Where the memory was made",
}


def sections(report: Report) -> dict[str, list[str]]:
    """Empty sections are left out."""
    environment = msgspec.to_builtins(report.environment)
    packages, variables = environment.pop("packages"), environment.pop("variables")
    process = msgspec.to_builtins(report.process) | {"argv": command_line(report.process.argv)}
    process["job_argv"] = (
        command_line(report.process.job_argv) if report.process.job_argv != report.process.argv else None
    )
    earlier_tests = process.pop("earlier_tests")
    signal = msgspec.to_builtins(report.signal) or {}
    about = {"time": report.time, "signature": report.signature, "segdbg": report.segdbg_version}
    everything = {
        **{PAST_TITLES[label]: _stack(stack, report) for label, stack in past_stacks(report).items()},
        "Signal": list(_fields(signal)),
        "Process": list(_fields(process | {"interpreter": msgspec.to_builtins(report.interpreter)})),
        "Tests that it ran before": earlier_tests,
        "Environment": list(_fields(environment)),
        "Variables": [f"{name}={value}" for name, value in variables.items()],
        "Packages": [f"{name}=={version}" if version else name for name, version in packages.items()],
        "Libraries": [library_line(module) for module in report.modules],
        "Last output": report.output_tail,
        "Report": list(_fields(about | {"python_frames_from": report.python_frames_from, "guard": report.guard})),
    }
    return {title: [clean(line.expandtabs()) for line in lines] for title, lines in everything.items() if lines}


def command_line(argv: list[str]) -> str:
    """A `~` that redaction left stays outside the quotes, where a shell expands it."""
    return " ".join(f"~{shlex.quote(word[1:])}" if word.startswith("~/") else shlex.quote(word) for word in argv)


def library_line(module: Module) -> str:
    package = places.package_and_version(module.package, module.version)
    return "  ".join(filter(None, (module.path, package, module.build_id)))


def _stack(stack: PastStack, report: Report) -> list[str]:
    rows = all_rows(Thread(tid=stack.tid, frames=stack.frames), report)
    text = join([line for row in rows for line in row_lines(row, report, everything=True)])
    return [line.removeprefix("  ") for line in text.splitlines()]


def _fields(values: dict[str, object], indent: str = "") -> Iterator[str]:
    """Whatever the model holds, so that a new field shows without a change here."""
    for name, value in values.items():
        label = indent + name.replace("_", " ")
        if value in (None, "", [], (), {}):
            continue
        if isinstance(value, dict):
            inner = list(_fields(value, indent + "  "))
            yield from [label, *inner] if inner else []
        elif isinstance(value, list | tuple) and isinstance(value[0], dict):
            yield from _fields({f"{name} {number}": item for number, item in enumerate(value, 1)}, indent)
        elif isinstance(value, bool):
            yield f"{label:{_NAME_WIDTH}} {'yes' if value else 'no'}"
        else:
            yield f"{label:{_NAME_WIDTH}} {' '.join(map(str, value)) if isinstance(value, list | tuple) else value}"
