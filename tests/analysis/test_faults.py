"""What the fault was: each rule beside the things that only look like it."""

import pytest
from msgspec.structs import replace

from segdbg.model.environment import Environment, Usage
from segdbg.model.facts import Facts, Frame, Process, Signal
from segdbg.render.headline import what_happened
from tests.analysis.builders import (
    ABORT,
    CTYPES,
    IN_EXTENSION,
    STACK_END,
    STACK_START,
    called_from,
    conclude,
    crash,
    found,
    interpreter,
    libc,
    log,
    mapping,
    native,
    python,
    segv,
    sigabrt,
)

HEAP = mapping(0x55D0_1234_0000, 0x100000, path="[heap]")
FILE = 0x7F00_0000_0000
POISON = 0x4141414141414141
ASAN = "/usr/lib/libasan.so.8"
BAD_FREE = "free(): invalid pointer"
STALE = "SUMMARY: AddressSanitizer: heap-use-after-free"
IMPORT = interpreter(*["_PyObject_VectorcallTstate"] * 5, "PyImport_ImportModuleLevelObject")
PANIC = "thread '<unnamed>' panicked at src/lib.rs:4:5:\nindex out of bounds"


def at(pointer):
    return {"registers": {"rsp": hex(pointer)}}


def through(address, instruction, **registers):
    return crash(
        segv(address, instruction=instruction, registers={name: hex(each) for name, each in registers.items()})
    )


def aborted(frames, message=None):
    return crash(sigabrt(), [*ABORT, *frames, *IN_EXTENSION], message=message)


def refused(address, instruction, **fields):
    return segv(address, "SI_KERNEL", instruction=instruction, **fields)


def sigbus(**file):
    signal = Signal(name="SIGBUS", code="BUS_ADRERR", address=hex(FILE + 0x2000), access="read")
    return crash(signal, mappings=[mapping(FILE, 0x4000, "rw-s", **file)])


def sigill(instruction, *flags):
    signal = Signal(name="SIGILL", code="ILL_ILLOPN", instruction=instruction)
    return crash(signal, environment=Environment(cpu_flags=list(flags)))


def killed(oom_killed):
    return Facts(kind="killed", signal=Signal(name="SIGKILL"), process=Process(pid=1, oom_killed=oom_killed))


