"""One package took over a function of another's."""

from segdbg.analysis import faults, wording
from segdbg.analysis.bad_fit import may_have_misread, owner_and_version, owner_of, running_packages
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.rules.outside_signals import sent_by_process
from segdbg.frames import libraries
from segdbg.frames.libraries import base_name, belongs_to
from segdbg.frames.origins import package_path
from segdbg.model.causes import LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Binding, Facts, Frame


@finds(Cause.SYMBOL_CLASH)
def symbol_clash(facts: Facts) -> Diagnosis | None:
    across = [each for each in facts.bindings if owner_of(each.provider, facts) != owner_of(each.module, facts)]
    if not across or sent_by_process(facts):
        return None
    binding = max(across, key=lambda each: _explains_it(each, facts))
    user, other = (wording.import_name(path) for path in (binding.module, binding.provider))
    function = wording.code_name(Frame(kind="native", function=binding.function))
    own = "its own" if binding.own_copy == binding.module else f"the one in {base_name(binding.own_copy)}"
    summary = (
        f"{owner_of(binding.module, facts)} uses {owner_and_version(binding.provider, facts)}'s copy of {function}, "
        f"and not {own}, because {other} was loaded first"
    )
    evidence = [f"{base_name(binding.module)} is bound to {package_path(binding.provider) or binding.provider} for it"]
    if binding.is_running:
        evidence.append("that copy is on the stack")
    elif binding.is_split:
        evidence.append("other methods of the same object come from the right library")
    is_imported = all(package_path(path) or ".cpython-" in path for path in (binding.module, binding.provider))
    advice = (
        f"{'Import' if is_imported and user != other else 'Load'} {user} before {other}, at the very start of the "
        f"program. For a lasting cure, ask the authors of {other} to keep these symbols private."
    )
    return Diagnosis(LIKELY if _explains_it(binding, facts) else POSSIBLE, summary, evidence, advice)


def _explains_it(binding: Binding, facts: Facts) -> bool:
    """Many healthy programs call another package's copy of a C++ or BLAS function, since those follow a standard."""
    if binding.is_running:
        return faults.may_be_bad_memory(facts) or faults.ended_itself(facts)
    is_standard = belongs_to(binding.own_copy, libraries.CXX_RUNTIME, libraries.C_RUNTIME, libraries.BLAS)
    is_near = owner_of(binding.module, facts) in running_packages(facts)[:1] or not running_packages(facts)
    return may_have_misread(facts) and is_near and (binding.is_split or not is_standard)
