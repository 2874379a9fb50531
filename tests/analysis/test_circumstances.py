"""What led to the fault: each rule beside the things that only look like it."""

import pytest

from segdbg.model.environment import Environment, Usage
from segdbg.model.facts import Interpreter, Module, Process, Thread, Wait
from tests.analysis.builders import (
    ABORT,
    EXT,
    IN_EXTENSION,
    PID,
    PYTHON,
    SITE,
    STACK_START,
    called_from,
    conclude,
    crash,
    found,
    interpreter,
    libc,
    native,
    python,
    segv,
    sigabrt,
)

NULL = segv(8, instruction="mov 0x8(%rax),%rdx", registers={"rax": "0x0"})
OVERFLOW = segv(STACK_START - 8, registers={"rsp": hex(STACK_START)})
STDLIB = "/usr/lib/python3.12"
GOMP, OTHER_GOMP = f"{SITE}/torch/lib/libgomp.so.1", f"{SITE}/scikit_learn.libs/libgomp-a34b3233.so.1.0.0"
HDF5 = f"{SITE}/pkg.libs/libhdf5-0a1b2c3d.so.310"
BLAS = f"{SITE}/numpy.libs/libopenblas-0a1b2c3d.so"
NO_THREAD = "OpenBLAS blas_thread_init: pthread_create failed for thread 3 of 8: Resource temporarily unavailable"
IMPORTLIB = python("_find_and_load", "<frozen importlib._bootstrap>")
IMPORTING = called_from(python("<module>", f"{SITE}/pkg/io/__init__.py"), IMPORTLIB, python())
ON_WORKER = [native("pkg::work()"), native(None, GOMP), *libc("start_thread")]
FORKED = Process(pid=PID, forked=True, parent_threads=8)
TWO_OPENMPS = [Module(path=GOMP), Module(path=OTHER_GOMP)]
WANTS_THE_GIL = {"gil": "waiting", "wait": Wait(on="gil", owner=PID)}
BAD_ALLOC = "terminate called after throwing an instance of 'std::bad_alloc'"
JOINING = [python("_shutdown", f"{STDLIB}/threading.py"), *interpreter("_PyEval_EvalFrameDefault", "Py_FinalizeEx")]


def in_hdf5(frames, signal=NULL, **fields):
    other = Thread(tid=PID + 1, frames=frames, **fields)
    return crash(signal, [native("H5Dread", HDF5), *IN_EXTENSION], gil="released", others=[other])


def in_a_pool(*others_work):
    worker = python("_worker", f"{STDLIB}/concurrent/futures/thread.py")
    other = Thread(tid=PID + 1, frames=[*others_work, worker])
    return crash(NULL, [native("H5Dread", HDF5), *IN_EXTENSION, worker], gil="released", others=[other])


def under(*frames, **fields):
    return crash(NULL, [*frames, *IN_EXTENSION], **fields)


def beside(frames, **thread):
    return crash(NULL, others=[Thread(tid=101, frames=frames, **thread)])


def preloaded(library, frames):
    return crash(NULL, frames, environment=Environment(variables={"LD_PRELOAD": library}))


def limited(used):
    return Environment(usage={"as": Usage(used=used, limit=1000)})


def in_a_fork(*functions, **fields):
    return crash(segv(0x7F00_0000_0990), [*libc(*functions), *IN_EXTENSION], process=FORKED, **fields)


