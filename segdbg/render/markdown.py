"""An issue that is ready to post: a title, the verdict, the stack and the versions, and the rest folded away."""

from collections.abc import Iterator, Sequence

from segdbg.frames import origins
from segdbg.frames.idle_threads import is_idle
from segdbg.model.report import INSTRUCTION_WAS, Report
from segdbg.render import places
from segdbg.render.call_words import call_words
from segdbg.render.fitted_names import telling_name
from segdbg.render.full_sections import PAST_TITLES, command_line, library_line, sections
from segdbg.render.hang_rows import hang_rows
from segdbg.render.headline import what_happened
from segdbg.render.investigation_lines import investigation_markdown
from segdbg.render.lines import clean, counted, cut_end, fit, join
from segdbg.render.markdown_escaping import code, fenced, prose
from segdbg.render.memory_history import moments
from segdbg.render.stack.thread_lines import all_thread_lines, stack_lines
from segdbg.render.verdict import culprit_label, earlier_tests_text, no_known_cause, repeats_text

MAX_BYTES = 65_000
"""GitHub takes 65,536 characters. Bytes are never fewer, and some room is left for the user's own words."""

_STACK_LINES = 90
_LONGEST_LINE = 240
_SECTION_BYTES = 8000
_THREADS_BYTES = 24_000
_LEFT_OUT = "… the rest is in the bundle"


def render_markdown(report: Report) -> str:
    """`report` is already redacted."""
    stack = join(map(fit, stack_lines(report, _STACK_LINES, hint=""))).strip("\n").splitlines()
    # The numbers are each block's share of MAX_BYTES.
    blocks = [
        f"## {_title(report)}",
        _within("\n".join(_verdict(report)), 16_000),
        *_fenced_within([clean(line) for line in (report.message or "").strip().splitlines()], 3000, "**Message**"),
        *(investigation_markdown(report.investigation, 8000) if report.investigation else ()),
        *_fenced_within(stack, 20_000, "### Stack"),
        "### Versions",
        _within("\n".join(_versions(report)), 4000),
    ]
    room = MAX_BYTES - _size("\n\n".join(blocks)) - 4000
    for title, lines, limit in _details(report):
        for block in _fenced_within(lines, min(limit, room - 100), from_end=title == "Last output"):
            blocks.append(f"<details><summary>{title}</summary>\n\n{block}\n\n</details>")
            room -= _size(blocks[-1]) + 2
    return "\n\n".join(filter(None, blocks)) + "\n"


def _title(report: Report) -> str:
    culprit = report.culprit
    title = prose(what_happened(report), 100)
    if culprit and (culprit.function or culprit.module):
        name = telling_name(culprit.function, 80) if culprit.function else places.shown_name(culprit.module or "")
        title += f" in {code(name, 80)}"
    if culprit and culprit.package:
        title += f" ({prose(places.package_and_version(culprit.package, culprit.version), 80)})"
    return title


def _verdict(report: Report) -> Iterator[str]:
    if (culprit := report.culprit) and (culprit.function or culprit.module):
        module = culprit.module and places.module_and_offset(culprit.module, culprit.offset, 120)
        names = (culprit.function and telling_name(culprit.function, 200), module)
        yield f"- **{culprit_label(report)}:** {' in '.join(code(name) for name in names if name)}"
    if location := report.python_location:
        place = places.file_and_line(places.python_file(location.file or "?", report), location.line)
        function = f" in {code(location.function)}" if location.function else ""
        source = f": {code(location.source)}" if location.source else ""
        yield f"- **Python line:** {code(place)}{function}{source}"
    if report.call:
        yield f"- **Called:** {code(call_words(report.call), 600)}"
    for moment in moments(report):
        parts = (code(moment.place), moment.detail and code(moment.detail), moment.agent and prose(moment.agent, 200))
        yield f"- **{moment.label}:** {', '.join(filter(None, parts))}"
    if report.process.test:
        yield f"- **Test:** {code(report.process.test)}"
    if report.process.earlier_tests:
        yield f"- **After:** {prose(earlier_tests_text(report), 500)}"
    if report.process.rank is not None:
        yield f"- **Rank:** {report.process.rank}"
    yield from (f"- **{label}:** {prose(text)}" for label, text in hang_rows(report))
    if repeats := repeats_text(report):
        yield f"- **Repeats:** {prose(repeats, 300)}"
    if not report.findings:
        yield f"- **Cause:** {prose(no_known_cause(report))}"
    for index, finding in enumerate(report.findings[:6]):
        yield f"- **{'Also' if index else 'Cause'}** ({prose(finding.confidence, 20)}): {prose(finding.summary)}"
        yield from (
            f"  - {prose(_with_instruction_marked(item), 400)}" for item in finding.evidence[:6] if item.strip()
        )
        if finding.advice:
            yield f"  - **Try:** {prose(finding.advice)}"
    for gap in report.gaps[:6]:
        yield f"- **Missing:** {prose(f'{gap.what}: {gap.why}', 400)}"


