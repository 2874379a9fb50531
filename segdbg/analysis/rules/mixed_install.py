"""conda and pip have both written one package."""

import shlex

from segdbg.analysis.bad_fit import crossing_copies, may_have_misread
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.rules.outside_signals import sent_by_process
from segdbg.frames.libraries import base_name
from segdbg.frames.stacks import crashed_call, own_frames
from segdbg.model.causes import LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Facts


@finds(Cause.MIXED_INSTALL)
def mixed_install(facts: Facts) -> Diagnosis | None:
    """Many such environments work. It breaks when conda's other packages meet a build that they were not made for."""
    if facts.kind != "crash" or sent_by_process(facts):
        return None
    running = list(filter(None, (facts.module_at(frame.module) for frame in own_frames(crashed_call(facts), facts))))
    of_conda = [module for module in running if module.installer == "conda" and not module.conda_package]
    needed = {name for module in of_conda for name in module.requires or ()}
    candidates = [*running, *(module for module in facts.modules if module.package in needed)]
    mixed = next((module for module in candidates if module.conda_package), None)
    if mixed is None or mixed.package is None or mixed.conda_package is None:
        return None
    summary = (
        f"pip's {mixed.package} and conda's {mixed.conda_package.replace('=', ' ')} were installed over each other"
    )
    evidence = [f"{mixed.package} {mixed.version} is {'on the stack' if mixed in running else 'loaded'}"]
    # The Python package of conda's that was called says more than a library beneath it.
    evidence += [
        f"conda's {each.package} is on the stack, and was built for conda's packages" for each in of_conda[-1:]
    ]
    for one, other in crossing_copies(facts)[:1]:
        evidence.append(f"two copies of one library are loaded, and {base_name(other)} called {base_name(one)}")
    remove, install = shlex.quote(mixed.package), shlex.quote(mixed.conda_package)
    advice = f"Go back to conda's: `pip uninstall -y {remove} && conda install --force-reinstall {install}`"
    is_likely = mixed in running and of_conda and may_have_misread(facts)
    return Diagnosis(LIKELY if is_likely else POSSIBLE, summary, evidence, advice)
