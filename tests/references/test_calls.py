"""Lost references in real jobs: what `run` and the guard say, and the call that `investigate` finds."""

import json
import sys
import zipfile

import pytest

from tests.harness import findings, frames
from tests.interpreters import build_of, found_interpreters
from tests.references.mistakes import MISTAKES, SOURCE, Mistake, build

heavy = pytest.mark.heavy
ONE_OF_EACH = {build_of(each): each for each in found_interpreters()}
WITH_MORTAL_NONE = [python for name, python in ONE_OF_EACH.items() if name in ("3.8", "3.9", "3.10", "3.11")]
IN_CI = ("method", "passed to an unseen owner")


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folders = {}

    def folder(python):
        if python not in folders:
            folders[python] = tmp_path_factory.mktemp("careless")
            build(python, folders[python])
        return {"PYTHONPATH": str(folders[python])}

    return folder


@pytest.fixture
def investigate(segdbg, built):
    def run(mistake, python=sys.executable):
        script = segdbg.script(mistake.script)
        done = segdbg("investigate", "--offline", "--format", "json", "--", python, script, env=built(python))
        assert "Traceback" not in done.stderr
        return done.returncode, json.loads(done.stdout)

    return run


def assert_found(mistake, status, report):
    error = report["memory_error"]
    dropped, finding = error["dropped"], report["findings"][0]
    assert dropped, report["investigation"]["notes"]
    native = dropped["frames"][0]
    assert (status, error["kind"], error["object_type"]) == (0, "reference-count", mistake.object_type)
    assert native["function"] == mistake.function
    # All of kind_of is inlined from Python's header, so it may have no line of its own.
    assert native["file"] == str(SOURCE) or (mistake.function, native["file"]) == ("kind_of", None)
    assert frames(dropped, "python")[0]["source"].endswith("# lost")
    assert finding["id"] == "reference-count" and mistake.function in finding["summary"]
    assert dropped["how"] != "released" or mistake.function in SOURCE.read_text().splitlines()[native["line"] - 1]
    assert dropped["how"] == (mistake.how if report["environment"]["machine"] == "x86_64" else dropped["how"])


@pytest.mark.parametrize("name", [pytest.param(name, marks=[] if name in IN_CI else heavy) for name in MISTAKES])
def test_the_call_is_found(investigate, segdbg, name):
    if name == "None" and sys.version_info >= (3, 12):
        pytest.skip("None is immortal")
    assert_found(MISTAKES[name], *investigate(MISTAKES[name]))
    assert name != "method" or "certain: box_peek" in segdbg("show").stdout
    assert "Lost at" in segdbg("show").stdout and "Where the reference was lost" in segdbg("show", "--all").stdout
    segdbg("bundle")
    with zipfile.ZipFile(next(segdbg.folder.glob("*.zip"))) as bundle:
        assert json.loads(bundle.read("report.json"))["memory_error"]["dropped"]["how"]


@heavy
@pytest.mark.parametrize("name", ["attribute", "after a callback", "in a thread", "kept and released", IN_CI[1]])
@pytest.mark.parametrize("python", [each for name, each in ONE_OF_EACH.items() if "t" not in name], ids=build_of)
def test_on_every_interpreter(investigate, name, python):
    assert_found(MISTAKES[name], *investigate(MISTAKES[name], python))


@heavy
@pytest.mark.parametrize("python", [each for name, each in ONE_OF_EACH.items() if "t" in name], ids=build_of)
def test_a_free_threaded_python_is_said_to_be_out_of_reach(investigate, python):
    _, report = investigate(MISTAKES["subscript"], python)
    assert any("free-threaded" in note for note in report["investigation"]["notes"])


@heavy
def test_nobody_is_accused_where_two_calls_could_be_it(investigate):
    job = """
    box = careless.Box(0)
    held = [careless.Box] * 200
    for _ in range(400):
        careless.hide(careless.Box)
        careless.kind_of(box)
        careless.unhide()
    del held
    """
    _, report = investigate(Mistake("", "", "", job))
    assert report["memory_error"]["dropped"] is None
    assert any("was not found" in note for note in report["investigation"]["notes"])
    assert "segdbg investigate" not in report["findings"][0]["advice"]


@heavy
@pytest.mark.parametrize("order", ["careless.pop() careless.first(rows)", "careless.first(rows) careless.pop()"])
def test_a_loss_that_looks_like_a_healthy_call_is_named_with_it(investigate, order):
    job = (
        "rows = [Row(1)]\ncareless.push(rows[0])\n" + "".join(f"work()\n{each}\n" for each in order.split()) + "work()"
    )
    _, report = investigate(Mistake("", "", "", job))
    notes = " ".join(report["investigation"]["notes"])
    assert report["memory_error"]["dropped"] is None and "first at " in notes and "pop at " in notes


@heavy
def test_a_loss_just_after_an_unseen_owner_has_taken_the_object_is_named_with_its_release(investigate):
    job = """
    rows = [Row(1)]
    work()
    careless.pin(rows[0])
    careless.first(rows)
    work()
    careless.unpin(rows[0])
    print(rows)
    """
    _, report = investigate(Mistake("", "", "", job))
    notes = " ".join(report["investigation"]["notes"])
    assert report["memory_error"]["dropped"] is None and "first at " in notes and "unpin at " in notes


