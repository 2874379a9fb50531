"""The packages that may be at fault, the likeliest first."""

from segdbg.experiments.versions.installed import Installed, Package
from segdbg.model.environment import normalised
from segdbg.model.facts import Frame
from segdbg.model.report import Report

# These are on the stack of many a crash, and only ever pass calls on.
_HARNESSES = {"pytest", "pluggy", "pytest-xdist", "execnet", "pip", "setuptools", "segdbg"}
# conda's packages of what every program needs.
_FOUNDATIONS = {"python", "libpython", "libffi", "libgcc", "libgcc-ng", "libstdcxx", "libstdcxx-ng"}


def suspects(crash: Report, installed: Installed) -> list[Package]:
    """Those on the stack, those that clash with them or that they need, and other native ones, last installed first."""
    native = {normalised(module.package) for module in crash.modules if module.package} & installed.packages.keys()
    first = (crash.memory_error and crash.memory_error.dropped) or crash.crashed_thread
    stacks = sorted(crash.stacks, key=lambda stack: stack is not first)
    on_stack, *elsewhere = [_packages_on(crash, installed, stack.frames) for stack in stacks] or [[]]
    needed = [normalised(need.name) for name in on_stack for need in installed.packages[name].requirements]
    accused = [crash.package_at(each.provider) or "" for each in crash.bindings] + [m.needs for m in crash.mismatches]
    # A conda environment has dozens of small libraries loaded, for which nothing else speaks.
    in_python = [name for name in native if installed.packages[name].is_for_python]
    names = [
        *(name for name in on_stack if name in native),
        *(name for name in map(normalised, accused) if name in installed.packages),
        *(name for name in needed if name in native),
        *on_stack,
        *(name for names in elsewhere for name in names if name in native),
        *sorted(in_python, key=lambda name: (-installed.packages[name].installed_at, name)),
    ]
    return [installed.packages[name] for name in dict.fromkeys(names) if name not in _HARNESSES | _FOUNDATIONS]


def _packages_on(crash: Report, installed: Installed, frames: list[Frame]) -> list[str]:
    names = []
    for module, file in dict.fromkeys((frame.module, frame.kind == "python" and frame.file) for frame in frames):
        owner = installed.owner(file) if file and "-packages/" in file else None
        names.append(owner.name if owner else normalised(crash.package_at(module) or ""))
    return [name for name in dict.fromkeys(names) if name in installed.packages]
