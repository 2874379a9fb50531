"""Looks for a setting that makes a rare crash frequent, so that a few runs can tell whether a change cures it."""

from segdbg.experiments import decisions, provocations
from segdbg.experiments.decisions import Ending
from segdbg.experiments.lab import Lab
from segdbg.experiments.series import Series
from segdbg.experiments.trial import Provocation

_FREQUENT, _GOOD_ENOUGH = 0.5, 0.7
_RUNS_TO_TELL = 6
_RUNS_IN_A_ROUND, _MOST_ROUNDS = 3, 7
_SHARE_OF_BUDGET = 0.2
_LUCK = 0.005
"""A setting's lead must be rarer than this by luck, as several are tried."""


def make_frequent(lab: Lab) -> None:
    """If one is found, `lab.job` and `lab.unchanged` are under it from then on."""
    until = lab.budget.elapsed + _SHARE_OF_BUDGET * lab.budget.seconds
    plain = lab.plain
    lab.check_company(lambda: lab.budget.elapsed < until)
    with lab.pool.expecting([plain.trial] * _RUNS_TO_TELL):
        while plain.total() < _RUNS_TO_TELL and lab.budget.elapsed < until and not _is_steady(plain):
            plain()
    if not lab.crashes or plain.rate >= _FREQUENT:
        return
    found_it = [lab.provocation] if lab.provocation else []
    best = max(_compete(lab, found_it, until), key=_promise, default=None)
    if best and best.has_the_crash and best.rate > 2 * plain.rate:
        for _ in range(_RUNS_TO_TELL):  # the time may have run out just as it took the lead
            if _chance_of_lead(best, plain) >= _LUCK:
                best()
    # The load alone moves the rate, so the unchanged job has run in each round too.
    if best and best.has_the_crash and (found_it or _chance_of_lead(best, plain) < _LUCK):
        lab.adopt(best)


def _compete(lab: Lab, found_it: list[Provocation], until: float) -> list[Series]:
    """In rounds, which leave out those that fall behind. A later crash may point to more of them."""
    contenders: list[Series] = []
    entered: set[Provocation] = set()
    for _ in range(_MOST_ROUNDS):
        worth_trying = dict.fromkeys(provocations.worth_trying(lab.crashes, lab.job.command) + found_it)
        contenders += [lab.under(each) for each in worth_trying if each not in entered]
        entered.update(worth_trying)
        for series in [*contenders, lab.plain] if contenders else ():
            # Without a provocation, a cure takes about so many runs to confirm.
            is_too_dear = sum(each.total() for each in contenders) > lab.plain.runs_to_see_a_crash(decisions.LUCK)
            if is_too_dear or lab.budget.elapsed > until:
                return contenders
            if provocation := series.trial.provocation:
                lab.display.begin(f"the job when {provocation.words}", is_one_of_many=bool(series.total()))
            with lab.pool.expecting([series.trial] * _RUNS_IN_A_ROUND):
                for _ in range(_RUNS_IN_A_ROUND):
                    series()
                while provocation and series.rate >= _GOOD_ENOUGH and series.total() < _RUNS_TO_TELL:
                    series()
            if series.has_the_crash and series.rate >= _GOOD_ENOUGH and provocation:
                return [series]
        best = max(map(_promise, contenders), default=0)
        contenders = [
            each
            for each in contenders
            if not each[Ending.TIMED_OUT] and (each.total() < _RUNS_TO_TELL or each.rate >= best / 2)
        ]
    return contenders


def _chance_of_lead(provoked: Series, plain: Series) -> float:
    """Other failures count as crashes under a provocation, so they must count without it too."""
    bad = plain[Ending.CRASHED] + plain[Ending.FAILED]
    return decisions.chance_of_lead(provoked[Ending.CRASHED], provoked.total(), bad, plain.total())


def _promise(series: Series) -> float:
    """A setting under which the job only ever fails in other ways may just break it."""
    return series[Ending.CRASHED] / (series.total() + 1) if series.has_the_crash else 0


def _is_steady(series: Series) -> bool:
    return series.always_crashes and series.total() >= decisions.CRASHES_TO_MEASURE
