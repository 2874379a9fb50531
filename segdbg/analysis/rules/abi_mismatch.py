"""An extension was built for another version of Python, or of a package whose structures it uses."""

import re
import shlex
from collections.abc import Iterator

from segdbg.analysis import faults, wording
from segdbg.analysis.bad_fit import may_have_misread, owner_and_version, owner_of, running_packages
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.rules.outside_signals import sent_by_process
from segdbg.frames.libraries import base_name
from segdbg.frames.stacks import crashed_call
from segdbg.model.causes import LIKELY, POSSIBLE, Cause
from segdbg.model.environment import normalised
from segdbg.model.facts import Facts, Mismatch

_PYTHON = "Python"
# What Cython, numpy and CPython print as an extension is imported. A row names the package if the line does not.
_WARNINGS = (
    (None, r"(?P<needs>\w+)\.[\w.]+ size changed, may indicate binary incompatibility.*"),
    (None, r"(?P<needs>\w+)\.[\w.]+ has the wrong size, try recompiling.*"),
    ("numpy", r"module (?:was )?compiled against (?:API|ABI|NumPy C-API) version 0x.*"),
    ("numpy", r"A module that was compiled using NumPy 1\.x cannot be run in"),
    (_PYTHON, r"compile ?time (?:Python )?version \S+ of module '(?P<user>\w+)[\w.]*' (?:does not match|was newer).*"),
    (_PYTHON, r"Python C API version mismatch for module (?P<user>\w+).*"),
)
# numpy's structures grow at their ends, which harms nobody. It usually hides this warning itself.
_HARMLESS = re.compile(r"RuntimeWarning: numpy\.(?:dtype|ufunc|ndarray) size changed")
_EVIDENCE = 3


@finds(Cause.ABI_MISMATCH)
def abi_mismatch(facts: Facts) -> Diagnosis | None:
    if facts.is_of_live_process or facts.kind == "killed" or sent_by_process(facts):
        return None
    found = [*(_unmet(mismatch, facts) for mismatch in facts.mismatches), *_warned(facts)]
    return max(found, key=lambda diagnosis: diagnosis.confidence, default=None)


def _unmet(mismatch: Mismatch, facts: Facts) -> Diagnosis:
    user, needs = owner_of(mismatch.module, facts), mismatch.needs
    wanted = needs + " " + mismatch.wanted.removeprefix("==").removesuffix(".*")
    how = "was built for" if mismatch.source == "file" else "asks for"
    summary = f"{owner_and_version(mismatch.module, facts)} {how} {wanted}, but runs with {needs} {mismatch.installed}"
    evidence = f"{base_name(mismatch.module)} is on the stack, and its {mismatch.source} says so"
    if needs == _PYTHON:
        advice = f"Reinstall or rebuild {user} with this Python, or run the job with {wanted}."
    else:
        advice = f"Upgrade or rebuild {user}, or install what it needs: {_install(needs + mismatch.wanted)}"
    running = running_packages(facts)
    is_involved = needs in running or normalised(needs) in wording.HAVE_AN_ABI
    # A check that fails has usually found bad input, unless it is the other package's, or the build is surely wrong.
    was_refused = faults.ended_itself(facts) and (needs in running or mismatch.source == "file")
    is_in_call = any(owner_of(frame.module, facts) == user for frame in crashed_call(facts) if frame.module)
    is_likely = is_in_call and is_involved and (may_have_misread(facts) or was_refused)
    return Diagnosis(LIKELY if is_likely else POSSIBLE, summary, [evidence], advice)


def _warned(facts: Facts) -> Iterator[Diagnosis]:
    lines = [line for line in dict.fromkeys(reversed(facts.output_tail)) if not _HARMLESS.search(line)]
    said = [(needs, found) for needs, pattern in _WARNINGS for line in lines if (found := re.search(pattern, line))]
    for needs, found in said[:_EVIDENCE]:
        yield _from_warning(found, needs or _package_of(found["needs"], facts), facts)


def _from_warning(found: re.Match[str], needs: str, facts: Facts) -> Diagnosis:
    evidence = [f"the job printed: {found[0]}"]
    if user := found.groupdict().get("user"):
        is_running = any(user in (frame.module or "") for frame in crashed_call(facts))
        user, is_likely = _package_of(user, facts), is_running and may_have_misread(facts)
    else:
        user = _suspect(needs, facts) if may_have_misread(facts) else None
        is_likely = user is not None
        evidence += [f"that does not say which extension it means, but {user} was running"] * is_likely
    installed = f" than {text}" if (text := _named_version(needs, facts)) != needs else ""
    subject = _named_version(user, facts) if user else "some extension"
    if user is None:
        advice = f"Upgrade or rebuild the extension whose import prints that, or go back to the {needs} that it suits."
    elif (facts.kind == "log" or subject != user) and not any(
        each.editable for each in facts.modules if each.package == user
    ):
        advice = f"Install the {needs} that {user} was released with, or get a newer {user}: {_install('-U', user)}"
    else:  # it is the user's checkout, or no package has that name here and the index's may be anybody's
        advice = f"Rebuild {user} with this {needs}, or go back to the {needs} that it was built with."
    summary = f"{subject} was built for another version of {needs}{installed}"
    return Diagnosis(LIKELY if is_likely else POSSIBLE, summary, evidence, advice)


def _suspect(needs: str, facts: Facts) -> str | None:
    """The running package that a warning about `needs` may mean: one that asks for it, or whose needs are unknown."""
    known = {module.package: module.requires for module in facts.modules if module.requires is not None}
    wanted = normalised(needs)
    others = (name for name in running_packages(facts) if normalised(name) != wanted)
    return next((name for name in others if wanted in map(normalised, known.get(name, [needs]))), None)


def _package_of(import_name: str, facts: Facts) -> str:
    """`scikit-learn` for `sklearn`."""
    packages = (each.package for each in facts.modules if wording.import_name(each.path) == import_name)
    return next(filter(None, packages), import_name)


def _named_version(name: str, facts: Facts) -> str:
    versions = {normalised(each): version for each, version in facts.environment.packages.items()}
    version = facts.process.python_version if name == _PYTHON else versions.get(normalised(name))
    return f"{name} {version}" if version else name


def _install(*arguments: str) -> str:
    return f"`pip install {shlex.join(arguments)}`"
