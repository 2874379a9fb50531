"""What the rules on packages that do not fit together share."""

from itertools import pairwise

from segdbg.analysis import faults, wording
from segdbg.analysis.overflow import overflow_confidence
from segdbg.frames import libraries
from segdbg.frames.origins import Origin, package_path, python_origin
from segdbg.frames.stacks import crashed_call, own_frames, python_frames
from segdbg.model.facts import Facts


def may_have_misread(facts: Facts) -> bool:
    """Whether it died as code does that has the wrong idea of a structure, and of nothing that is better known."""
    return faults.may_be_bad_memory(facts) and not (facts.memory_error or overflow_confidence(facts))


def running_packages(facts: Facts) -> list[str]:
    """The packages of the call that crashed, innermost first. A log may have only its Python frames."""
    paths = [frame.module for frame in own_frames(crashed_call(facts), facts) if frame.module]
    paths = [path for path in paths if package_path(path) or libraries.may_be_extension(path)]
    if facts.kind == "log" and not paths:
        files = [frame.file for frame in python_frames(facts.crashed_thread)[:1] if frame.file]
        paths = [file for file in files if python_origin(file) is Origin.PACKAGE]
    return [owner_of(path, facts) for path in paths if python_origin(path) is not Origin.STDLIB]


def crossing_copies(facts: Facts) -> list[tuple[str, str]]:
    """Where one copy of a library called another, as it does when it is handed an object that the other made."""
    paths = [
        frame.module for frame in crashed_call(facts) if frame.module and not libraries.may_be_extension(frame.module)
    ]
    name = libraries.library_name
    return [(one, other) for one, other in pairwise(paths) if one != other and name(one) == name(other)]


def owner_of(path: str, facts: Facts) -> str:
    return facts.package_at(path) or wording.import_name(path)


def owner_and_version(path: str, facts: Facts) -> str:
    module = facts.module_at(path)
    return (
        f"{module.package} {module.version}" if module and module.package and module.version else owner_of(path, facts)
    )
