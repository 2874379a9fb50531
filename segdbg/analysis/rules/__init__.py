"""One small pure rule per finding."""

from collections.abc import Callable

from segdbg.analysis.rules import (
    aborts,
    control,
    deadlock,
    heap,
    instructions,
    loaded,
    mappings,
    outside,
    phases,
    pointers,
    resources,
    threads,
    toolkit,
)
from segdbg.model.facts import Facts
from segdbg.model.report import Finding

Rule = Callable[[Facts], Finding | None]

# What the fault was. The first that is more than possible stands alone, so the specific come before the general:
# a stack can overflow inside malloc, and a fault inside malloc is at a NULL or wild address too.
FAULTS: tuple[Rule, ...] = (
    outside.sent_by_process,
    outside.out_of_memory,
    control.stack_overflow,
    control.bad_jump,
    pointers.truncated_pointer,
    heap.heap_corruption,
    aborts.fatal_python_error,
    aborts.uncaught_exception,
    aborts.failed_check,
    mappings.truncated_mapping,
    instructions.integer_division,
    instructions.illegal_instruction,
    pointers.write_to_read_only,
    pointers.misaligned_access,
    pointers.null_dereference,
    pointers.wild_address,
)

# What led to it. Among equally confident findings, this is the order shown.
CIRCUMSTANCES: tuple[Rule, ...] = (
    deadlock.deadlock,
    threads.missing_gil,
    toolkit.toolkit_mismatch,
    loaded.preloaded_library,
    loaded.duplicate_runtime,
    threads.after_fork,
    resources.resource_limit,
    threads.concurrent_entry,
    phases.during_import,
    phases.during_shutdown,
    phases.during_gc,
    loaded.gpu_runtime,
)