IN_ONE_INSTRUCTION = "list(map(careless.{}, map(careless.same, rows)))"
UNSEEN_OWNERS = {
    "unhide": "copy = careless.wrap_first(rows)\ncareless.hide_first(rows)",
    "reveal": IN_ONE_INSTRUCTION.format("hide"),
    "unstash": IN_ONE_INSTRUCTION.format("stash"),
}


@heavy
@pytest.mark.parametrize("release", UNSEEN_OWNERS)
def test_an_unseen_owner_is_not_accused_where_its_taking_the_object_hid_the_loss(investigate, release):
    job = f"rows = [Row(1)]\nwork()\n{UNSEEN_OWNERS[release]}\nwork()\ncareless.{release}()\ncopy = work()\nprint(rows)"
    _, report = investigate(Mistake("", "", "", job))
    notes = " ".join(report["investigation"]["notes"])
    assert report["memory_error"]["dropped"] is None and f"{release} at " in notes and "may rightly own it" in notes


@heavy
def test_a_pointer_that_was_never_used_is_not_blamed(investigate):
    job = "rows = [Row(1)]\ncareless.watch(rows[0])\nwork()\ncareless.replace_first(rows)"
    error = investigate(Mistake("", "", "", job))[1]["memory_error"]
    assert (error["kind"], error["dropped"]) == ("reference-count", None)


@heavy
def test_an_object_that_has_moved_has_lost_no_reference(segdbg, built):
    script = segdbg.script("import careless; careless.grow()")
    report = segdbg.crash(sys.executable, script, options=["--guard-all"], env=built(sys.executable))
    assert report["memory_error"]["kind"] == "use-after-free" and "reference-count" not in findings(report)


@pytest.mark.parametrize("flags", [[], ["-X", "dev"]], ids=["plain", "with Python's allocator"])
def test_deep_containers_are_still_freed_in_turns_under_the_guard(segdbg, built, flags):
    script = segdbg.script("""
        import careless, threading
        def nest():
            for wrap in (lambda x: [x], lambda x: (x,), lambda x: {1: x}, lambda x: careless.Chain([x])):
                nested = None
                for _ in range(20_000):
                    nested = wrap(nested)
            del nested
            print("freed")
        threading.stack_size(1 << 18)
        threading.Thread(target=nest).start()
    """)
    if sys.version_info[:2] == (3, 13):
        pytest.skip("it nests 10,000 deep before it takes turns")
    done = segdbg("run", "--guard-all", "--", sys.executable, *flags, script, env=built(sys.executable))
    assert (done.returncode, done.stdout) == (0, "freed\n")


@pytest.mark.parametrize(("name", "held_by"), [("subscript", "list"), ("attribute", "tuple")])
def test_the_guard_sees_through_free_lists_and_blames_no_release(segdbg, built, name, held_by):
    script = segdbg.script(MISTAKES[name].script)
    report = segdbg.crash(sys.executable, script, options=["--guard-all"], env=built(sys.executable))
    error, first = report["memory_error"], report["findings"][0]
    assert (error["kind"], error["object_type"]) == ("reference-count", MISTAKES[name].object_type)
    assert (error["held_by"], error["dropped"]) == (held_by, None)
    assert (first["id"], first["confidence"]) == ("reference-count", "certain")
    assert "segdbg investigate" in first["advice"] and "use-after-free" not in findings(report)
    shown = segdbg("show").stdout
    assert "Died at" in shown and "Freed at" not in shown and "alive" not in shown


def test_run_sees_a_live_container_hold_a_freed_object(segdbg, built):
    job = (
        "table = {'rows': [(1,) * len(work()[:55])]}\ncareless.first(table['rows'])\nctypes.pythonapi.PyObject_Repr(8)"
    )
    script = segdbg.script(Mistake("", "", "", "import ctypes\n" + job).script)
    report = segdbg.crash(sys.executable, script, env=built(sys.executable))
    error = report["memory_error"]
    assert (error["kind"], error["object_type"], error["held_by"]) == ("reference-count", "tuple", "list")
    assert (report["findings"][0]["id"], report["findings"][0]["confidence"]) == ("reference-count", "likely")


@pytest.mark.parametrize(
    ("name", "summary", "python"),
    [
        ("static class", "the class careless.Box has run out of references", sys.executable),
        *(("None", "None has run out of references", python) for python in WITH_MORTAL_NONE[-1:]),
    ],
)
def test_run_sees_a_constant_or_a_class_run_out(segdbg, built, name, summary, python):
    report = segdbg.crash(python, segdbg.script(MISTAKES[name].script), env=built(python))
    assert (report["findings"][0]["summary"], report["findings"][0]["confidence"]) == (summary, "certain")
    assert [bool(each["advice"]) for each in report["findings"]].count(True) == 1


def test_a_crash_in_a_dying_object_is_no_lost_reference(segdbg):
    script = segdbg.script("""
        import ctypes, weakref
        class Row: pass
        def work():
            first, second = Row(), Row()
            work.watch = weakref.ref(second, lambda _: ctypes.pythonapi.PyObject_Repr(8))
        work()
    """)
    report = segdbg.crash(sys.executable, script)
    assert report["memory_error"] is None and "reference-count" not in findings(report)
