import re

from hypothesis import HealthCheck, Phase, given, settings
from markdown_it import MarkdownIt
from msgspec.structs import replace

from segdbg.model.facts import Frame, Module, Thread, Wait
from segdbg.model.report import Finding, Report
from segdbg.render.markdown import render_markdown
from tests.render.reports import BUILD_ID, crash, filled, hostile_reports, native

OWN_HTML = re.compile(r"<details><summary>[\w ,]+</summary>\n|</details>\n")


def check_is_inert(markdown):
    assert len(markdown.encode()) < 65_536
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", markdown)
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    html = [token.content for token in tokens if token.type == "html_block"]
    assert all(OWN_HTML.fullmatch(block) for block in html)
    assert sum(block.startswith("<details") for block in html) * 2 == len(html)
    for inline in (child for token in tokens for child in token.children or ()):
        assert inline.type in ("text", "code_inline", "strong_open", "strong_close")
        assert inline.type != "text" or not re.search(r"[@#<`]|://", inline.content)


@settings(suppress_health_check=list(HealthCheck), max_examples=40, phases=[Phase.generate])
@given(hostile_reports)
def test_the_jobs_text_stays_text(report):
    check_is_inert(render_markdown(report))


def test_a_finding_that_quotes_the_job_mentions_nobody():
    summary = "it said @octocat <img src=x> [a](https://example.org) **#12** `open"
    markdown = render_markdown(crash(findings=[Finding(id="x", confidence="likely", summary=summary)]))
    check_is_inert(markdown)
    assert "`@octocat`" in markdown


def test_the_largest_report_fits_in_an_issue():
    report = filled(Report, lambda: "界`<a> " * 400)
    threads = [Thread(tid=n, frames=[native(f"界{n}{m}" * 50) for m in range(30)]) for n in range(40)]
    many = {name: getattr(report, name) * 50 for name in ("findings", "gaps", "output_tail", "modules")}
    check_is_inert(render_markdown(replace(report, threads=threads, **many)))


def test_what_a_maintainer_asks_for_comes_before_the_folded_parts():
    visible, _, folded = render_markdown(crash(output_tail=["epoch 3"])).partition("<details>")
    assert visible.startswith("## SIGSEGV: invalid read at 0x18 in `mesh::Grid::refine` (mesh 2.1.0)\n")
    for part in ("train.py:16", "mesh::Grid::refine(int)", "`3.11.7`", "`mesh 2.1.0`"):
        assert part in visible
    assert "epoch 3" in folded
    assert BUILD_ID in folded


def test_an_instruction_is_one_code_span_and_brackets_stay_paired():
    evidence = ["the instruction was call *0x8(%r13)", "it read 0x8(%rax), as before (in work())."]
    markdown = render_markdown(crash(findings=[Finding(id="x", confidence="likely", summary="s", evidence=evidence)]))
    assert "was `call *0x8(%r13)`\n" in markdown and "read `0x8(%rax)`, as before (in `work()`).\n" in markdown


def test_the_packages_of_other_threads_are_not_on_the_stack():
    report, pool = crash(), Module(path="/site-packages/pool/core.so", package="pool", version="3", installer="pip")
    idle = Thread(tid=9, wait=Wait(on="futex"), frames=[Frame(kind="native", module=pool.path)])
    report = replace(report, threads=[*report.threads, idle], modules=[*report.modules, pool])
    assert "**Packages on the stack:** `mesh 2.1.0`\n" in render_markdown(report)
