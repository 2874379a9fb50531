"""The reasoning about one object's balance, on simulated jobs. An instruction is a function and what it changes."""

import random

import pytest

from segdbg.analysis.balances import Audit, History
from segdbg.analysis.suspects import Act, Deed

NOTHING = (None, 0, 0)
LOSES, KEEPS, FORGETS = (1, 0), (0, 1), (0, -1)
TAKES_UNSEEN, GIVES_BACK_UNSEEN = (-1, 0), (1, 0)
TAKES, GIVES_BACK = (-1, 1), (1, -1)
PACE = 5000


def audited(job, windows):
    """As the guard does it. Each instruction is its own site, and the object dies in the job's last."""
    due = dict.fromkeys([*range(0, len(job), PACE), len(job)], (False, False))
    for each in windows:
        start = each.site + each.delay
        due |= dict.fromkeys([*range(start, start + each.ticks, each.step), start + each.ticks], (True, each.step == 1))
    audits, deeds, unpaid, pointers = [], [], 0, 0
    for tick, (function, more_unpaid, more_pointers) in enumerate([*job, NOTHING]):
        if tick in due:
            is_in_window, sees_calls = due[tick]
            state = {"unpaid": unpaid, "pointers": pointers, "count": int(tick < len(job))}
            audits.append(Audit(tick, 0.01, tick, is_in_window=is_in_window, sees_calls=sees_calls, **state))
            if function and sees_calls:
                deeds.append(Deed(len(audits) - 1, 0, "library", function))
        unpaid, pointers = unpaid + more_unpaid, pointers + more_pointers
    return History(audits, deeds, len(job), 0)


def accused(job):
    """The function and its mistake, and how many runs that took."""
    windows = []
    for runs in range(1, 11):
        history = audited(job, windows)
        if verdict := history.verdict():
            return (" or ".join(each[0].address for each in verdict.suspects), verdict.how), runs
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
        ([("bad", *LOSES), ("hide", *TAKES_UNSEEN), ("unhide", *GIVES_BACK_UNSEEN)], ("bad", "handed-over")),
        ([("hide", *TAKES_UNSEEN), ("bad", *LOSES), ("unhide", *GIVES_BACK_UNSEEN)], ("bad or unhide", "unknown")),
        ([("push", *TAKES), ("pop", *LOSES), ("bad", *LOSES)], ("pop or bad", "unknown")),
        ([("push", *TAKES), ("pop", *LOSES), ("bad", *LOSES), ("bad", *LOSES)], ("bad", "handed-over")),
        ([("cache", *KEEPS), (None, *LOSES)], None),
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


def test_a_shared_object_is_not_followed_into_the_swings_before_its_losses():
    imports = [("import", -3, 0), NOTHING, ("import", 2, 0), NOTHING, ("import", 1, 0)] * 20
    assert accused([(None, -9, 0), *imports, (None, 4, 0)] + [("bad", *LOSES), *[NOTHING] * 11] * 150)[0][0] == "bad"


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
    verdict = History(audits, [Deed(0, 1, "a", "outer"), Deed(1, 2, "b", "inner")], 3, 3).verdict()
    assert (verdict.suspects[0][0].address, verdict.count, verdict.references) == ("inner", 1, 2)


@pytest.mark.parametrize(("followed_until", "count"), [(0, None), (1, None), (2, 1)])
def test_a_count_is_said_to_have_been_right_only_if_the_object_was_followed_up_to_the_call(followed_until, count):
    audits = close((1, 1, 0, 1), (1, 1, 0, 1), (1, 1, 0, 1), (1, 1, 1, 1))
    assert History(audits, [Deed(2, 1, "a", "bad")], 3, followed_until).verdict().count == count


def test_a_call_that_has_kept_the_object_out_of_sight_may_be_its_owner():
    def verdict(*acts):
        return History(close((1, 1, 0, 2), (1, 1, 1, 1)), [Deed(0, 1, "a", "f", act) for act in acts], 1, 1).verdict()

    assert verdict(Act.CALL, Act.UNHIDE, Act.RELEASE).may_be_an_owner
    assert not verdict(Act.CALL, Act.TOUCH, Act.RELEASE).may_be_an_owner