CASES = [
    ("after-fork", "joining a thread that is gone", in_a_fork("__pthread_clockjoin_ex"), "likely"),
    ("after-fork", "joining the child's own", in_a_fork("pthread_join", others=[Thread(tid=101)]), None),
    ("after-fork", "any other fault in libc", in_a_fork("strlen"), None),
    ("during-import", "a module's body", crash(NULL, [native("pkg::init()"), *IMPORTING]), "certain"),
    ("during-import", "another thread's import", beside(IMPORTING), "possible"),
    ("during-import", "a script's top level", crash(NULL, called_from(python("<module>"))), None),
    ("during-gc", "the collector", crash(NULL, interpreter("visit_decref", "gc_collect_main")), "certain"),
    ("during-gc", "a stripped collector", crash(NULL, interpreter=Interpreter(collecting=True)), "likely"),
    (
        "during-gc",
        "another thread's",
        crash(NULL, gil="released", interpreter=Interpreter(collecting=True)),
        "possible",
    ),
    ("during-gc", "a library's own collect", under(native("collect")), None),
    ("during-shutdown", "an atexit handler", crash(NULL, [*IN_EXTENSION, *interpreter("Py_FinalizeEx")]), "certain"),
    ("during-shutdown", "exit on another thread", beside(libc("__run_exit_handlers", "exit")), "certain"),
    ("during-shutdown", "a script that waits for its threads", beside(JOINING), None),
    ("during-shutdown", "a library's own exit", under(native("exit")), None),
    ("missing-gil", "the API, released", under(*interpreter("PyList_New"), gil="released"), "likely"),
    ("missing-gil", "the API, held", under(*interpreter("PyList_New")), None),
    ("missing-gil", "taking the GIL", under(*interpreter("take_gil", "PyGILState_Ensure"), gil="released"), None),
    ("missing-gil", "the raw allocator", under(*libc("free"), *interpreter("PyMem_RawFree"), gil="released"), None),
    ("missing-gil", "no API in use", under(gil="released"), None),
    (
        "missing-gil",
        "the interpreter let go",
        crash(NULL, [*interpreter("os_read"), *called_from()], gil="released"),
        None,
    ),
    ("missing-gil", "the GIL's state is unknown", under(*interpreter("PyList_New"), gil=None), None),
    (
        "missing-gil",
        "a free-threaded build",
        under(*interpreter("PyList_New"), gil="released", interpreter=Interpreter(module=PYTHON, free_threaded=True)),
        None,
    ),
    ("after-fork", "in OpenMP", under(native("GOMP_parallel", GOMP), process=FORKED), "likely"),
    ("after-fork", "in a loop that OpenMP runs", crash(NULL, ON_WORKER, process=FORKED), None),
    ("after-fork", "in OpenMP, unforked", under(native("GOMP_parallel", GOMP)), None),
    ("after-fork", "in BLAS's arithmetic", under(native("dgemm_kernel", BLAS), process=FORKED), "possible"),
    ("after-fork", "in BLAS's pool", under(native("exec_blas_async", BLAS), process=FORKED), "likely"),
    ("resource-limit", "a complaint, and a crash elsewhere", crash(NULL, output_tail=[NO_THREAD]), "possible"),
    ("resource-limit", "a crash in what complained", under(native(None, BLAS), output_tail=[NO_THREAD]), "likely"),
    ("resource-limit", "a complaint at the limit", under(output_tail=[NO_THREAD], environment=limited(990)), "likely"),
    ("concurrent-entry", "HDF5 in a pool with an idle worker", in_a_pool(), "likely"),
    ("concurrent-entry", "HDF5 in a pool with other work", in_a_pool(python("download")), None),
    ("concurrent-entry", "the same function", beside(IN_EXTENSION, gil="released"), "possible"),
    ("concurrent-entry", "another function", beside([native("pkg::other()"), *called_from()]), "possible"),
    ("concurrent-entry", "after the GIL in mid-call", beside(IN_EXTENSION, **WANTS_THE_GIL), "possible"),
    ("concurrent-entry", "after the GIL in Python", beside(called_from(), **WANTS_THE_GIL), None),
    ("concurrent-entry", "anywhere in HDF5", in_hdf5([native("H5Fopen", HDF5), *IN_EXTENSION]), "likely"),
    ("concurrent-entry", "an overflow in HDF5", in_hdf5(IN_EXTENSION, OVERFLOW), "likely"),
    ("concurrent-entry", "just out of HDF5", in_hdf5(IN_EXTENSION), "likely"),
    ("concurrent-entry", "between calls of HDF5", in_hdf5(called_from()), "possible"),
    ("concurrent-entry", "a lock around HDF5", in_hdf5(IN_EXTENSION, wait=Wait(on="futex")), None),
    ("concurrent-entry", "nowhere near HDF5", in_hdf5(called_from(python("report"))), None),
    ("after-fork", "only the output says so", crash(sigabrt(), ABORT, message="in forked subprocess"), "likely"),
    ("missing-gil", "only the output says so", crash(sigabrt(), ABORT, message="without holding the GIL"), "likely"),
    ("duplicate-runtime", "only the output says so", crash(sigabrt(), ABORT, message="OMP: Error #15"), "likely"),
    ("concurrent-entry", "a working pool", beside(ON_WORKER), None),
    ("concurrent-entry", "an idle thread", beside(IN_EXTENSION, wait=Wait(on="futex")), None),
    (
        "concurrent-entry",
        "a lock at work",
        beside([*libc("pthread_mutex_lock"), *IN_EXTENSION], wait=Wait(on="mutex")),
        None,
    ),
    (
        "resource-limit",
        "bad_alloc at the limit",
        crash(sigabrt(), [*ABORT, native("std::terminate()")], message=BAD_ALLOC, environment=limited(990)),
        "certain",
    ),
    ("resource-limit", "NULL at the limit", crash(NULL, environment=limited(990)), "possible"),
    ("resource-limit", "a limit that is far off", crash(NULL, environment=limited(100)), None),
    ("duplicate-runtime", "a crash in one", under(native(None, GOMP), modules=TWO_OPENMPS), "likely"),
    ("duplicate-runtime", "one only started the thread", crash(NULL, ON_WORKER, modules=TWO_OPENMPS), "possible"),
    ("duplicate-runtime", "neither is on the stack", under(modules=TWO_OPENMPS), None),
    ("duplicate-runtime", "there is only one", under(native(None, GOMP), modules=TWO_OPENMPS[:1]), None),
    (
        "preloaded-library",
        "through a link",
        preloaded("libtool.so", [native("flush", "/opt/libtool.so.1.2")]),
        "likely",
    ),
    (
        "preloaded-library",
        "it only started the thread",
        preloaded("libtool.so", [native("pkg::work()"), native("wrap", "/opt/libtool.so"), *libc("start_thread")]),
        "possible",
    ),
    ("preloaded-library", "an allocator", preloaded("libjemalloc.so.2", [native("free", "/l/libjemalloc.so.2")]), None),
    ("preloaded-library", "not on the stack", preloaded("libtool.so", IN_EXTENSION), None),
    ("gpu-runtime", "in the driver", under(native("cuLaunchKernel", "/usr/lib/libcuda.so.550.54")), "possible"),
    ("gpu-runtime", "only loaded", under(modules=[Module(path="/usr/lib/libcuda.so.1")]), None),
    (
        "gpu-runtime",
        "launches are synchronous already",
        under(native(None, "/usr/lib/libcuda.so.1"), environment=Environment(variables={"CUDA_LAUNCH_BLOCKING": "1"})),
        None,
    ),
]


