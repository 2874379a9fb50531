"""The reasoning about one object's balance, on simulated jobs. An instruction is a function and what it changes."""

import random

import pytest

from segdbg.analysis.balances import Act, Audit, Deed, History

NOTHING = (None, 0, 0)
LOSES, KEEPS, FORGETS = (1, 0), (0, 1), (0, -1)
TAKES_UNSEEN, GIVES_BACK_UNSEEN = (-1, 0), (1, 0)
TAKES, GIVES_BACK = (-1, 1), (1, -1)
PACE = 5000


def audited(job, windows):
    """As the guard does it. Each instruction is its own site, and the job crashes in the one after its last."""
    due = dict.fromkeys(range(0, len(job), PACE), (False, False))
    for each in windows:
        start = each.site + each.delay
        due |= dict.fromkeys([*range(start, start + each.ticks, each.step), start + each.ticks], (True, each.step == 1))
    audits, deeds, unpaid, pointers = [], [], 0, 0
    for tick, (function, more_unpaid, more_pointers) in enumerate([*job, NOTHING]):
        if tick in due:
            is_in_window, sees_calls = due[tick]
            state = {"unpaid": unpaid, "pointers": pointers, "count": 1}
            audits.append(Audit(tick, 0.01, tick, is_in_window=is_in_window, sees_calls=sees_calls, **state))
            if function and sees_calls:
                deeds.append(Deed(len(audits) - 1, 0, "library", function))
        unpaid, pointers = unpaid + more_unpaid, pointers + more_pointers
    return History(audits, deeds, len(job))


def accused(job):
    """The function and its mistake, and how many runs that took."""
    windows = []
    for runs in range(1, 11):
        history = audited(job, windows)
        if verdict := history.verdict():
            return (verdict.deeds[0].address, verdict.how), runs
        if not (windows := history.next_windows()):
            return None, runs
    pytest.fail("the windows did not close in")


def spread(steps, seed, length=30_000):
    job = [NOTHING] * length
    for place, step in zip(sorted(random.Random(seed).sample(range(length), len(steps))), steps, strict=True):
        job[place] = step
    return job


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("bad", *LOSES)], ("bad", "handed-over")),
        ([("bad", *KEEPS)], ("bad", "kept")),
        ([("set", *TAKES), ("clear", *GIVES_BACK), ("bad", *LOSES)], ("bad", "handed-over")),
        ([("bad", *KEEPS), ("dealloc", *GIVES_BACK)], ("bad", "kept")),
        ([("cache", *KEEPS), ("bad", *LOSES)], ("bad", "handed-over")),
        ([("cache", *KEEPS), ("flush", *FORGETS)], None),
        ([("hide", *TAKES_UNSEEN), ("unhide", *GIVES_BACK_UNSEEN)], None),
        ([("cache", *KEEPS), ("other cache", *KEEPS)], None),
        ([(None, *LOSES)], None),
        ([], None),
    ],
)
def test_only_a_call_that_leaves_the_count_behind_is_accused(steps, expected, seed):
    found, runs = accused(spread(steps, seed))
    assert found == expected and runs <= 5


@pytest.mark.parametrize("order", ["take bad give", "take give bad"])
def test_a_shared_object_has_its_loss_told_from_larger_healthy_swings(order):
    steps = {"take": ("take", -5, 0), "give": ("give", 5, 0), "bad": ("bad", *LOSES)}
    round_ = [step for name in order.split() for step in (steps[name], NOTHING, NOTHING)]
    assert accused(round_ * 3000)[0] == ("bad", "handed-over")


def test_two_calls_that_could_each_be_it_are_both_spared():
    round_ = [("hide", *TAKES_UNSEEN), ("bad", *LOSES), ("unhide", *GIVES_BACK_UNSEEN), NOTHING]
    assert accused(round_ * 3000)[0] is None


def close(*states):
    return [
        Audit(tick, sees_calls=True, is_in_window=True, depth=depth, tid=tid, unpaid=unpaid, count=count)
        for tick, (depth, tid, unpaid, count) in enumerate(states)
    ]


def test_a_loss_in_a_callback_is_not_that_of_its_caller():
    audits = close((1, 1, 0, 1), (2, 1, 0, 1), (2, 1, 1, 1), (1, 1, 1, 1))
    verdict = History(audits, [Deed(0, 1, "a", "outer"), Deed(1, 2, "b", "inner")], 3).verdict()
    assert (verdict.deeds[0].address, verdict.count, verdict.references) == ("inner", 1, 2)


def test_a_call_is_not_blamed_for_another_thread_or_for_using_the_dead_object():
    with_thread = close((1, 1, 0, 1), (2, 2, 0, 1), (1, 1, 1, 1))
    assert History(with_thread, [Deed(0, 1, "a", "call")], 2).verdict() is None
    after_death = close((1, 1, 0, 1), (1, 1, 0, 0), (1, 1, 1, 0))
    assert History(after_death, [Deed(1, 1, "a", "call")], 2).verdict() is None


def test_of_the_functions_that_one_instruction_calls_the_one_that_held_the_object_is_accused():
    def verdict(*parts):
        deeds = [Deed(0, 1, "a", name, act) for name, *acts in parts for act in (Act.CALL, *acts)]
        found = History(close((1, 1, 0, 1), (1, 1, 1, 1)), deeds, 1).verdict()
        return found.deeds[0].address, found.how, found.count is not None

    assert verdict(["new"], ["init", Act.TOUCH]) == ("init", "handed-over", True)
    assert verdict(["new"], ["init", Act.TOUCH, Act.RELEASE]) == ("init", "released", True)
    assert verdict(["peek", Act.TOUCH], ["dealloc", Act.TOUCH, Act.RELEASE]) == ("peek", "handed-over", False)
