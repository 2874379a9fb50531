"""Facts written in a line or two, in the shapes that capture gives them."""

from segdbg.analysis.conclude import analyse
from segdbg.model.facts import Facts, Frame, Interpreter, Mapping, Process, Signal, Thread

PID = 100
LIBC = "/lib/x86_64-linux-gnu/libc.so.6"
PYTHON = "/usr/lib/libpython3.12.so.1.0"
SITE = "/venv/lib/python3.12/site-packages"
EXT = f"{SITE}/pkg/_core.cpython-312-x86_64-linux-gnu.so"
STACK_START, STACK_END = 0x7FFC00000000, 0x7FFC00800000


def native(function, module=EXT, **fields):
    return Frame(kind="native", function=function, module=module, **fields)


def libc(*functions):
    return [native(function, LIBC) for function in functions]


def interpreter(*functions):
    return [native(function, PYTHON) for function in functions]


def python(function="main", file="/app/job.py", line=3, **fields):
    return Frame(kind="python", function=function, file=file, line=line, **fields)


def called_from(*frames):
    return [*interpreter("cfunction_call"), *(frames or [python()]), *interpreter("_PyEval_EvalFrameDefault")]


ABORT = libc("__pthread_kill_implementation", "__GI_raise", "__GI_abort")
CTYPES = [native(None, "/lib/libffi.so.8"), native("ffi_call", "/lib/libffi.so.8"), native(None, "/lib/_ctypes.so")]
IN_EXTENSION = [native("pkg::work()"), *called_from()]


def segv(address, code="SEGV_MAPERR", access="read", **fields):
    return Signal(name="SIGSEGV", code=code, address=None if address is None else hex(address), access=access, **fields)


def sigabrt(sender=PID):
    return Signal(name="SIGABRT", code="SI_TKILL", sender_pid=sender)


def mapping(start, size, permissions="rw-p", path=None, **fields):
    return Mapping(start=hex(start), end=hex(start + size), permissions=permissions, path=path, **fields)


def crash(signal, frames=IN_EXTENSION, *, others=(), gil="held", tid=PID, **fields):
    bounds = {"stack_start": hex(STACK_START), "stack_end": hex(STACK_END)}
    defaults = {
        "kind": "crash",
        "process": Process(pid=PID),
        "interpreter": Interpreter(module=PYTHON),
        "mappings": [mapping(STACK_START, STACK_END - STACK_START, path="[stack]")],
    }
    thread = Thread(tid=tid, crashed=True, gil=gil, frames=frames, **bounds)
    return Facts(signal=signal, threads=[thread, *others], **defaults | fields)


def log(signal, frames=(), **fields):
    return Facts(kind="log", signal=signal, threads=[Thread(crashed=True, frames=list(frames))], **fields)


def hang(*threads, **fields):
    return Facts(**{"kind": "hang", "process": Process(pid=PID)} | fields, threads=list(threads))


def conclude(facts):
    report = analyse(facts)
    assert report.gaps == []
    return report


def found(facts):
    """Each finding's confidence, by id."""
    return {finding.id: finding.confidence for finding in conclude(facts).findings}
