"""A Python object ran out of references while it was still in use."""

import re

from segdbg.analysis import faults, wording
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.frames.libraries import may_be_extension
from segdbg.frames.origins import package_path
from segdbg.frames.servers import is_of_server
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause
from segdbg.model.facts import REFERENCE_COUNT, Facts, Loss, MemoryMisuse

_NAMES = {
    None: "an object",
    "type": "a class",
    "NoneType": "None",
    "bool": "True or False",
    "NotImplementedType": "NotImplemented",
    "ellipsis": "Ellipsis",
}
_DYING_WORDS = {
    r"none_dealloc|deallocating None": "NoneType",
    r"bool_dealloc|deallocating (?:True|False)": "bool",
    r"notimplemented_dealloc|deallocating NotImplemented": "NotImplementedType",
    r"negative ref count": None,
}
_LOSSES = {
    "released": (
        "released a reference to {} that it did not own",
        "It has one Py_DECREF too many, or lacks a Py_INCREF before that.",
    ),
    "handed-over": (
        "gave away a reference to {} that it did not own",
        "It lacks a Py_INCREF before it returns the object, or passes it to a function that steals a reference.",
    ),
    "kept": ("kept a pointer to {} without owning a reference", "It lacks a Py_INCREF where it stores the pointer."),
    "unknown": ("lost a reference to {}", "It lacks a Py_INCREF, or has one Py_DECREF too many."),
}
_INNOCENT = "the lines of the crash and of the last release may be innocent: a missing Py_INCREF shows only later"
_PACKAGES_NAMED = 6


@finds(Cause.REFERENCE_COUNT)
def reference_count(facts: Facts) -> Diagnosis | None:
    error = facts.memory_error
    if error and error.dropped and error.dropped.frames:
        return _found_call(facts, error, error.dropped)
    advice = f"This finds the call that lost the reference: `segdbg investigate -- {wording.job_command(facts)}`"
    if is_of_server(facts):
        advice = "To find the call that lost the reference, investigate a script that does the same work and ends."
    if facts.interpreter and facts.interpreter.free_threaded:
        advice = "`segdbg investigate` finds the call that lost the reference, but only on a Python with a GIL."
    evidence = [_INNOCENT, *_extensions(facts)]
    if error and error.kind == REFERENCE_COUNT:
        # Without the guard, a stray write may have made a live object look freed.
        is_sure = error.was_caught or not error.held_by
        return Diagnosis(CERTAIN if is_sure else LIKELY, _what_is_seen(error), evidence, advice, leads=True)
    for pattern, name in _DYING_WORDS.items():
        if re.search(pattern, faults.last_words(facts)):
            confidence = faults.trust_in_words(facts, backed=faults.ended_itself(facts))
            return Diagnosis(confidence, f"{_NAMES[name]} has run out of references", evidence, advice, leads=True)
    if error and error.object_type:
        return Diagnosis(POSSIBLE, f"the memory was that of {_victim(error)}, which may have lost a reference")
    return None


def _what_is_seen(error: MemoryMisuse) -> str:
    victim = _victim(error)
    if error.held_by:
        return f"a live {error.held_by} holds {victim} that has been freed"
    if error.was_caught:
        return f"{victim} was used after its last reference had gone"
    return f"{victim} has run out of references"


def _victim(error: MemoryMisuse) -> str:
    name = error.object_type
    if name and (found := re.fullmatch(r"type\[(.+)]", name)):
        return f"the class {found[1]}"
    return _NAMES.get(name, f"an object of type {name}")


def _extensions(facts: Facts) -> list[str]:
    """Any of them may be at fault."""
    installed = (each for each in facts.modules if package_path(each.path) or each.editable)
    names = list(dict.fromkeys(each.package for each in installed if each.package and may_be_extension(each.path)))
    if not names or names[_PACKAGES_NAMED:]:
        return []
    return [f"the installed packages with native code in this process: {', '.join(names)}"]


def _found_call(facts: Facts, error: MemoryMisuse, loss: Loss) -> Diagnosis:
    frame = loss.frames[0]
    module = facts.module_at(frame.module)
    who = wording.code_name(frame) + (f" ({module.package})" if module and module.package else "")
    did, advice = _LOSSES.get(loss.how, _LOSSES["unknown"])
    if module and module.package and not module.editable:
        advice += f" Report it at {module.tracker}" if module.tracker else " Report it to its authors."
    seen = "in that call its count fell behind the references that could be found"
    if loss.count is not None:
        seen = f"its count was right before that call, and then {loss.count} with {loss.references} in use"
    confidence = CERTAIN if loss.count is not None and loss.how != "kept" else LIKELY
    evidence = [seen, f"at the crash, {_what_is_seen(error)}"]
    return Diagnosis(confidence, f"{who} {did.format(_victim(error))}", evidence, advice, leads=True)
