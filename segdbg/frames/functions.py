"""Well-known native functions, told by their names.

Each list is regular expressions, split at white space and matched against the whole of a function's bare name, less
the prefixes that glibc and macOS add (`__GI___libc_free` is matched as `free`).
"""

import re
from functools import lru_cache

from segdbg.frames.libraries import any_of
from segdbg.model.facts import Frame
from segdbg.native.symbols.shorten import bare_name

_ALIAS_PREFIX = re.compile(r"^_*(?:GI_+)?(?:libc_)?")


ABORT = any_of("abort")
RAISE = any_of("raise")
THREAD_KILL = any_of("pthread_kill")
CHECK_FAILURES = any_of(r"""
    assert_fail\w* assert_rtn assert_perror_fail (?:std::)?_*glibcxx_assert_fail std::__replacement_assert
    stack_chk_fail\w* fortify_fail\w* chk_fail
    .*\bLog(?:Message)?(?:Quietly)?Fatal::.* google::LogMessage::(?:Fail|SendToLog|Flush)
    absl::.*LogMessage::(?:Die|Fail\w*) qFatal qAbort qt_assert\w* qt_message_fatal QMessageLogger::fatal
    g_assertion_message\w* ggml_abort OPENSSL_die llvm::report_fatal_error llvm::llvm_unreachable_internal Tcl_Panic\w*
    arrow::internal::(?:DieWithMessage|InvalidValueOrDie) arrow::Status::Abort ucs_fatal_error\w* kmp_debug_assert
    core::panicking::\w+ std::panicking::(?:begin_panic\w*|rust_panic\w*) rust_panic\w* rust_begin_unwind
    core::(?:option|result)::(?:unwrap|expect)_failed
""")
TERMINATIONS = any_of(r"""
    std::terminate std::__terminate cxxabiv1::__terminate gnu_cxx::__verbose_terminate_handler cxa_call_terminate
    clang_call_terminate cxa_pure_virtual demangling_terminate_handler
""")
HEAP_COMPLAINTS = any_of(r"malloc_printerr malloc_assert malloc_v?report malloc_zone_error PyMem_DebugCheckAddress")
PYTHON_FATALITIES = any_of(r"Py_FatalError\w* Py_FatalRefcountError\w* Py_ExitStatusException PyObject_AssertFailed")
OTHER_ENDINGS = any_of(rf"""
    {ABORT.pattern} {RAISE.pattern}
    cxa_(?:re)?throw (?:std::)?(?:__1::)?_*throw_\w+ std::rethrow_exception objc_exception_throw
    pthread_exit PyThread_exit_thread std::process::abort alloc::alloc::handle_alloc_error
    gfortran_(?:runtime_error|os_error|stop|error_stop)\w* P?MPI_Abort kmp_fatal
    gomp_v?fatal g_logv? g_log_structured\w*
    c10::(?:\w*Error::\w*Error|ThrowEnforce\w+|detail::torch(?:Check|InternalAssert)Fail)
    .*\b(?:LogMessage|ArrowLog|CerrLog|RayLog|LogFinisher|MessageLogger|FatalLogger|LogFatal(?:::Entry)?)::.*
    absl::.*RawLog\w* tvm::runtime::Backtrace
""")
# Code calls one of these to end the process, so every frame further in is only carrying that out.
ENDINGS = (CHECK_FAILURES, TERMINATIONS, HEAP_COMPLAINTS, PYTHON_FATALITIES, OTHER_ENDINGS)

# The code that a signal handler returns to. glibc does not export its name, so a log may give it the name of the
# function that lies before it in the library: those are the second line.
SIGNAL_TRAMPOLINES = any_of(r"""
    <signal\shandler\scalled> restore_rt sigtramp kernel_rt_sigreturn
    sigaction killpg funlockfile L_unlock_\d+
""")
# A log's stack was often printed by a crash handler, which is then on it. The three lists go from sure to loose:
# glog's and Abseil's own handlers, names that handlers usually have, and names that need other evidence too.
GLOG_HANDLERS = any_of(r".*(?:FailureSignalHandler|WriteFailureInfo|CallPreviousHandler).*")
CRASH_HANDLERS = any_of(rf"""
    {GLOG_HANDLERS.pattern}
    (?i:.*(?:\bsig|_sig|signal|sigabrt|sigbus|sigfpe|sigill|segv|(?<!de)fault|crash)_?(?:handler|action)\w*)
    (?i:.*handle_?(?:fatal_?)?(?:sig(?:nal|segv)|segv|crash)\w*) (?i:.*(?:back|stack)_?trace\w*) \w+_segfault
    faulthandler_(?:fatal_error|dump\w+) backward::.* ucs_(?:handle_error|debug_\w+)
""")
POSSIBLE_HANDLERS = any_of(r"(?i:.{0,200}(?:handler|signal|segv|segfault|crash).*)")