@pytest.mark.parametrize(("act", "expected"), [(Act.UNHIDE, ["bad"]), (Act.TOUCH, ["give back", "bad"])])
def test_an_owner_that_shows_itself_and_has_let_go_casts_no_doubt_on_a_later_loss(act, expected):
    audits = close(*((1, 1, unpaid, 1) for unpaid in (0, -1, 0, 1)))
    deeds = [Deed(1, 1, "a", "give back"), Deed(1, 1, "a", "give back", act), Deed(2, 1, "a", "bad")]
    assert [each[0].address for each in History(audits, deeds, 3, 3).verdict().suspects] == expected


def test_an_unseen_owner_is_not_accused_for_letting_go_as_often_as_it_took_hold():
    audits = close(*((1, 1, unpaid, 1) for unpaid in (0, -1, 0, 1, 0, 1)))
    deeds = [Deed(audit, 1, "a", name) for audit, name in enumerate(["pin", "unpin", "bad", "pin", "unpin"])]
    assert [each[0].address for each in History(audits, deeds, 5, 5).verdict().suspects] == ["unpin", "bad"]


def test_a_call_is_not_blamed_for_another_thread_or_for_using_the_dead_object():
    with_thread = close((1, 1, 0, 1), (2, 2, 0, 1), (1, 1, 1, 1))
    assert History(with_thread, [Deed(0, 1, "a", "call")], 2, 2).verdict() is None
    after_death = close((1, 1, 0, 1), (1, 1, 0, 0), (1, 1, 1, 0))
    assert History(after_death, [Deed(1, 1, "a", "call")], 2, 2).verdict() is None


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("new, init TOUCH", ("init", "handed-over")),
        ("new, init TOUCH RELEASE", ("init", "released")),
        ("new, init KEEP", ("init", "kept")),
        ("peek TOUCH, dealloc TOUCH RELEASE PAY", ("peek", "handed-over")),
        ("good TOUCH PAY, first", ("first", "handed-over")),
        ("length TOUCH, same TOUCH OWE", ("same", "handed-over")),
        ("length TOUCH, wrap TOUCH", ("length or wrap", "unknown")),
        ("good TOUCH, long CUT", ("good or long", "unknown")),
        ("long TOUCH RELEASE CUT", ("long", "unknown")),
    ],
)
def test_of_the_functions_that_one_instruction_calls_one_is_accused_only_if_the_others_are_cleared(entries, expected):
    deeds = [
        Deed(0, 1, "a", name, Act[act], entry=number)
        for number, (name, *acts) in enumerate(map(str.split, entries.split(",")))
        for act in ("CALL", *acts)
    ]
    found = History(close((1, 1, 0, 1), (1, 1, 1, 1)), deeds, 1, 1).verdict()
    assert (" or ".join(each[0].address for each in found.suspects), found.how) == expected
    assert found.count is None and bool(found.long_call) == ("CUT" in entries)


def test_a_long_callback_hides_no_loss_and_makes_none():
    def verdict(*unpaid):
        audits = [
            Audit(tick, sees_calls=True, is_in_window=True, depth=depth, unpaid=each, count=1)
            for (tick, depth), each in zip([(0, 1), (5000, 2), (5001, 1), (5002, 1)], unpaid, strict=True)
        ]
        return History(audits, [Deed(1, 1, "a", "notify")], 5002, 5002).verdict()

    assert verdict(0, -1, 1, 1).suspects[0][0].address == "notify"
    assert verdict(0, -1, 0, 0) is None


def test_a_count_that_keeps_falling_is_not_said_to_have_been_right():
    audits = close(*((1, 1, unpaid, 1) for unpaid in range(30)))
    found = History(audits, [Deed(tick, 1, "a", "bad") for tick in range(29)], 29, 29).verdict()
    assert (found.suspects[0][0].address, found.count) == ("bad", None)
