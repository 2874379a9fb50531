"""Functions that turn up in crashes without being the place of the bug.

Each list is regular expressions, split at white space and matched against the whole of a function's bare name, less
the prefixes that glibc and macOS add (`__GI___libc_free` is matched as `free`).
"""

import re


def _names(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns.split()))


# Code calls one of these to die, so all that is further in belongs to the dying, with or without a name.
CHECK_FAILURES = _names(r"""
    assert_fail\w* assert_rtn assert_perror_fail (?:std::)?_*glibcxx_assert_fail std::__replacement_assert
    stack_chk_fail\w* fortify_fail\w* chk_fail
    .*\bLog(?:Message)?(?:Quietly)?Fatal::.* google::LogMessage::(?:Fail|SendToLog|Flush)
    absl::.*LogMessage::(?:Die|Fail\w*) qFatal qAbort qt_assert\w* qt_message_fatal QMessageLogger::fatal
    g_assertion_message\w* ggml_abort OPENSSL_die llvm::report_fatal_error llvm::llvm_unreachable_internal
    arrow::internal::(?:DieWithMessage|InvalidValueOrDie) arrow::Status::Abort ucs_fatal_error\w* kmp_debug_assert
    core::panicking::\w+ std::panicking::(?:begin_panic\w*|rust_panic\w*) rust_panic\w* rust_begin_unwind
    core::(?:option|result)::(?:unwrap|expect)_failed
""")
TERMINATIONS = _names(r"""
    std::terminate std::__terminate cxxabiv1::__terminate gnu_cxx::__verbose_terminate_handler cxa_call_terminate
    clang_call_terminate cxa_pure_virtual demangling_terminate_handler
""")
HEAP_COMPLAINTS = _names(r"malloc_printerr malloc_assert malloc_v?report malloc_zone_error PyMem_DebugCheckAddress")
PYTHON_FATALITIES = _names(r"Py_FatalError\w* Py_FatalRefcountError\w* Py_ExitStatusException PyObject_AssertFailed")
OTHER_ENDINGS = _names(r"""
    abort raise cxa_(?:re)?throw (?:std::)?(?:__1::)?_*throw_\w+ std::rethrow_exception objc_exception_throw
    pthread_exit PyThread_exit_thread std::process::abort alloc::alloc::handle_alloc_error
    gfortran_(?:runtime_error|os_error|stop|error_stop)\w* P?MPI_Abort kmp_fatal
    gomp_v?fatal g_logv? g_log_structured\w*
    c10::(?:\w*Error::\w*Error|ThrowEnforce\w+|detail::torch(?:Check|InternalAssert)Fail)
    .*\b(?:LogMessage|ArrowLog|CerrLog|RayLog|LogFinisher|MessageLogger|FatalLogger|LogFatal(?:::Entry)?)::.*
    absl::.*RawLog\w* tvm::runtime::Backtrace
""")

SIGNAL_TRAMPOLINES = _names(r"<signal\shandler\scalled> restore_rt sigtramp kernel_rt_sigreturn sigaction killpg")
# A log's stack was often printed by a crash handler, which is then on it.
CRASH_HANDLERS = _names(r"""
    (?i:.*(?:\bsig|_sig|signal|sigabrt|sigbus|sigfpe|sigill|segv|(?<!de)fault|crash)_?(?:handler|action)\w*)
    (?i:.*handle_?(?:fatal_?)?(?:sig(?:nal|segv)|segv|crash)\w*) (?i:.*(?:back|stack)_?trace\w*) \w+_segfault
    faulthandler_(?:fatal_error|dump\w+) backward::.* ucs_(?:handle_error|debug_\w+) absl::.*WriteFailureInfo
""")

ALLOCATION = _names(r"""
    malloc calloc realloc c?free memalign posix_memalign aligned_alloc int_(?:malloc|free|realloc|memalign)\w*
    malloc_(?:consolidate|usable_size|trim) unlink_chunk tcache_\w+ munmap_chunk mremap_chunk sysmalloc
    operator\s(?:new|delete).* (?:je|rjem|je_arrow|tc|mi)_\w*(?:alloc|free|tcache|arena|extent)\w* tcmalloc::.*
    (?:tiny|small|nanov2|szone)_(?:malloc|free)\w* free_(?:tiny|small)\w*
""")
PYTHON_ALLOCATION = _names(r"""
    Py(?:Object|Mem)_(?:Debug)?(?:Raw)?(?:Malloc|Calloc|Realloc|Free) pymalloc_\w+ allocate_from_new_pool
    insert_to_(?:free|used)pool
""")

# libc, for stacks that give no module, and for what its headers inline. Any library may have a `start` of its own.
C_LIBRARY = _names(r"""
    (?:platform_)?w?(?:mem(?:cpy|move|set|cmp|r?chr|pcpy)|str(?:n?len|n?cpy|n?cat|n?(?:case)?cmp|r?chr(?:nul)?|str|dup))
    (?:mem(?:cpy|move|set|cmp|r?chr|pcpy)|str(?:n?len|n?cpy|n?cat|n?cmp|r?chr(?:nul)?))_(?:sse|ssse|avx|evex|erms|chk)\w*
    bzero v?(?:f|s|sn)?printf(?:_internal|_chk)? IO_\w+ fclose fwrite fread qsort(?:_r)? msort_with_tmp
    gsignal kill tgkill syscall pthread_\w+ futex_\w+ lll_\w+ message(?:_impl)? fatal
    exit run_exit_handlers call_tls_dtors dl_\w+ dlopen\w* dlclose
    start start_main\w* start_call_main start_thread thread_start clone3?
""")
# These are often linked statically.
COMPILER_RUNTIME = _names(r"""
    cxa_\w+ gxx_personality_v0 Unwind_\w+ execute_native_thread_routine (?:[at]san|ubsan|sanitizer|interceptor)[_:].*
    intel_(?:fast|avx_rep|sse2|ssse3)_\w+
""")
FOREIGN_CALLS = _names(r"ffi_call\w* ffi_closure\w* ctypes_callproc call_function_pointer cdata_call")
EVAL_LOOP = _names(r"PyEval_EvalFrame\w* TAIL_CALL_\w+")

# Library code that is compiled into whoever uses it. Its caller in the same file tells more.
GENERIC_HELPERS = _names(r"""
    <*&?(?:mut\s)?(?:std|gnu_cxx|core|alloc|hashbrown|pybind11|nanobind|pyo3)::.* Pyx_\w+ mm\d*_\w+
""")
