"""Packages that do not fit together, and the healthy cases that look the same."""

import struct
import sys

import pytest
from msgspec.structs import replace

from segdbg.frames.commands import is_worker
from segdbg.model.environment import Environment
from segdbg.model.facts import Binding, Mismatch, Module, Process
from tests.analysis.builders import EXT, PID, SITE, called_from, conclude, crash, found, native, segv, sigabrt
from tests.capture.environment.trees import Tree, build
from tests.harness import findings

SIZE_CHANGED = "RuntimeWarning: {} size changed, may indicate binary incompatibility. Expected 144 from C header"
OURS = 'extern "C" { int *table() { static int one; return &one; } int look() { return *table(); } }'
THEIRS = 'extern "C" int *table() { return 0; }'
FAULT = 'extern "C" int look() { return *(volatile int *)0; }'


@pytest.fixture
def site(segdbg):
    """Installs a wheel with one library, and returns the library's path."""
    folder = segdbg.folder / "lib" / "site-packages"

    def install(name, version, source, headers="", file="core.so"):
        built = build(segdbg.folder / "built.so", source).read_bytes()
        Tree(segdbg.folder).wheel(name, version, {f"{name}/{file}": built}, site="/lib/site-packages", headers=headers)
        return str(folder / name / file)

    return install


def run(segdbg, first, second, mode="RTLD_LOCAL"):
    code = f"import ctypes; ctypes.CDLL({first!r}, ctypes.{mode}); ctypes.CDLL({second!r}).look()"
    return segdbg.crash(sys.executable, "-c", code, env={"PYTHONPATH": str(segdbg.folder / "lib" / "site-packages")})


def test_a_function_that_another_package_took_over(segdbg, site):
    first, *_ = run(segdbg, site("video", "0.6", THEIRS), site("tables", "1.1", OURS), "RTLD_GLOBAL")["findings"]
    assert (first["id"], first["confidence"]) == ("symbol-clash", "likely")
    assert "video 0.6's copy of table" in first["summary"] and "tables before video" in first["advice"]


def test_a_name_that_two_packages_keep_apart_is_no_clash(segdbg, site):
    ours = site("tables", "1.1", OURS.replace("return *table()", "return table()[1L << 40]"))
    assert set(findings(run(segdbg, site("video", "0.6", THEIRS), ours))) == {"wild-address"}


def test_two_copies_of_the_same_code_are_no_clash(segdbg, site):
    helper = """#include <cstdio>
        extern "C" int report(int n) { for (int i = 0; i < n; i++) printf("%d", i), puts("a"), puts("b"); return n; }
    """
    ours = site("tables", "1.1", helper + 'extern "C" int look() { return report(1) + *(volatile int *)0; }')
    report = run(segdbg, site("video", "0.6", f"{THEIRS}\n{helper}"), ours, "RTLD_GLOBAL")
    assert set(findings(report)) == {"null-dereference"}


SHAPES = """
    struct Shape { virtual int area(); int *size; };
    int Shape::area() { return *size; }
    extern "C" Shape *make() { return new Shape(); }
    extern "C" int measure(Shape *shape) { return shape->area() + 1; }
"""


def test_an_object_of_another_copy_of_the_library_is_no_clash(segdbg, site):
    maker, user = (site(name, "1", SHAPES + f"int {name};", file=f"libshapes-{n}.so") for n, name in enumerate("ab"))
    code = f"from ctypes import *; make = CDLL({maker!r}).make; make.restype = POINTER(c_int); "
    report = segdbg.crash(sys.executable, "-c", code + f"CDLL({user!r}).measure(make())")
    assert findings(report) == {"duplicate-runtime": "likely", "null-dereference": "certain"}
    assert "copy of libshapes" in report["findings"][0]["summary"] and report["bindings"] == []


def test_a_virtual_method_that_is_bound_across_is_a_clash(segdbg, site):
    theirs = "struct Shape { virtual int area(); }; int Shape::area() { return *(volatile int *)0; }"
    ours = SHAPES + 'extern "C" int look() { return measure(make()); }'
    report = run(segdbg, site("video", "0.6", theirs), site("tables", "1.1", ours), "RTLD_GLOBAL")
    assert findings(report)["symbol-clash"] == "likely"


MAPS = f"{SITE}/maps/trace.so"
OVERWRITTEN = Module(path=EXT, package="Shapes", version="1.1", installer="pip", conda_package="shapes=1.0")


@pytest.mark.parametrize(
    ("signal", "on_stack", "confidence"),
    [
        (segv(8), [EXT, MAPS], "likely"),
        (segv(8), [EXT], "possible"),
        (segv(8), [MAPS], "possible"),
        (sigabrt(), [EXT, MAPS], "possible"),
        (segv(8), [f"{SITE}/other/core.so"], None),
    ],
)
def test_a_package_that_pip_has_overwritten(signal, on_stack, confidence):
    modules = [OVERWRITTEN, Module(path=MAPS, package="maps", installer="conda", requires=["Shapes"])]
    report = conclude(crash(signal, [*(native("work", path) for path in on_stack), *called_from()], modules=modules))
    mixed = [each for each in report.findings if each.id == "mixed-install"]
    assert [each.confidence for each in mixed] == ([confidence] if confidence else [])
    assert all("uninstall -y Shapes && conda install --force-reinstall shapes=1.0" in each.advice for each in mixed)


def test_two_copies_that_pip_and_conda_brought_have_one_cause():
    bundled = replace(OVERWRITTEN, path=f"{SITE}/Shapes.libs/libgeo-0123abcd.so.3.10")
    modules = [bundled, Module(path="/env/lib/libgeo-3.9.1.so", package="geo", installer="conda")]
    first, fault = conclude(crash(segv(0), [native("walk", each.path) for each in modules], modules=modules)).findings
    assert (first.id, fault.id) == ("mixed-install", "null-dereference")
    assert "libgeo-3.9.1.so called libgeo-0123abcd.so.3.10" in first.evidence[-1]


