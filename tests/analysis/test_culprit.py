"""The culprit, the user's line, and whose code a frame is."""

import pytest

from segdbg.frames import origins
from segdbg.frames.idle_threads import is_idle
from segdbg.model.facts import Frame, Module, Signal, Thread, Wait
from tests.analysis.builders import (
    ABORT,
    CTYPES,
    EXT,
    IN_EXTENSION,
    PID,
    SITE,
    STACK_START,
    called_from,
    conclude,
    crash,
    interpreter,
    libc,
    log,
    native,
    python,
    segv,
    sigabrt,
)

NULL = segv(8)
GAP = Frame(kind="gap")
IN_PACKAGE = python("forward", f"{SITE}/pkg/nn.py")

CRASHES = {
    "libc's helpers": ([*libc("__strlen_avx2"), *IN_EXTENSION], "pkg::work()"),
    "the interpreter's API": ([*interpreter("PyDict_GetItem"), *IN_EXTENSION], "pkg::work()"),
    "an inlined Py_DECREF": ([native("Py_DECREF", inlined=True), *IN_EXTENSION], "pkg::work()"),
    "NumPy's own Py names": ([native("PyArray_Pack"), *IN_EXTENSION], "PyArray_Pack"),
    "nameless helpers of a fatal log": (
        [*ABORT, native(None), native("QMessageLogger::fatal(char const*, ...) const"), *IN_EXTENSION],
        "pkg::work()",
    ),
    "a Rust panic": (
        [*ABORT, native("std::sys::abort_internal"), native("core::panicking::panic_fmt"), native("pkg::parse")],
        "pkg::parse",
    ),
    "what catches panics is no ending": ([native("pkg::parse"), native("std::panicking::try")], "pkg::parse"),
    "a container's method": ([native("std::vector<int>::back()"), *IN_EXTENSION], "pkg::work()"),
    "a container in another library": (
        [native("std::vector<int>::back()", "/libx.so"), *IN_EXTENSION],
        "std::vector<int>::back()",
    ),
    "a frame with nothing": ([native(None, None), *IN_EXTENSION], "pkg::work()"),
    "JIT code": ([native("__main__::kernel", None), *IN_EXTENSION], "__main__::kernel"),
    "libc by ctypes": ([*libc("__vfprintf_internal", "printf"), *CTYPES, *called_from()], "printf"),
    "the API by ctypes": ([*interpreter("insertdict", "PyDict_SetItem"), *CTYPES, *called_from()], "PyDict_SetItem"),
    "a builtin in a callback": ([*ABORT, *interpreter("os_abort"), *called_from(), *IN_EXTENSION], "os_abort"),
    "the eval loop": ([python(), *interpreter("_PyEval_EvalFrameDefault"), *IN_EXTENSION], "_PyEval_EvalFrameDefault"),
}


def bare(*functions):
    return [native(function, None) for function in functions]


LOGS = {
    "no modules": (bare("raise", "abort", "google::LogMessage::Fail()", "Arena::reserve()"), "Arena::reserve()"),
    "the API with no module": (bare("__memmove_avx_unaligned_erms", "PyBytes_FromString", "read_row"), "read_row"),
    "a handler": (bare("raise", "on_trouble", "<signal handler called>", "Tree::find()"), "Tree::find()"),
    "a handler with no trampoline": (bare("print_backtrace", "segv_handler", None, "Tree::find()"), "Tree::find()"),
    "macOS": (
        [native("_platform_strlen", "libsystem_platform.dylib"), native("PyUnicode_FromString", "Python"), native("f")],
        "f",
    ),
}


@pytest.mark.parametrize("case", CRASHES)
def test_culprit(case):
    frames, function = CRASHES[case]
    assert conclude(crash(NULL, frames)).culprit.function == function


@pytest.mark.parametrize("case", LOGS)
def test_culprit_in_a_log(case):
    frames, function = LOGS[case]
    assert conclude(log(Signal(name="SIGSEGV"), frames)).culprit.function == function


def test_a_nameless_culprit_has_its_package_and_not_its_callers_name():
    facts = crash(
        NULL, [native(None, offset="0x10"), *IN_EXTENSION], modules=[Module(path=EXT, package="p", version="1")]
    )
    culprit = conclude(facts).culprit
    assert (culprit.function, culprit.offset, culprit.package, culprit.version) == (None, "0x10", "p", "1")