CASES = {
    "a field of NULL": (through(0x18, "mov 0x18(%rax),%rdx", rax=0), {"null-dereference": "certain"}),
    "an element of NULL": (through(0x18, "mov (%rax,%rcx,8),%rdx", rax=0, rcx=3), {"null-dereference": "certain"}),
    "a small pointer": (through(0x49, "mov 0x8(%rax),%rdx", rax=0x41), {"wild-address": "certain"}),
    "a pointer of -1": (through(7, "mov 0x8(%rax),%rdx", rax=2**64 - 1), {"wild-address": "certain"}),
    "either may be the pointer": (through(9, "mov (%rax,%rcx,1),%dl", rax=0, rcx=9), {"null-dereference": "likely"}),
    "the operand that faulted": (through(9, "movsb (%rsi),(%rdi)", rsi=FILE, rdi=9), {"wild-address": "certain"}),
    "a small address and no registers": (crash(segv(0x18)), {"null-dereference": "likely"}),
    "a guard region": (crash(segv(FILE), mappings=[mapping(FILE, 0x4000)]), {"wild-address": "likely"}),
    "a check that only the output tells of": (aborted([], PANIC), {"failed-check": "likely"}),
    "a bad free that only the output tells of": (aborted([], BAD_FREE), {"heap-corruption": "likely"}),
    "a bad free in a stripped libc": (aborted(libc(None, "free"), BAD_FREE), {"heap-corruption": "certain"}),
    "a sanitizer that only the output tells of": (aborted([], STALE), {"heap-corruption": "likely"}),
    "a sanitizer on the stack too": (aborted([native(None, ASAN)], STALE), {"heap-corruption": "certain"}),
    "a sanitizer whose words were lost": (aborted([native("__asan_report_load4", ASAN)]), {"failed-check": "certain"}),
    "a second free whose words were lost": (
        aborted([native("__asan::ReportDoubleFree(unsigned long)", ASAN)]),
        {"heap-corruption": "certain"},
    ),
    "a sanitizer that only started the thread": (aborted([native("work"), native(None, ASAN)]), {}),
    "nested imports in a log": (log(Signal(name="SIGSEGV"), IMPORT * 15), {}),
    "a header before NULL": (crash(segv(2**64 - 8)), {"null-dereference": "likely"}),
    "the kernel's 0 is not NULL": (log(segv(0, "SI_KERNEL", None)), {"wild-address": "possible"}),
    "a log's bare 0 may be the kernel's": (log(segv(0, None, None)), {"null-dereference": "possible"}),
    "a non-canonical address": (crash(refused(POISON, "mov (%rax),%rdx")), {"wild-address": "certain"}),
    "a non-canonical rbp gives SIGBUS": (
        crash(Signal(name="SIGBUS", code="SI_KERNEL", address=hex(POISON), instruction="mov 0x8(%rbp),%rax")),
        {"wild-address": "certain"},
    ),
    "a misaligned movaps is not wild": (
        crash(refused(0x55D0_1234_0008, "movaps %xmm0,(%rdi)"), mappings=[HEAP]),
        {"misaligned-access": "certain"},
    ),
    "movaps on garbage is": (crash(refused(POISON, "movaps %xmm0,(%rdi)")), {"wild-address": "certain"}),
    "a log's address may be a sender's pid": (log(segv(0x3E8_0000_1234, None, None)), {"wild-address": "possible"}),
    "a pointer cut by ctypes": (
        crash(segv(0x1234_0010), [*libc("getc"), *CTYPES, *called_from()], mappings=[HEAP]),
        {"truncated-pointer": "likely"},
    ),
    "a small number that matches nothing": (crash(segv(0x7654_0010), mappings=[HEAP]), {"wild-address": "certain"}),
    "a small number where everything matches": (
        crash(segv(0x7654_0010), mappings=[mapping(FILE, 8 << 30)]),
        {"wild-address": "certain"},
    ),
    "a real low address, without PIE": (
        crash(segv(0x40_0100, "SEGV_ACCERR", "write"), mappings=[mapping(0x40_0000, 0x1000, "r--p", "/bin/python")]),
        {"write-to-read-only": "certain"},
    ),
    "a file that the core left out": (
        crash(segv(FILE, "SEGV_ACCERR", "write"), mappings=[mapping(FILE, 0x1000, "???p", "/data/x")]),
        {"write-to-read-only": "likely"},
    ),
    "a guard page is not read-only": (
        crash(segv(FILE, "SEGV_ACCERR", "write"), mappings=[mapping(FILE, 0x1000, "---p")]),
        {"wild-address": "likely"},
    ),
    "a push past the stack's end, in malloc": (
        crash(segv(STACK_START - 8, access="write", **at(STACK_START)), [*libc("malloc"), *IN_EXTENSION]),
        {"stack-overflow": "certain"},
    ),
    "one huge frame": (
        crash(
            segv(STACK_START - (32 << 20), **at(STACK_START - (32 << 20))),
            [native("big", sp=hex(STACK_START - (32 << 20))), native("caller", sp=hex(STACK_END - 4096))],
        ),
        {"stack-overflow": "certain"},
    ),
    "an overrun off the stack's other end": (
        crash(segv(STACK_END, **at(STACK_END - 512))),
        {"wild-address": "certain"},
    ),
    "a garbage stack pointer": (crash(segv(0x5000_0000_0000, **at(0x5000_0000_0000))), {"wild-address": "certain"}),
    "deep recursion in a log": (log(Signal(name="SIGSEGV"), [native("walk")] * 60), {"stack-overflow": "likely"}),
    "NULL at the bottom of deep recursion": (log(segv(8), [native("walk")] * 60), {"null-dereference": "likely"}),
    "a NULL callback": (
        crash(segv(0, access="execute"), [native(None, None, pc="0x0"), *IN_EXTENSION]),
        {"bad-jump": "certain"},
    ),
    "a NULL callback in a log": (
        log(Signal(name="SIGSEGV"), [native(None, None, pc="0x0"), native("emit")]),
        {"bad-jump": "certain"},
    ),
    "a return to garbage": (crash(refused(None, "ret")), {"bad-jump": "certain"}),
    "a call to garbage": (crash(refused(None, "call *%rax")), {"bad-jump": "likely"}),
    "a virtual call on NULL": (crash(segv(0x10, instruction="call *0x10(%rax)")), {"null-dereference": "likely"}),
    "a file that shrank": (sigbus(path="/data/x", file_size=10), {"truncated-mapping": "certain"}),
    "a full /dev/shm": (sigbus(path="/dev/shm/x", file_size=0x4000, free_space=0), {"truncated-mapping": "likely"}),
    "a memory error": (crash(Signal(name="SIGBUS", code="BUS_MCEERR_AR", address=hex(FILE))), {}),
    "a small /dev/shm alone": (
        crash(segv(0), environment=Environment(usage={"shm": Usage(used=64 << 20, limit=64 << 20)})),
        {"null-dereference": "certain"},
    ),
    "a floating-point trap": (crash(Signal(name="SIGFPE", code="FPE_FLTDIV", instruction="divsd %xmm1,%xmm0")), {}),
    "a SIGFPE raised on purpose": (crash(Signal(name="SIGFPE", code="SI_TKILL", sender_pid=100)), {}),
    "AVX-512 on an AVX2 machine": (sigill("vaddps %zmm0,%zmm1,%zmm2", "avx"), {"illegal-instruction": "certain"}),
    "an instruction that the CPU has": (sigill("vaddps %ymm0,%ymm1,%ymm2", "avx"), {"illegal-instruction": "likely"}),
    "ud2 is deliberate": (sigill("ud2", "avx"), {"failed-check": "likely"}),
    "an assert whose words were lost": (
        crash(sigabrt(), [*ABORT, *libc("__assert_fail"), *IN_EXTENSION]),
        {"failed-check": "certain"},
    ),
    "a plain abort": (crash(sigabrt(), [*ABORT, *IN_EXTENSION]), {}),
    "a panic that was survived": (crash(segv(8), message=PANIC), {"null-dereference": "likely"}),
    "another process's words": (
        crash(sigabrt(), [*ABORT, native("std::terminate()"), *IN_EXTENSION], message=PANIC),
        {"uncaught-exception": "certain"},
    ),
    "glibc's own assertion": (
        crash(sigabrt(), [*ABORT, *libc("__malloc_assert", "malloc"), *IN_EXTENSION]),
        {"heap-corruption": "certain"},
    ),
    "a fault in a stripped free": (crash(segv(8), [*libc(None, "free"), *IN_EXTENSION]), {"heap-corruption": "likely"}),
    "a fault in memcpy": (crash(segv(8), [*libc("memcpy"), *IN_EXTENSION]), {"null-dereference": "likely"}),
    "a fault in Python's allocator": (
        crash(segv(FILE), [*interpreter("_PyObject_Malloc"), *IN_EXTENSION]),
        {"heap-corruption": "likely"},
    ),
    "faulthandler's banner": (log(Signal(name="SIGABRT"), message="Fatal Python error: Aborted"), {}),
    "sent by another": (crash(Signal(name="SIGSEGV", code="SI_USER", sender_pid=7)), {"sent-by-process": "certain"}),
    "sent by itself": (crash(Signal(name="SIGSEGV", code="SI_USER", sender_pid=100)), {}),
    "an abort in another PID namespace": (crash(sigabrt(sender=1), [*ABORT, *IN_EXTENSION]), {}),
    "an out-of-memory kill": (killed(True), {"out-of-memory": "certain"}),
    "a kill that was not counted": (killed(False), {}),
    "a kill with no count to read": (killed(None), {"out-of-memory": "possible"}),
}


