"""What each suspicion leads to, and so the order of an investigation's experiments."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from typing import NamedTuple

from segdbg.experiments import pytest_order
from segdbg.experiments.changes import Change, together
from segdbg.experiments.cures import candidates, variables
from segdbg.experiments.cures.case import Case
from segdbg.experiments.cures.last_good import try_last_good
from segdbg.experiments.cures.releases import try_versions
from segdbg.experiments.suspicions import Suspicion, raised_by

_NEVER_COLLECTING = Change("code", "never collecting garbage", first="import gc; gc.disable()")
_FEW_RUNS = 2


class Step(NamedTuple):
    attempt: Callable[[], object]
    first_changes: Sequence[Change] = ()
    """Those that it will try whatever comes of the others, and that can so be started early."""


Steps = Callable[[Case], list[Step]]


def steps_for(case: Case) -> list[Step]:
    """Those that the reports point to come first. Downloads are slow, so quick guesses go before other versions."""
    error = case.reports[0].memory_error
    if error and error.dropped:  # any other change could only hide it
        return [*_last_good(case), *_versions(case)]
    raised = raised_by(*case.reports)
    pointed_to = [_advised] + [steps for suspicion in raised for steps in _BY_SUSPICION[suspicion]]
    pointed_to += [_test_order, _read_on_the_stack]
    guesses = [_one_thread_variables, _other_variables, _imports, _start_methods, _one_thread_arguments, _stacks]
    guesses = [each for each in guesses if each not in pointed_to]
    if case.lab.unchanged.runs_to_see_a_crash() <= _FEW_RUNS and not case.lab.is_race:
        rest = [*guesses, _versions]
    else:
        rest = [_versions, *map(_unless_cured, guesses)]
    signs = [_SIGNS[suspicion] for suspicion in raised if suspicion in _SIGNS]
    return [step for steps in dict.fromkeys([_last_good, *pointed_to, *rest, *signs]) for step in steps(case)]


def _unless_cured(steps: Steps) -> Steps:
    def attempt(case: Case, step: Step) -> None:
        if not case.judge.is_cured:
            step.attempt()

    return lambda case: [Step(partial(attempt, case, step)) for step in steps(case)]


def _in_turn(case: Case, ways: Iterable[Change]) -> list[Step]:
    """Ways of doing one thing, of which the first that works is enough."""
    ways = list({way.patch or way.words: way for way in ways}.values())
    return [Step(partial(case.judge.try_in_turn, ways), ways[:1])] if ways else []


def _together(case: Case, groups: list[list[Change]]) -> list[Step]:
    return [Step(partial(case.judge.try_together, group), [together(group)]) for group in groups]


def _patches(case: Case, name: str) -> Iterable[Change]:
    """`name` is that of a module in patches/ and of its function."""
    module, function = name.split(".")
    return case.project.patches(getattr(import_module(f"segdbg.experiments.patches.{module}"), function))


def _patching(name: str) -> Steps:
    return lambda case: _in_turn(case, _patches(case, name))


def _lasting(case: Case, ways: list[Change]) -> list[Step]:
    """A cure that is a line of Python is then tried as a patch too."""

    def attempt() -> None:
        case.judge.try_in_turn(ways)
        for record in [each for each in case.judge.cured if each.change.words in [way.words for way in ways]][-1:]:
            from segdbg.experiments.patches.openings import in_the_script

            case.judge.try_as_patch(record, case.project.patches(partial(in_the_script, cure=record.change)))

    return [Step(attempt, ways[:1])] if ways else []


def _imports(case: Case) -> list[Step]:
    return [step for ways in candidates.import_changes(case.crash, case.suspects) for step in _lasting(case, ways)]


def _start_methods(case: Case) -> list[Step]:
    return _lasting(case, candidates.start_method_changes(case.crash))


def _stacks(case: Case) -> list[Step]:
    return _in_turn(case, candidates.stack_changes(case.crash))


def _advised(case: Case) -> list[Step]:
    return _together(case, case.variables.advised)


def _one_thread_variables(case: Case) -> list[Step]:
    return _together(case, case.variables.for_one_thread)


def _read_on_the_stack(case: Case) -> list[Step]:
    return _together(case, case.variables.on_the_stack)


def _other_variables(case: Case) -> list[Step]:
    return _together(case, case.variables.others)


def _with_the_gil(case: Case) -> list[Step]:
    return _together(case, variables.with_the_gil(case.crash))


def _last_good(case: Case) -> list[Step]:
    return [Step(partial(try_last_good, case))] if case.good else []


def _versions(case: Case) -> list[Step]:
    return [Step(partial(try_versions, case))]


def _test_order(case: Case) -> list[Step]:
    return [Step(partial(_try_test_order, case))] if pytest_order.is_in_pytest(case.crash) else []


def _try_test_order(case: Case) -> None:
    if case.only_plans:
        case.judge.note(Change("test-order", "the test without those before it"), "planned")
        return
    order = pytest_order.Order(case.lab)
    session = order.record()
    needed = order.reduce(session) if session and session.tests else None
    if not session or not needed:
        case.notes.append("The order of the tests was not tried: no test could be tied to the crash.")
    elif len(needed) == 1:
        case.notes.append(f"The order of the tests does not matter: {needed[0]} crashes alone.")
    else:
        case.notes.append(f"These tests crash together, in this order: {', '.join(needed)}.")
        job = case.lab.job
        ways = (candidates.order_changes(session, test, job.variables, job.command) for test in needed[:-1])
        case.judge.try_in_turn(change for changes in ways for change in changes)


def _without_collecting(case: Case) -> list[Step]:
    why = "so the moment of a collection matters. It is no cure: the bug stays, and memory may fill"
    return [Step(partial(case.judge.try_as_evidence, [_NEVER_COLLECTING], why))]


def _without_the_exit(case: Case) -> list[Step]:
    why = "so the harm is done by the exit. It is no cure: exit handlers do not run, and open files lose data"
    return [Step(partial(case.judge.try_as_evidence, _patches(case, "exits.skipping_the_exit"), why))]


_one_at_a_time, _one_worker = _patching("locks.one_at_a_time"), _patching("workers.one_worker")
_one_thread_arguments = _patching("workers.one_thread")
_BY_SUSPICION: dict[Suspicion, list[Steps]] = {
    Suspicion.STACK: [_stacks],
    Suspicion.INSTALL: [_versions],
    Suspicion.FORK: [_start_methods, _one_thread_variables, _one_thread_arguments],
    Suspicion.EXIT: [_patching("exits.waiting_for_threads")],
    Suspicion.COLLECTOR: [_patching("collecting.in_the_main_thread")],
    Suspicion.DEADLOCK: [_patching("locks.reentrant"), _one_at_a_time, _one_worker],
    Suspicion.RACE: [_one_at_a_time, _one_worker, _with_the_gil],
    Suspicion.LIFETIME: [_patching("lifetimes.keeping_alive")],
    Suspicion.LIBRARY_THREADS: [_one_thread_arguments, _one_thread_variables],
    Suspicion.SURROUNDINGS: [_other_variables],
    Suspicion.IMPORTS: [_imports],
}
_SIGNS: dict[Suspicion, Steps] = {Suspicion.COLLECTOR: _without_collecting, Suspicion.EXIT: _without_the_exit}
"""Changes that are never offered, but tell of the cause where nothing has cured."""
