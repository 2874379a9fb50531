"""The decisions, on simulated jobs."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segdbg.experiments import decisions
from segdbg.experiments.decisions import Ending, Tally

CRASHED, WELL, FAILED = Ending.CRASHED, Ending.WELL, Ending.FAILED


def crashing(rate, dice):
    return Tally(lambda: CRASHED if dice.random() < rate else WELL)


def is_offered(changed, unchanged):
    return decisions.screen(changed, unchanged.runs_to_see_a_crash()) is WELL and decisions.confirm(changed, unchanged)


def measured(rate, dice):
    unchanged = crashing(rate, dice)
    decisions.measure(unchanged, lambda: True)
    return unchanged


@pytest.mark.parametrize("rate", [0.05, 0.15, 0.33, 0.6, 0.9])
def test_a_job_that_crashes_at_random_and_has_no_cure_gets_none(rate):
    dice = random.Random(rate)
    for _ in range(200):
        unchanged = measured(rate, dice)
        assert not any(is_offered(crashing(rate, dice), unchanged) for _ in range(30))


@pytest.mark.parametrize(("rate", "most_runs"), [(1, 9), (0.6, 60), (0.33, 120), (0.1, 400)])
def test_a_true_cure_is_confirmed(rate, most_runs):
    dice = random.Random(rate)
    for _ in range(50):
        cured = crashing(0, dice)
        assert is_offered(cured, measured(rate, dice))
        assert cured.total() <= most_runs


def test_a_change_that_only_makes_a_race_rarer_is_seldom_offered():
    dice = random.Random(1)
    assert sum(bool(is_offered(crashing(0.15, dice), measured(0.6, dice))) for _ in range(300)) <= 3


def test_a_crash_that_stops_by_itself_makes_no_cure():
    endings = iter([CRASHED] * 4)
    unchanged = Tally(lambda: next(endings, WELL))
    decisions.measure(unchanged, lambda: True)
    assert is_offered(lambda: WELL, unchanged) is None


@pytest.mark.parametrize("ending", [FAILED, Ending.TIMED_OUT])
def test_only_ending_well_is_evidence(ending):
    assert decisions.confirm(lambda: ending, measured(1, random.Random(0))) is False


@pytest.mark.parametrize(("helps", "breaks"), [({11}, set()), ({3, 20}, set()), ({9}, {10}), (set(), {4})])
def test_halving_finds_the_changes_that_help_in_few_runs(helps, breaks):
    runs = []

    def run(group):
        runs.append(group)
        return FAILED if breaks & set(group) else WELL if helps <= set(group) and helps else CRASHED

    assert [set(group) for group in decisions.helpful_groups(range(32), run)] == ([helps] if helps else [])
    assert len(runs) <= 24


@given(st.sets(st.integers(0, 59), max_size=4))
def test_the_fewest_items_are_found_in_their_order(needed):
    assert decisions.fewest(range(60), lambda some: needed <= set(some)) == sorted(needed)


@given(st.integers(0, 60), st.integers(0, 60), st.sets(st.integers(0, 59), max_size=10))
def test_the_nearest_good_release_is_found_past_those_that_are_skipped(count, bad, skipped):
    def judge(index):
        return FAILED if index in skipped else CRASHED if index < bad else WELL

    assert decisions.first_good(count, judge) == next((i for i in range(count) if judge(i) is WELL), None)


def test_a_near_fix_is_found_though_the_newest_releases_crash_again():
    assert decisions.first_good(40, lambda index: WELL if 2 <= index < 9 else CRASHED) == 2