@pytest.mark.parametrize(("rule", "_", "facts", "confidence"), CASES, ids=[f"{case[0]}: {case[1]}" for case in CASES])
def test_circumstance(rule, _, facts, confidence):
    assert found(facts).get(rule) == confidence


@pytest.mark.parametrize(
    ("frames", "module"),
    [
        ([native("pkg::init()"), *IMPORTING], "pkg.io"),
        ([native("PyInit__core", EXT), *called_from(IMPORTLIB, python())], "pkg._core"),
        (called_from(IMPORTLIB, python(source="import yaml.cyaml as c")), "yaml.cyaml"),
    ],
)
def test_the_module_being_imported_is_named(frames, module):
    assert conclude(crash(NULL, frames)).findings[1].summary.endswith(f"importing {module}")


def test_rocm_gets_its_own_variable():
    finding = conclude(under(native("hipLaunchKernel", "/opt/rocm/lib/libamdhip64.so.6"))).findings[-1]
    assert "AMD_SERIALIZE_KERNEL=3" in finding.advice


@pytest.mark.parametrize(("asked", "advice"), [(2**31, "Raise the limit"), (2**63 - 8, "Check the size")])
def test_a_limit_is_not_blamed_for_refusing_an_absurd_size(asked, advice):
    message = f"memory allocation of {asked} bytes failed"
    (finding,) = conclude(crash(sigabrt(), [*ABORT, *IN_EXTENSION], message=message, environment=limited(9))).findings
    assert finding.advice.startswith(advice)


def test_a_daemon_thread_ended_at_exit_gets_its_advice_once():
    frames = [*ABORT, *libc("std::terminate()", "__pthread_exit"), *IN_EXTENSION]
    facts = crash(sigabrt(), frames, tid=101, others=[Thread(tid=PID)], interpreter=Interpreter(finalizing=True))
    advised = [(finding.id, bool(finding.advice)) for finding in conclude(facts).findings]
    assert advised == [("uncaught-exception", True), ("during-shutdown", False)]
