"""Whose code a frame is. Analysis and the views both ask, and a log may give only a name or only a path."""

import re
from functools import lru_cache

from segdbg.frames.libraries import base_name, is_python_library
from segdbg.model.facts import Facts, Frame, Thread

_INSTALLED = re.compile(r".*(?:^|/)(?:(?:site|dist)-packages|[^/]+\.egg)/(?P<rest>.+)")
_STDLIB = re.compile(
    r".*(?:^|/)(?:lib(?:64)?/python(?:\d\.\d+t?|\d+t?\.zip)|(?i:c?python)[\d.-]*/Lib)/(?P<rest>.+)",
)
# Code compiled from a string is named in angle brackets. These are typed by a person; the rest is generated.
_TYPED_IN = ("<string>", "<stdin>", "<console>", "<input>", "<python-input", "<ipython-input", "<cell", "<doctest")

_INTERPRETER_SOURCE = re.compile(r"(?:^|/)(?:(?:Objects|Python|Parser|Programs)/[\w/.]+\.[ch]|Include/[\w/]+\.h)$")
_API_FAMILIES = (
    "Arg Bool Buffer ByteArray Bytes CFunction CMethod Callable Capsule Cell Code Codec Complex Context Coro Descr "
    "Dict Err Eval Exception Float Frame Function GC GILState Gen Import Index Interpreter InterpreterState Iter List "
    "Long Mapping Marshal Mem MemoryView Method Module Mutex Number OS Object Run Runtime Sequence Set Slice "
    "StructSequence Sys Thread ThreadState TraceBack Trash Tuple Type Unicode Vectorcall Weakref"
)
# Extensions borrow the prefix (PyArray_, PyInit_, PySide), so `Py` alone tells nothing.
_API_NAME = re.compile(rf"_?Py(?:{'|'.join(_API_FAMILIES.split())})?_\w+")
_INTERPRETER_INTERNALS = re.compile(
    r"(?:cfunction|method|slot|wrap|builtin|pymain|faulthandler)_(?:call|vectorcall|tp|nb|sq|mp|exec|run|main|fatal)\w*"
    r"|call_function|do_call_core|function_code_fastcall|type_call|run_mod|run_eval_code_obj|pyrun_file|t_bootstrap"
    r"|pythread_wrapper|take_gil|drop_gil|subtype_dealloc|(?:list|dict|tuple|frame|none)_?dealloc|insertdict"
    r"|visit_decref|subtract_refs|gc_collect_main|pymalloc_(?:alloc|free)|object_vacall"
)

_WAITING_CALL = re.compile(
    r"(?:_|GI_|libc_|new_)*(?:"
    r"futex\w*|pthread_cond_\w*wait\w*|pthread_\w*join\w*|(?:do_futex|sem)_\w*wait\w*|(?:clock_)?nanosleep\w*|u?sleep"
    r"|p?poll|p?select|epoll_p?wait2?|accept4?|recv(?:from|msg)?|wait(?:4|id|pid)|pause|sig(?:timed)?wait\w*"
    r"|sched_yield|psynch_cvwait|semwait_signal|workq_kernreturn|mach_msg2?_trap|kevent"
    r"|gomp_(?:team_|simple_)?barrier_wait\w*|do_spin|do_wait|kmp_\w*(?:wait|barrier|suspend)\w*|blas_thread_server"
    r")(?:\W.*)?"
)
_THREAD_POOLS = ("libgomp", "libomp", "libiomp", "libtbb")
_C_LIBRARY = ("libc.", "libc-", "libpthread", "libsystem_")
_WAITING_PYTHON = {"wait", "_wait_for_tstate_lock", "join", "get", "select", "poll", "accept", "_worker", "_recv"}
_FRAMES_OF_A_WAIT = 4


@lru_cache(maxsize=4096)
def python_origin(file: str | None) -> str:
    """`user`, `stdlib` or `package`. Code with no file is not claimed as the user's."""
    if not file:
        return "package"
    if file.startswith("<frozen "):
        return "stdlib"
    if file.startswith("<"):
        return "user" if file.startswith(_TYPED_IN) else "package"
    path = file.replace("\\", "/")
    if _INSTALLED.match(path):
        return "package"
    return "stdlib" if _STDLIB.match(path) else "user"


def package_path(file: str | None) -> str | None:
    """The part after site-packages or the standard library's folder; None for any other file."""
    path = (file or "").replace("\\", "/")
    found = _INSTALLED.match(path) or _STDLIB.match(path)
    return found["rest"] if found else None


def is_python_api(function: str | None) -> bool:
    """Whether this is one of CPython's own `Py` names, which its headers also inline into extensions."""
    return bool(function and _API_NAME.match(function))


def is_interpreter(frame: Frame, facts: Facts) -> bool:
    """Whether a native frame is in CPython itself. Its extension modules (mmap, _ctypes) are not."""
    if frame.kind != "native":
        return False
    function = frame.function or ""
    if frame.module is None:
        in_its_source = bool(frame.file and _INTERPRETER_SOURCE.search(frame.file))
        return in_its_source or is_python_api(function) or bool(_INTERPRETER_INTERNALS.fullmatch(function))
    # CPython is C, so a C++ name belongs to a program that has it linked in.
    if "::" in function:
        return False
    if facts.interpreter and frame.module == facts.interpreter.module:
        return True
    return is_python_library(frame.module)


def is_idle(thread: Thread) -> bool:
    """Whether it is waiting for something to do. A thread that wants the GIL or a mutex has work, and is not."""
    if thread.crashed or thread.gil in ("held", "waiting"):
        return False
    if thread.wait:
        return thread.wait.on not in ("gil", "mutex")
    native = [frame for frame in thread.frames if frame.kind == "native"]
    if native:
        return _is_in_waiting_call(native) or _spins_in_pool(native)
    return any(
        frame.function in _WAITING_PYTHON and python_origin(frame.file) == "stdlib" for frame in thread.frames[:1]
    )


def _is_in_waiting_call(native: list[Frame]) -> bool:
    names = [frame.function or "" for frame in native]
    if any("take_gil" in name for name in names[: 2 * _FRAMES_OF_A_WAIT]):
        return False
    return any(_WAITING_CALL.fullmatch(name) for name in names[:_FRAMES_OF_A_WAIT])


def _spins_in_pool(native: list[Frame]) -> bool:
    """A pool's worker spins between jobs, with no frames but the pool's own."""
    libraries = [base_name(frame.module or "") for frame in native]
    outside_libc = [name for name in libraries if not name.startswith(_C_LIBRARY)]
    return bool(outside_libc) and all(name.startswith(_THREAD_POOLS) for name in outside_libc)