ALLOCATION = any_of(r"""
    malloc calloc realloc c?free memalign posix_memalign aligned_alloc int_(?:malloc|free|realloc|memalign)\w*
    malloc_(?:consolidate|usable_size|trim) unlink_chunk tcache_\w+ munmap_chunk mremap_chunk sysmalloc
    operator\s(?:new|delete).* (?:je|rjem|je_arrow|tc|mi)_\w*(?:alloc|free|tcache|arena|extent)\w* tcmalloc::.*
    (?:tiny|small|nanov2|szone)_(?:malloc|free)\w* free_(?:tiny|small)\w*
""")
PYTHON_ALLOCATION = any_of(r"""
    Py(?:Object|Mem)_(?:Debug)?(?:Raw)?(?:Malloc|Calloc|Realloc|Free) pymalloc_\w+ allocate_from_new_pool
    insert_to_(?:free|used)pool
""")

# libc's functions. The list is used only where a frame has no module or was inlined from a header, because any
# other library may have a `start` or a `fatal` of its own.
C_LIBRARY = any_of(r"""
    (?:platform_)?w?(?:mem(?:cpy|move|set|cmp|r?chr|pcpy)|str(?:n?len|n?cpy|n?cat|n?(?:case)?cmp|r?chr(?:nul)?|str|dup))
    (?:mem(?:cpy|move|set|cmp|r?chr|pcpy)|str(?:n?len|n?cpy|n?cat|n?cmp|r?chr(?:nul)?))_(?:sse|ssse|avx|evex|erms|chk)\w*
    platform_\w+\$VARIANT\$\w+
    bzero v?(?:f|s|sn)?printf(?:_internal|_chk)? IO_\w+ fclose fwrite fread qsort(?:_r)? msort_with_tmp
    gsignal kill tgkill syscall wait4 waitpid pthread_\w+ futex_\w+ lll_\w+ message(?:_impl)? fatal
    exit run_exit_handlers call_tls_dtors dl_\w+ dlopen\w* dlclose
    start start_main\w* start_call_main start_thread thread_start clone3?
""")
# The compilers' support code, which is often linked statically, so that the module does not give it away.
COMPILER_RUNTIME = any_of(r"""
    cxa_\w+ gxx_personality_v0 Unwind_\w+ execute_native_thread_routine (?:[at]san|ubsan|sanitizer|interceptor)[_:].*
    intel_(?:fast|avx_rep|sse2|ssse3)_\w+
""")
FOREIGN_CALLS = any_of(r"ffi_call\w* ffi_closure\w* ctypes_callproc call_function_pointer cdata_call")
FORKING = any_of(r"fork run_(?:pre|post)?fork_handlers")
EXITING = any_of(r"exit run_exit_handlers cxa_finalize\w* dl_fini")

EVAL_LOOP = any_of(r"PyEval_EvalFrame\w* TAIL_CALL_\w+")
EVAL_API = any_of(r"PyEval_.*")
IMPORTING = any_of(r"PyInit_\w+ PyImport_LoadDynamic\w+ imp_(?:create|exec)_dynamic\w* import_find_and_load")
COLLECTING = any_of(r"gc_collect\w* PyGC_Collect\w* collect(?:_generations|_with_callback)? Py_RunGC")
FINALIZING = any_of(r"Py_Finalize(?:Ex)? Py_Exit PyAtExit_Call atexit_callfuncs finalize_modules PyImport_Cleanup")

# What binding generators put between Python's call and the function that the user wrote. A lambda that the user
# binds is named after the module's init function, and is not among these.
BINDING_GLUE = any_of(r"""
    <*(?:pybind11|nanobind|boost::python|pyo3)::.* nb_func_\w+ pybind11_meta_call (?:.*::)?_*py(?:function|method)_\w+
    .*::_*py(?:function|method)_\w+::\{+closure.* std::panic(?:king)?::(?:catch_unwind|try)(?:::do_call)? rust_try
    .*::(?:__INVENTORY|\w*DEF|ITEMS)::trampoline Pyx_\w*(?:Call|call)\w* Pyx_(?:Coroutine|Generator)_\w+
""")
# Library code that is compiled into whoever uses it. Its caller in the same library says more about the bug.
GENERIC_HELPERS = any_of(r"""
    <*&?(?:mut\s)?(?:std|gnu_cxx|core|alloc|hashbrown|pybind11|nanobind|pyo3)::.* Pyx_\w+ mm\d*_\w+
    aarch64_(?:cas|swp|ld[a-z]+)\d+_\w+
""")


@lru_cache(maxsize=8192)
def plain_name(function: str | None) -> str:
    """The name as the lists above have it; empty for a nameless frame."""
    if not function or function == "<signal handler called>":
        return function or ""
    return _ALIAS_PREFIX.sub("", bare_name(function))


def is_named(frame: Frame, *lists: re.Pattern[str]) -> bool:
    """Whether it is a native frame whose function is in one of the lists."""
    name = plain_name(frame.function)
    return frame.kind == "native" and any(names.fullmatch(name) for names in lists)
