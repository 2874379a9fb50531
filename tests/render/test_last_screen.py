"""A report ends with its verdict, invites `investigate` only where that can work, and folds C++ scaffolding."""

import pytest
from msgspec.structs import replace

from segdbg.analysis.conclude import analyse
from segdbg.model.facts import MemoryMisuse, Module, Process
from segdbg.model.report import Finding
from segdbg.render.text import render_text
from segdbg.share.redact.redaction import redact
from tests.render.reports import CULPRIT, EVAL, LIBRARY, OWN_LINE, SITE, crash, native, python

OWN_LIBRARY = "/srv/job/libown.so"
STANDARD = [
    "std::_Sp_counted_base<(__gnu_cxx::_Lock_policy)2>::_M_release()",
    "std::_Sp_counted_ptr_inplace<mesh::Cell, std::allocator<void>, (__gnu_cxx::_Lock_policy)2>::_M_dispose()",
]


@pytest.mark.parametrize("everything", [False, True])
def test_the_last_lines_say_what_where_and_why(everything):
    finding = Finding(id="null-dereference", confidence="certain", summary="a NULL pointer was used")
    assert render_text(crash(findings=[finding]), everything=everything).splitlines()[-3:] == [
        "Verdict: SIGSEGV: null pointer dereference in mesh::Grid::refine (mesh 2.1.0)",
        "  at train.py:16 in step: grid.refine(depth)",
        "  certain: a NULL pointer was used",
    ]


def test_a_long_cause_gets_two_lines_and_the_package_and_line_stay():
    finding = Finding(id="wild-address", confidence="possible", summary="word " * 25 + "end")
    title, first, second = render_text(crash(findings=[finding])).splitlines()[-3:]
    assert title == "Verdict: SIGSEGV in mesh::Grid::refine (mesh 2.1.0), at train.py:16"
    assert first.startswith("  possible: word") and second.endswith("word end")


@pytest.mark.parametrize(
    ("command", "is_invited"),
    [
        ("/venv/bin/gunicorn -w 4 app:app", False),
        ("uv run celery -A shop worker", False),
        ("python manage.py runserver", False),
        ("python -m uvicorn app:app", False),
        ("python test_gunicorn.py", True),
        ("pytest -k uvicorn tests/gunicorn", True),
        ("python bench.py --server gunicorn", True),
        ("celery -A shop call resize", True),
    ],
)
def test_a_server_is_not_to_be_investigated(command, is_invited):
    report = crash(process=Process(pid=4121, is_child=True, job_argv=command.split()))
    assert ("segdbg investigate" in render_text(report)) == is_invited


def test_nor_is_a_script_that_serves_or_a_bundle():
    loop = python("serve_forever", "/usr/lib/python3.11/socketserver.py")
    for report in (crash([CULPRIT, OWN_LINE, loop, EVAL]), redact(crash())):
        assert "investigate" not in render_text(report) + render_text(report, everything=True)


def test_a_lost_reference_sends_its_owner_to_investigate_and_not_the_reader_of_a_bundle():
    report = analyse(crash(memory_error=MemoryMisuse(kind="reference-count", object_type="tuple", held_by="list")))
    assert "segdbg investigate" in render_text(report)
    posted = render_text(redact(report))
    assert "investigate" not in posted and "sys.getrefcount" in posted


def destruction(module):
    names = [name for level in range(20) for name in (f"mesh::Part{level}::~Part{level}()", *STANDARD)]
    return [native(name, module, offset) for offset, name in enumerate(names)]


def test_a_packages_destructors_and_templates_are_folded_between_their_ends():
    report = crash([native(STANDARD[0]), CULPRIT, *destruction(LIBRARY), native("mesh::drop<int>(int)"), OWN_LINE])
    stack = render_text(report).partition("most recent call first\n")[2].splitlines()[:6]
    wanted = ["_M_release", "refine", "~Part0", "… 59 frames of C++ templates and destructors", "drop<int>", "step"]
    assert all(part in line for part, line in zip(wanted, stack, strict=True))
    assert render_text(report, everything=True).count("_Sp_counted") == 41


def test_the_users_own_destructors_stay():
    report = crash([CULPRIT, *destruction(OWN_LIBRARY)[:9], OWN_LINE])
    text = render_text(replace(report, modules=[*report.modules, Module(path=OWN_LIBRARY)]))
    assert all(f"~Part{level}" in text for level in range(3)) and "_Sp_counted" not in text


def test_deep_recursion_in_destructors_is_still_seen():
    assert "above repeat 199 more times" in render_text(crash([CULPRIT, *destruction(LIBRARY)[:3] * 200, OWN_LINE]))


def test_the_users_lines_outlast_the_libraries_in_a_stack_that_must_be_cut():
    frames = [CULPRIT]
    for level in range(12):
        frames += [native(f"call{level}_{at}", f"{SITE}/lib{at}.so") for at in range(9)] + [python(f"own{level}_")]
    text = render_text(crash(frames))
    assert all(f"own{level}_" in text for level in range(12))


def test_the_crashing_function_outlasts_more_of_the_users_lines_than_fit():
    inner = [native(f"helper{at}", f"{SITE}/lib{at}.so") for at in range(3)]
    stack = render_text(crash([*inner, CULPRIT, *(python(f"own{at}_") for at in range(90))])).partition("first\n")[2]
    assert all(name in stack.partition("Verdict")[0] for name in ("helper2", "refine", "own0_", "own89_"))
