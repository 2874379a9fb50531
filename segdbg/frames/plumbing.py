"""Plumbing: frames that a crash passes through but that are seldom its cause, such as libc and the interpreter."""

import re

from segdbg.frames import functions, libraries
from segdbg.frames.functions import is_named
from segdbg.model.facts import Facts, Frame

_RUNTIME_LIBRARIES = (
    libraries.C_RUNTIME,
    libraries.CXX_RUNTIME,
    libraries.ALLOCATORS,
    libraries.OWN_PRELOADS,
    libraries.CRASH_REPORTERS,
)
_RUNTIME_FUNCTIONS = (
    *functions.ENDINGS,
    functions.SIGNAL_TRAMPOLINES,
    functions.ALLOCATION,
    functions.COMPILER_RUNTIME,
    functions.FOREIGN_CALLS,
)
_INTERPRETER_SOURCE = re.compile(r"(?:^|/)(?:(?:Objects|Python|Parser|Programs)/[\w/.]+\.[ch]|Include/[\w/]+\.h)$")
# musl's and glibc's, as a debugger prints them.
_C_LIBRARY_SOURCE = re.compile(
    r"^(?:\./)?(?:src/(?:malloc|string|signal|exit|thread|stdio|internal)/(?:\w+/)?\w+\.[chs]$|arch/\w+/\w+_arch\.h)"
    r"|^\.\./sysdeps/"
)
_GLUE_SOURCE = re.compile(r"/(?:pybind11|nanobind)/(?:\w+/)?\w+\.(?:h|cpp)$|/pyo3-(?:ffi-)?\d[\w.]*/src/")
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
    r"|visit_decref|subtract_refs|gc_collect_main|pymalloc_(?:alloc|free)|object_vacall|_?TAIL_CALL_[\w.]+"
)


def is_blank(frame: Frame) -> bool:
    return frame.function is None and frame.module is None


def is_runtime(frame: Frame) -> bool:
    """Whether it is in libc, the C++ runtime or an allocator, or in code that aborts, unwinds or reports a crash."""
    if (frame.module is None or frame.inlined) and is_named(frame, functions.C_LIBRARY):
        return True
    if frame.module is None and _C_LIBRARY_SOURCE.search(frame.file or ""):
        return True
    return libraries.belongs_to(frame.module, *_RUNTIME_LIBRARIES) or is_named(frame, *_RUNTIME_FUNCTIONS)


def is_foreign_call(frame: Frame) -> bool:
    """Whether it is the bridge by which ctypes or cffi lets Python call any C function."""
    if is_named(frame, functions.FOREIGN_CALLS) or libraries.library_name(frame.module) == "libffi":
        return True
    # cffi's wheels have libffi linked in and stripped, so its frames there have no names.
    return frame.function is None and libraries.library_name(frame.module) == "_cffi_backend"


def is_glue(frame: Frame) -> bool:
    """Whether pybind11, nanobind, PyO3 or Cython made it, to carry a call between Python and the user's function."""
    in_its_source = frame.kind == "native" and _GLUE_SOURCE.search(frame.file or "")
    return bool(in_its_source) or is_named(frame, functions.BINDING_GLUE)


def is_library_code(frame: Frame) -> bool:
    """Whether it is glue, or a helper such as `std::vector`'s, which is compiled into whoever uses it."""
    return is_glue(frame) or is_named(frame, functions.GENERIC_HELPERS) or is_inlined_api(frame)


def is_plumbing(frame: Frame, facts: Facts) -> bool:
    if is_blank(frame) or is_runtime(frame) or is_foreign_call(frame):
        return True
    return is_interpreter(frame, facts) or is_inlined_api(frame)


def is_python_api(function: str | None) -> bool:
    """Whether this is one of CPython's own `Py` names, which its headers also inline into extensions."""
    return bool(function and _API_NAME.match(function))


def is_inlined_api(frame: Frame) -> bool:
    return frame.inlined and is_python_api(frame.function)


def is_interpreter(frame: Frame, facts: Facts) -> bool:
    """Whether a native frame is in CPython itself. Its extension modules (mmap, _ctypes) are not."""
    if frame.kind != "native":
        return False
    function = frame.function or ""
    if frame.module is None:  # a log may give only a name, or only a source file
        in_its_source = bool(frame.file and _INTERPRETER_SOURCE.search(frame.file))
        return in_its_source or is_python_api(function) or bool(_INTERPRETER_INTERNALS.fullmatch(function))
    # CPython is C, so a C++ name belongs to a program that has it linked in.
    if "::" in function:
        return False
    if facts.interpreter and frame.module == facts.interpreter.module:
        return True
    return libraries.is_python_library(frame.module)
