"""One small pure rule per finding."""

from collections.abc import Callable

from segdbg.analysis.rules import (
    aborts,
    concurrency,
    control_flow,
    deadlock,
    heap,
    instructions,
    loaded_libraries,
    mappings,
    outside_signals,
    phases,
    pointers,
    resources,
    toolkit,
)
from segdbg.model.facts import Facts
from segdbg.model.report import Finding

Rule = Callable[[Facts], Finding | None]

# What the fault was. The first that is more than possible stands alone, so the specific come before the general:
# a stack can overflow inside malloc, and a fault inside malloc is at a NULL or wild address too.
FAULTS: tuple[Rule, ...] = (
    outside_signals.sent_by_process,
    outside_signals.out_of_memory,
    control_flow.stack_overflow,
    control_flow.bad_jump,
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
    concurrency.missing_gil,
    toolkit.toolkit_mismatch,
    loaded_libraries.preloaded_library,
    loaded_libraries.duplicate_runtime,
    concurrency.after_fork,
    resources.resource_limit,
    concurrency.concurrent_entry,
    phases.during_import,
    phases.during_shutdown,
    phases.during_gc,
    loaded_libraries.gpu_runtime,
)
