"""The stack ran out, or execution went where there is no code."""

from segdbg.analysis import faults, wording
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.overflow import (
    Consumer,
    fills_the_stack,
    nested_imports,
    overflow_confidence,
    recursing_python,
    stack_consumer,
)
from segdbg.analysis.pointer_contents import what_it_holds
from segdbg.frames.origins import Origin, package_path, python_origin
from segdbg.frames.plumbing import is_blank, is_interpreter
from segdbg.frames.stacks import crashed_call, main_thread, python_frames
from segdbg.model.causes import CERTAIN, LIKELY, Cause
from segdbg.model.facts import Facts

_MANY_FRAMES = 30  # of Python: enough to be why the interpreter's functions repeat
_WHY_A_BAD_CALL = (
    "The pointer may be stale (a freed callback, an unloaded library), overwritten, or misread by libraries that clash"
)


@finds(Cause.STACK_OVERFLOW)
def stack_overflow(facts: Facts) -> Diagnosis | None:
    confidence = overflow_confidence(facts)
    if confidence is None or faults.was_sent(facts):
        return None
    consumer, thread = stack_consumer(facts), facts.crashed_thread
    if consumer and consumer.repeats and not fills_the_stack(consumer, facts):
        consumer = None
    on_main = thread is not None and thread is main_thread(facts)
    size = facts.environment.limits.get("stack") if on_main else None
    if not on_main and thread and thread.stack_start and thread.stack_end:
        size = int(thread.stack_end, 16) - int(thread.stack_start, 16)
    stack = f"the thread's {wording.size(size)} stack" if size else "the thread's stack"
    if consumer and nested_imports(consumer, facts):
        remedy = "Import the innermost modules first, on the main thread. "
    else:
        remedy = "Look for endless recursion, or very deeply nested input. " if not consumer or consumer.repeats else ""
    if on_main or facts.kind == "log":
        # Suggest eight times the present size, and at least 64 MiB. ulimit counts in KiB.
        remedy += f"If it only needs more room, raise the limit: `ulimit -s {max(size or 0, 8 << 20) * 8 >> 10}`"
    else:
        remedy += (
            "If it only needs more room, enlarge the stack before the thread starts: threading.stack_size(256 << 20) "
            "for Python's threads, OMP_STACKSIZE or RUST_MIN_STACK for those runtimes' own."
        )
    summary = f"{stack} ran out{_by_whom(consumer, facts)}"
    return Diagnosis(confidence, summary, _stack_evidence(facts, consumer), remedy)


@finds(Cause.BAD_JUMP)
def bad_jump(facts: Facts) -> Diagnosis | None:
    if faults.failed_signature_check(facts):
        return _smashed_stack(facts, "a function's return address was changed, and the CPU refused its signature")
    if not faults.is_memory_fault(facts):
        return None
    if faults.is_protection_fault(facts):
        return _jump_to_invalid_address(facts)
    if not faults.fetched_code(facts):
        return None
    target = facts.fault_address if facts.fault_address is not None else faults.program_counter(facts)
    if target is None:
        return None
    mapping = facts.mapping_at(target)
    there = f"is in {wording.mapping_name(mapping)} and is not code" if mapping else "holds no code"
    if faults.is_alignment_fault(facts):
        there = "is not aligned as every instruction is"
    # A call leaves its return address on the stack, so the caller shows. A bad return leaves nothing.
    if facts.kind != "log" and not faults.lacks_native_stack(facts) and all(map(is_blank, crashed_call(facts)[1:2])):
        return _smashed_stack(facts, f"execution went to {target:#x}, which {there}, and no caller shows")
    if target == 0:
        summary, advice = "a NULL function pointer was called (address 0x0)", wording.report_it(facts)
    else:
        summary = f"a call to {target:#x}, which {there}. {_WHY_A_BAD_CALL}"
        advice = "If you gave native code a callback or object, keep a reference to it. " + wording.report_it(facts)
    return Diagnosis(CERTAIN, summary, advice=advice)


def _jump_to_invalid_address(facts: Facts) -> Diagnosis | None:
    """The CPU refuses such a jump before it makes it, so the fault is on the `ret` or `call` itself."""
    instruction, address = faults.instruction(facts), facts.fault_address
    if instruction.returns:
        return _smashed_stack(facts, "a function tried to return to an invalid address")
    if not instruction.branches:
        return None
    is_invalid = address is not None and not faults.cpu(facts).is_valid_address(address)
    if instruction.uses_memory and is_invalid and not faults.fetched_code(facts):
        return None  # it failed to read the function pointer, which is a bad read and no jump
    summary = "a call through a function pointer that is not a valid address. " + (
        what_it_holds(facts) or _WHY_A_BAD_CALL
    )
    return Diagnosis(LIKELY, summary, wording.instruction_evidence(facts), wording.find_the_bad_write(facts))


def _smashed_stack(facts: Facts, what: str) -> Diagnosis:
    evidence = ["the reason may be a write past the end of a local array, over the return address"]
    if contents := what_it_holds(facts):
        what += f". {contents}"
    callers = python_frames(facts.crashed_thread)[:1]
    is_installed = any(python_origin(frame.file) is Origin.PACKAGE and package_path(frame.file) for frame in callers)
    called = wording.import_name(callers[0].file or "") if is_installed else "the package that was called"
    advice = (
        "Look for an unusually large size, count or degree among this call's arguments. If they are within "
        f"what its documentation allows, report it to {called}."
    )
    return Diagnosis(CERTAIN, what, evidence, advice)


def _by_whom(consumer: Consumer | None, facts: Facts) -> str:
    if consumer is None:
        return ""
    name = wording.code_name(consumer.frame)
    if not consumer.repeats:
        return f": {name} has very large local variables"
    if is_interpreter(consumer.frame, facts) and (function := recursing_python(facts)):
        return f": deep recursion through the Python function {function}"
    if imports := nested_imports(consumer, facts):
        return f": imports were nested at least {imports} deep"
    # Any chain of Python calls repeats the interpreter's own functions.
    by_python = is_interpreter(consumer.frame, facts) and len(python_frames(facts.crashed_thread)) >= _MANY_FRAMES
    how = "deeply nested calls" if by_python else "deep recursion"
    return f": {how} through {name}"


def _stack_evidence(facts: Facts, consumer: Consumer | None) -> list[str]:
    evidence = []
    if consumer and consumer.repeats and not nested_imports(consumer, facts):
        each = f", at {wording.size(consumer.size_of_a_call)} each" if consumer.size else ""
        evidence.append(f"the stack holds at least {consumer.calls} calls of it{each}")
        if not is_interpreter(consumer.frame, facts) and (function := recursing_python(facts)):
            evidence.append(f"the Python function {function} recurses too")
    elif consumer and not consumer.repeats:
        evidence.append(f"one call of it takes {wording.size(consumer.size_of_a_call)}")
    if facts.fault_address is not None and facts.kind != "log":
        evidence.append(f"the address, {facts.fault_address:#x}, is past the end of the stack")
    return evidence