@pytest.mark.parametrize("case", CASES)
def test_fault(case):
    facts, expected = CASES[case]
    assert found(facts) == expected


@pytest.mark.parametrize(
    ("instruction", "value", "words"),
    [
        ("idiv %rcx", 0, "was divided by zero"),
        ("idiv %rcx", 2**64 - 1, "was divided by -1"),
        ("idiv %ecx", 2**32 - 1, "was divided by -1"),
        ("idivq (%rcx)", 0, "by zero, or"),
    ],
)
def test_a_division_names_its_divisor_only_where_it_is_known(instruction, value, words):
    signal = Signal(name="SIGFPE", code="FPE_INTDIV", instruction=instruction, registers={"rcx": hex(value)})
    assert words in conclude(crash(signal)).findings[0].summary


def test_a_jump_with_no_caller_is_not_called_a_null_callback():
    frames = [native(None, None, pc="0x0"), Frame(kind="gap"), python()]
    (finding,) = conclude(crash(segv(0, access="execute"), frames)).findings
    assert "return address" in finding.evidence[0]
    assert "NULL" not in finding.summary


def test_pyqt_is_not_blamed_for_an_exception_in_a_slot():
    frames = [*ABORT, native("QMessageLogger::fatal(char const*, ...) const"), native("pyqt5_err_print()")]
    assert "sys.excepthook" in conclude(crash(sigabrt(), frames)).findings[0].advice


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("heap-use-after-free on address 0x602000000030", {"heap-corruption": "certain"}),
        ("attempting double-free on 0x602000000010 in thread T0:", {"heap-corruption": "certain"}),
        ("attempting free on address which was not malloc()-ed: 0x7ffc", {"heap-corruption": "certain"}),
        ("stack-buffer-overflow on address 0x7ffc00000028", {"failed-check": "certain"}),
        ("global-buffer-overflow on address 0x55d012340028", {"failed-check": "certain"}),
        ("stack-overflow on address 0x7ffc00000028", {"stack-overflow": "certain"}),
        ("out of memory: allocator is trying to allocate 0x10 bytes", {"resource-limit": "likely"}),
        ("SEGV on unknown address", {}),
    ],
)
@pytest.mark.parametrize("start", ["", "ERROR: ", "SUMMARY: "])
def test_a_sanitizers_words(start, error, expected):
    assert found(log(None, [native("pkg::work()")], message=f"{start}AddressSanitizer: {error}")) == expected


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("*** stack smashing detected ***: terminated", "failed-check"),
        ("pure virtual method called\nterminate called without an active exception", "uncaught-exception"),
        ("thread 'main' has overflowed its stack\nfatal runtime error: stack overflow", "stack-overflow"),
        ("LLVM ERROR: Cannot select: intrinsic", "failed-check"),
        ("memory allocation of 64 bytes failed", "resource-limit"),
    ],
)
def test_dying_words_alone_name_the_cause(message, cause):
    assert list(found(log(Signal(name="SIGABRT"), message=message))) == [cause]


