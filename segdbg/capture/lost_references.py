"""Whether a crash shows an object that ran out of references, and who still holds it."""

from msgspec.structs import replace

from segdbg.capture.cpython.dead_objects import DeadObjects
from segdbg.capture.guard.guard_records import Block
from segdbg.capture.target import Target
from segdbg.capture.threads.python_frames import Python
from segdbg.model.facts import REFERENCE_COUNT, MemoryMisuse
from segdbg.model.stop import Fault
from segdbg.native.memory import read_words

_STACK_WORDS = 64
_MANY_OBJECTS, _FEW_OBJECTS = 10_000, 300


def dead_object(target: Target, python: Python, fault: Fault) -> MemoryMisuse | None:
    """Without the GIL, objects may be changing. A dead one mostly crashes the interpreter, so that is worth time."""
    if not python.state or python.state.free_threaded or python.gil_holder != fault.tid:
        return None
    is_in_interpreter = target.libraries.at(fault.context.pc) == python.image or not target.is_code(fault.context.pc)
    found = _dead_objects(target, python, fault).find(_MANY_OBJECTS if is_in_interpreter else _FEW_OBJECTS)
    return found and MemoryMisuse(
        kind=REFERENCE_COUNT, address=hex(found.address), object_type=found.type, held_by=found.held_by
    )


def with_object(error: MemoryMisuse, block: Block, target: Target, python: Python, fault: Fault) -> MemoryMisuse:
    """For the guard's `error` about a freed block that held an object."""
    found = _dead_objects(target, python, fault).describe(block.object, block.type, _MANY_OBJECTS)
    kind = REFERENCE_COUNT if found.held_by else error.kind
    return replace(error, kind=kind, object_type=found.type, held_by=found.held_by)


def _dead_objects(target: Target, python: Python, fault: Fault) -> DeadObjects:
    on_stack = read_words(target.memory, fault.context.sp, _STACK_WORDS)
    return DeadObjects(target.memory, python.lookup, [*fault.context.registers.values(), *on_stack])