def test_advice_names_the_package_that_it_is_built_on(segdbg, site):
    user = site("events", "20.6", FAULT, "Requires-Dist: Greenlet\nRequires-Dist: numpy\n")
    (finding,) = run(segdbg, site("greenlet", "3.0", THEIRS), user)["findings"]
    assert "version of events, or of greenlet, which" in finding["advice"]


@pytest.mark.parametrize(("needs", "is_broken"), [("greenlet<2", True), ("greenlet>=2", False)])
def test_a_broken_requirement(segdbg, site, needs, is_broken):
    user = site("events", "20.6", FAULT, f"Requires-Dist: {needs}\n")
    first, *_ = run(segdbg, site("greenlet", "3.0", THEIRS), user)["findings"]
    assert (first["id"] == "abi-mismatch") == is_broken
    assert ("events 20.6 asks for greenlet <2, but runs with greenlet 3.0" in first["summary"]) == is_broken


@pytest.mark.parametrize(("imports", "is_old"), [("numpy.core.multiarray", True), ("numpy._core.multiarray", False)])
def test_a_build_for_numpy_1(segdbg, site, imports, is_old):
    source = f'{FAULT} const char *names[] = {{"_ARRAY_API", "{imports}"}};'
    report = run(segdbg, site("numpy", "2.0.2", THEIRS), site("mesh", "0.2", source, file="core.abi3.so"))
    assert ("pip install 'numpy<2'" in report["findings"][0]["advice"]) == is_old


def test_a_warning_names_both_packages_and_leads():
    facts = crash(
        segv(0x78),
        output_tail=[SIZE_CHANGED.format("greenlet.greenlet")],
        modules=[Module(path=EXT, package="gevent", version="20.6.2")],
        environment=Environment(packages={"gevent": "20.6.2", "greenlet": "0.4.17"}),
    )
    first, fault = conclude(facts).findings
    assert first.id == "abi-mismatch" and "gevent 20.6.2" in first.summary and "greenlet 0.4.17" in first.summary
    assert (fault.id, fault.advice) == ("null-dereference", None)


@pytest.mark.parametrize(("requires", "confidence"), [([], "possible"), (["scikit-learn"], "likely")])
def test_a_warning_is_not_held_against_a_stranger(requires, confidence):
    modules = [
        Module(path=EXT, package="mesh", requires=requires),
        Module(path=f"{SITE}/sklearn/tree.so", package="scikit-learn"),
    ]
    report = conclude(crash(segv(0), output_tail=[SIZE_CHANGED.format("sklearn.tree.Tree")], modules=modules))
    (finding,) = (each for each in report.findings if each.id == "abi-mismatch")
    assert finding.confidence == confidence and ("mesh" in finding.summary) == bool(requires)
    assert "pip install" not in finding.advice


@pytest.mark.parametrize(
    ("signal", "module", "confidence"),
    [(segv(0), EXT, "likely"), (sigabrt(), EXT, "possible"), (segv(0), f"{SITE}/outer/loop.so", "possible")],
)
def test_a_broken_requirement_explains_only_a_misreading_in_that_call(signal, module, confidence):
    mismatch = Mismatch(module=module, needs="numpy", wanted="<2", installed="2.1", source="metadata")
    report = conclude(crash(signal, mismatches=[mismatch]))
    assert [each.confidence for each in report.findings if each.id == "abi-mismatch"] == [confidence]


def test_a_foreign_copy_does_not_explain_a_signal_that_was_sent():
    binding = Binding(function="f", module=EXT, provider=f"{SITE}/video/core.so", own_copy=EXT, is_running=True)
    assert "symbol-clash" in found(crash(segv(0), bindings=[binding]))
    assert "symbol-clash" not in found(crash(sigabrt(sender=7), bindings=[binding]))


def test_a_harmless_warning_or_anothers_signal_is_no_mismatch():
    assert "abi-mismatch" not in found(crash(segv(0), output_tail=[SIZE_CHANGED.format("numpy.ufunc")]))
    assert "abi-mismatch" not in found(crash(sigabrt(sender=7), output_tail=[SIZE_CHANGED.format("greenlet.greenlet")]))


@pytest.mark.parametrize(
    ("bits", "said"),
    [
        (b"some tex", "the text 'some tex'"),
        (struct.pack("<d", 2.5), "floating-point number 2.5"),
        (struct.pack("<2f", 0.1, 7.0), "numbers 0.1 and 7"),
        (b"\xdd" * 8, "freed memory"),
        (b"abcdeU\0\0", None),  # an ordinary address of the heap
    ],
)
def test_what_a_bad_pointer_holds(bits, said):
    (finding,) = conclude(crash(segv(int.from_bytes(bits, "little")))).findings
    assert said in finding.summary if said else "The pointer" not in finding.summary


@pytest.mark.parametrize(
    "argv",
    [
        ["gunicorn: worker [app]"],
        ["python", "-u", "-c", "import sys;exec(eval(sys.stdin.readline()))"],
        ["python", "-m", "ipykernel_launcher", "-f", "kernel.json"],
    ],
)
def test_advice_never_repeats_a_workers_command(argv):
    def advice(**known):
        return conclude(crash(segv(1 << 40), process=Process(pid=PID, argv=argv, **known))).findings[0].advice

    assert is_worker(argv) and "-- THE SAME COMMAND" in advice()
    assert "--guard -- serve 'my app'`" in advice(job_argv=["serve", "my app"])