@pytest.mark.parametrize(
    ("message", "earlier"),
    [
        ("free(): invalid pointer", False),
        ("Fatal Python error: _PyMem_DebugRawFree: bad ID: Allocated using API '!', verified using API 'm'", False),
        ("malloc(): corrupted top size", True),
    ],
)
def test_a_refused_pointer_is_not_put_down_to_earlier_damage(message, earlier):
    (finding,) = conclude(crash(sigabrt(), [*ABORT, *IN_EXTENSION], message=message)).findings
    assert ("earlier" in finding.summary) == earlier


@pytest.mark.parametrize(
    ("process", "command"),
    [
        (Process(argv=["worker"], job_argv=["make", "a b"], is_child=True), "make 'a b'"),
        (Process(argv=["venv/bin/python", "job.py"]), "venv/bin/python job.py"),
        (Process(job_argv=["python", "-c", "import x\nx.run()"]), "THE SAME COMMAND"),
    ],
)
def test_the_guard_is_advised_with_the_users_own_command(process, command):
    (finding,) = conclude(replace(crash(segv(FILE)), process=process)).findings
    assert f"`segdbg run --guard -- {command}`" in finding.advice


@pytest.mark.parametrize(("between", "who"), [([], "pkg::work"), (interpreter("PyMutex_Unlock"), "the interpreter")])
def test_a_fatal_error_is_its_callers(between, who):
    frames = [*ABORT, *interpreter("fatal_error", "_Py_FatalErrorFunc"), *between, *IN_EXTENSION]
    assert conclude(crash(sigabrt(), frames)).findings[0].summary.startswith(who)


def test_recursion_through_an_extension_names_the_python_function_in_it():
    frames = [native("pkg::each()"), python("visit")] * 50
    assert (
        "the Python function visit recurses too" in conclude(log(Signal(name="SIGSEGV"), frames)).findings[0].evidence
    )


@pytest.mark.parametrize("target", [0x41, FILE])
def test_the_reason_for_a_bad_call_is_only_offered(target):
    (finding,) = conclude(crash(segv(target, access="execute"), [native(None, None), *IN_EXTENSION])).findings
    shown, offered = finding.summary.split(". ")
    assert shown == f"a call to {target:#x}, which holds no code" and "may be" in offered


@pytest.mark.parametrize(
    ("message", "title"),
    [
        ("terminate called after throwing an instance of 'int'", "uncaught C++ exception"),
        ("terminate called without an active exception", "std::terminate with no exception"),
        ("pure virtual method called\nterminate called without an active exception", "pure virtual method called"),
        ("Terminating app due to uncaught exception 'NSRangeException'", "uncaught Objective-C exception"),
        (None, "std::terminate was called"),
    ],
)
def test_the_headline_names_an_exception_only_if_there_was_one(message, title):
    assert what_happened(conclude(aborted([native("std::terminate()")], message))) == f"SIGABRT: {title}"


def test_a_shallow_recursion_is_not_blamed_for_an_overflow():
    frames = [native("big", sp=hex(STACK_START))]
    frames += [native("walk", sp=hex(STACK_START + 200_000 + 64 * depth)) for depth in range(10)]
    (finding,) = conclude(crash(segv(STACK_START - 8, **at(STACK_START)), frames)).findings
    assert finding.summary == "the thread's stack ran out"


def test_a_long_chain_of_different_python_functions_is_not_recursion():
    frames = [frame for depth in range(50) for frame in (python(f"step{depth}"), *interpreter("_PyEval_Vector"))]
    (finding,) = conclude(crash(segv(STACK_START - 8, **at(STACK_START)), frames)).findings
    assert "deeply nested calls" in finding.summary