@pytest.mark.parametrize(("signal", "frames"), [(NULL, [native(None, None), GAP, *IN_EXTENSION]), (sigabrt(), ABORT)])
def test_a_lost_stack_has_no_culprit(signal, frames):
    assert conclude(crash(signal, frames)).culprit is None


@pytest.mark.parametrize("phase", range(3))
def test_an_overflow_is_the_recursions_wherever_it_stopped(phase):
    cycle = [native("odd"), native("even"), *interpreter("PyObject_Call")] * 30
    names = [native("leaf", "/libleaf.so"), *cycle[phase:]]
    frames = [native(each.function, each.module, sp=hex(STACK_START + 64 * at)) for at, each in enumerate(names)]
    assert conclude(crash(segv(STACK_START - 8), frames)).culprit.function == "even"


LOCATIONS = {
    "past packages": ([IN_PACKAGE, python("train"), python()], "train"),
    "no code of the user's": ([IN_PACKAGE, python("run", "/usr/lib/python3.12/threading.py")], "forward"),
    "past generated code": ([python("__init__", "<string>"), python("train")], "train"),
    "python -c": ([IN_PACKAGE, python("<module>", "<string>")], "<module>"),
    "an installed script": ([IN_PACKAGE, python("<module>", "/venv/bin/pytest")], "forward"),
    "the user's own bin": ([IN_PACKAGE, python("<module>", "/home/me/bin/train")], "<module>"),
    "a spawned worker": (
        [
            IN_PACKAGE,
            python("spawn_main", "/usr/lib/python3.12/multiprocessing/spawn.py"),
            python("<module>", "<string>"),
        ],
        "forward",
    ),
}


@pytest.mark.parametrize("case", LOCATIONS)
def test_python_location(case):
    frames, function = LOCATIONS[case]
    assert conclude(crash(NULL, called_from(*frames))).python_location.function == function


def test_a_workers_line_is_that_of_the_thread_inside_its_library():
    main = Thread(tid=PID, frames=called_from(python("serve")))
    caller = Thread(tid=101, frames=[native("pkg::wait()"), *called_from(python("predict"))])
    location = conclude(crash(NULL, [native("pkg::work()")], tid=102, others=[main, caller])).python_location
    assert (location.function, location.tid) == ("predict", 101)


def test_nothing_waits_on_the_main_thread_at_exit():
    daemon = Thread(tid=101, frames=IN_EXTENSION)
    assert conclude(crash(NULL, [native("pkg::cleanup()")], others=[daemon])).python_location is None


@pytest.mark.parametrize(
    ("file", "origin", "path"),
    [
        ("/app/train.py", "user", None),
        ("/app/lib/python_tools/x.py", "user", None),
        ("<ipython-input-3-ab>", "user", None),
        ("<__array_function__ internals>", "package", None),
        ("<frozen runpy>", "stdlib", None),
        ("/usr/lib64/python3.13t/json/decoder.py", "stdlib", "json/decoder.py"),
        ("/usr/lib/python3/dist-packages/a/b.py", "package", "a/b.py"),
        ("C:\\Python311\\Lib\\site-packages\\a.py", "package", "a.py"),
    ],
)
def test_python_origin(file, origin, path):
    assert (origins.python_origin(file), origins.package_path(file)) == (origins.Origin[origin.upper()], path)


@pytest.mark.parametrize(
    ("thread", "idle"),
    [
        (Thread(wait=Wait(on="sleep")), True),
        (Thread(wait=Wait(on="mutex")), False),
        (Thread(wait=Wait(on="futex"), gil="held"), False),
        (Thread(frames=IN_EXTENSION), False),
        (Thread(frames=[native(None, "/lib/libgomp.so.1"), *libc("start_thread")]), True),
        (Thread(frames=bare("__psynch_cvwait", "_pthread_cond_wait")), True),
        (Thread(frames=[python("wait", "/usr/lib/python3.12/threading.py")]), True),
        (Thread(frames=[python("wait")]), False),
    ],
)
def test_is_idle(thread, idle):
    assert is_idle(thread) is idle


def test_a_log_that_interleaves_does_not_blame_the_extension_that_called_python():
    frames = [*interpreter("list_dealloc"), python("callback"), native("pkg::each()"), *CTYPES, python()]
    assert conclude(log(Signal(name="SIGSEGV"), frames)).culprit.function == "list_dealloc"