def _with_instruction_marked(text: str) -> str:
    """So that it becomes one code span, and not one for each operand."""
    return f"{INSTRUCTION_WAS}`{text.removeprefix(INSTRUCTION_WAS)}`" if text.startswith(INSTRUCTION_WAS) else text


def _versions(report: Report) -> Iterator[str]:
    environment, gpu = report.environment, report.environment.gpu
    threaded = " (free-threaded)" if report.interpreter and report.interpreter.free_threaded else ""
    toolkits = [*dict.fromkeys(gpu.runtimes.values()), gpu.driver and f"driver {gpu.driver}"]
    if gpu.framework and gpu.framework_built_for:
        toolkits.append(f"{gpu.framework} built for {gpu.framework_built_for}")
    rows: dict[str, Sequence[str | None]] = {
        "Packages on the stack": _packages_on_the_stack(report)[:12],
        "Python": [report.process.python_version and report.process.python_version + threaded],
        "System": [environment.os, environment.libc, environment.machine, environment.cpu],
        "GPU": toolkits[:6],
        "Command": [command_line(report.process.argv)],
        "segdbg": [report.segdbg_version],
        "Signature": [report.signature],
    }
    for label, values in rows.items():
        if any(values):
            yield f"- **{label}:** {', '.join(code(value) for value in values if value)}"


def _packages_on_the_stack(report: Report) -> list[str]:
    installed = {
        name.lower().replace("-", "_"): (name, version) for name, version in report.environment.packages.items()
    }
    modules = {module.path: module for module in report.modules if module.installer in ("pip", None)}
    packages = [(report.culprit.package, report.culprit.version)] if report.culprit else []
    # The report is about the crashed thread and the one that it works for. In a hang, about all that are not idle.
    caller = report.python_location and report.python_location.tid
    threads = [thread for thread in report.threads if thread.crashed or (caller and thread.tid == caller)]
    threads += [thread for thread in report.threads if not (report.crashed_thread or is_idle(thread))]
    for frame in (frame for thread in sorted(threads, key=lambda t: not t.crashed) for frame in thread.frames):
        if module := modules.get(frame.module or ""):
            packages.append((module.package, module.version))
        elif frame.kind == "python" and origins.python_origin(frame.file) is origins.Origin.PACKAGE:
            top = (origins.package_path(frame.file) or "").partition("/")[0].removesuffix(".py")
            packages.append(installed.get(top.lower().lstrip("_"), (None, None)))
    return [places.package_and_version(*package) for package in dict.fromkeys(packages) if package[0]]


def _details(report: Report) -> Iterator[tuple[str, list[str], int]]:
    """The most useful first, since the last ones get what room is left."""
    listed = sections(report)
    used = {frame.module for frame in report.all_frames}
    libraries = [clean(library_line(module)) for module in report.modules if module.path in used]
    for title in PAST_TITLES.values():
        yield title, listed.get(title, []), _SECTION_BYTES
    yield "Last output", listed.get("Last output", []), _SECTION_BYTES
    yield "Build ids of the libraries on the stack", libraries, _SECTION_BYTES
    for title in ("Signal", "Process", "Environment", "Variables", "Packages"):
        yield title, listed.get(title, []), _SECTION_BYTES
    threads = join(all_thread_lines(report, brief=True)).strip("\n").splitlines()
    yield f"{counted(len(report.threads), 'thread')}, unfolded", threads, _THREADS_BYTES


def _fenced_within(lines: list[str], limit: int, heading: str = "", *, from_end: bool = False) -> list[str]:
    kept: list[str] = []
    room = limit - 2 * _LONGEST_LINE - 100  # keep room for the longest possible fences, and for _LEFT_OUT
    for line in reversed(lines) if from_end else lines:
        line = cut_end(line, _LONGEST_LINE)
        room -= _size(line) + 1
        if room < 0:
            kept += [_LEFT_OUT] if kept else []
            break
        kept.append(line)
    return [*filter(None, [heading]), fenced(kept[::-1] if from_end else kept)] if kept else []


def _within(text: str, limit: int) -> str:
    """Whole lines only, so that no code span is left open."""
    return text if _size(text) <= limit else text.encode()[:limit].rpartition(b"\n")[0].decode()


def _size(text: str) -> int:
    return len(text.encode())
