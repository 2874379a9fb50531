"""The search for a provocation, and the order of the experiments, on simulated jobs."""

import random

import pytest
from msgspec.structs import replace

from segdbg.experiments.changes import Change
from segdbg.experiments.cures.judging import Judge
from segdbg.experiments.likeness import is_alike
from segdbg.experiments.provocations import worth_trying
from segdbg.experiments.provoking import make_frequent
from segdbg.experiments.suspicions import Suspicion, raised_by
from segdbg.experiments.trial import Run
from segdbg.model.facts import Interpreter, MemoryMisuse, PastStack, Process, Thread, Wait
from tests.analysis.builders import (
    IN_EXTENSION,
    PID,
    called_from,
    conclude,
    crash,
    hang,
    interpreter,
    native,
    python,
    segv,
)
from tests.experiments.simulation import CRASHES, ENDS_WELL, SEGV, investigate, is_changed, lab_for

UNSET = "-u PYTHONASYNCIODEBUG"
RIVAL = Thread(tid=PID + 1, gil="released", frames=IN_EXTENSION)
RACING = crash(segv(8), gil="released", others=[RIVAL], process=Process(pid=PID, job_argv=["job"]))
RACE = CRASHES._replace(report=conclude(RACING), seconds=0.1)
WELL, RAISES = ENDS_WELL._replace(seconds=0.1), Run(1, seconds=0.1, output=["OSError: bad id 7"])


def search(seed, *, provoked, cured=lambda trial: is_changed(trial, UNSET), when="malloc is delayed", rate=0.02):
    """`provoked` are the endings among which a run under the provocation picks."""
    dice = random.Random(seed)

    def job(trial, _):
        if cured(trial):
            return WELL
        if trial.provocation and trial.provocation.words == when:
            return dice.choice(provoked)
        return RACE if dice.random() < rate else WELL

    return investigate(lab_for(job))


def adopted(investigation):
    return [each.change for each in investigation.experiments if each.verdict == "provokes"]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("provoked", [[RACE], [RACE, RAISES]], ids=["crashes", "raises too"])
def test_a_rare_crash_is_made_frequent_and_cured_in_few_runs(seed, provoked):
    found = search(seed, provoked=provoked)
    assert (adopted(found), [cure.name for cure in found.cures]) == (["malloc is delayed"], ["PYTHONASYNCIODEBUG"])
    assert found.runs < 250


def test_exceptions_are_not_counted_as_crashes():
    (provoked,) = [each for each in search(0, provoked=[RACE, RAISES]).experiments if each.verdict == "provokes"]
    assert provoked.outcomes.crashed and provoked.outcomes.failed and not provoked.outcomes.ended_well


@pytest.mark.parametrize("seed", range(3))
def test_a_setting_that_only_breaks_the_job_is_not_used(seed):
    assert "malloc is delayed" not in adopted(search(seed, provoked=[RAISES], rate=0.2))


@pytest.mark.parametrize("seed", range(5))
def test_a_job_that_crashes_by_the_toss_of_a_coin_gets_no_cure(seed):
    assert search(seed, provoked=[], when=None, cured=lambda _: False, rate=0.3).cures == []


def test_a_cure_must_also_end_well_without_the_provocation():
    def job(trial, _):
        if is_changed(trial, UNSET):
            return WELL if trial.provocation or trial.probe else RAISES
        return RACE if trial.provocation else WELL

    assert investigate(lab_for(job)).cures == []


def test_a_change_that_crashes_while_its_line_is_checked_is_not_confirmed():
    lab = lab_for(lambda trial, _: ENDS_WELL if is_changed(trial, UNSET) and not trial.probe else CRASHES)
    (tried,) = [each for each in investigate(lab).experiments if each.kind == "variable"]
    assert (tried.verdict, tried.runs) == ("no-help", 1)


@pytest.mark.parametrize("seed", range(5))
def test_a_setting_gets_no_credit_for_failures_that_the_job_has_anyway(seed):
    dice = random.Random(seed)
    lab = lab_for(lambda *_: dice.choices([RACE, RAISES, WELL], [1, 4, 5])[0])
    assert lab.find_crash() and not lab.provocation
    make_frequent(lab)
    assert not lab.provocation


def test_a_race_whose_first_crash_is_at_exit_is_known_in_the_workers_too():
    def in_library(function, **fields):
        return conclude(crash(segv(8), [native(function), *called_from(python(function))], **fields))

    at_exit, in_worker = in_library("end", interpreter=Interpreter(finalizing=True)), in_library("read", tid=PID + 1)
    assert is_alike(at_exit, in_worker)
    assert "threads meet at read" in [each.words for each in worth_trying([at_exit, in_worker, RACE.report], ["job"])]


def judge_of(job):
    lab = lab_for(job)
    return Judge(lab, lab.find_crash(), [], only_plans=False)


PATCH = Change("code", "a patch", files={"/app/job.py": ""})


def test_what_is_tried_as_evidence_is_no_cure_when_given_more_time():
    judge = judge_of(lambda trial, _: ENDS_WELL._replace(seconds=25) if trial.files else CRASHES._replace(seconds=0.1))
    judge.try_as_evidence([PATCH], "it loses output")
    judge.retry_slow_ones()
    assert not judge.cured


def test_a_patch_with_which_a_thread_dies_of_an_exception_is_doubted():
    dies = ENDS_WELL._replace(output=["Exception in thread Thread-1:", "OSError: bad id 7"])
    judge = judge_of(
        lambda trial, _: dies if trial.files else CRASHES._replace(report=replace(SEGV, python_location=None))
    )
    judge.try_in_turn([PATCH])
    assert not judge.is_cured and "work may be lost" in judge.cured[0].note


IDLE = Thread(tid=PID, frames=called_from(), wait=Wait(on="futex"))
FREED_BY_ANOTHER = MemoryMisuse(kind="use-after-free", freed=PastStack(tid=PID + 5))


@pytest.mark.parametrize(
    ("facts", "first"),
    [
        (crash(segv(8)), None),
        (crash(segv(8), gil="released", others=[RIVAL]), Suspicion.RACE),
        (crash(segv(8), memory_error=FREED_BY_ANOTHER), Suspicion.RACE),
        (crash(segv(8), memory_error=MemoryMisuse(kind="use-after-free")), Suspicion.LIFETIME),
        (crash(segv(8), interpreter=Interpreter(finalizing=True)), Suspicion.EXIT),
        (crash(segv(8), [native("dealloc"), *interpreter("gc_collect_main"), *called_from()]), Suspicion.COLLECTOR),
        (crash(segv(8), [native("kernel")], tid=PID + 1, others=[IDLE]), Suspicion.LIBRARY_THREADS),
        (crash(segv(8), process=Process(pid=PID, forked=True)), Suspicion.FORK),
        (hang(IDLE), Suspicion.DEADLOCK),
    ],
)
def test_what_a_report_points_to_first(facts, first):
    assert next(iter(raised_by(conclude(facts))), None) == first


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        (crash(segv(8), gil="released", others=[RIVAL]), "threading.Lock"),
        (crash(segv(8), gil="released", others=[Thread(tid=7, gil="held", frames=called_from())]), "threading.Lock"),
        (
            crash(
                segv(8), gil=None, others=[Thread(frames=called_from())], interpreter=Interpreter(free_threaded=True)
            ),
            "PYTHON_GIL=1",
        ),
        (crash(segv(8), memory_error=FREED_BY_ANOTHER), "threading.Lock"),
    ],
)
def test_run_tells_of_a_race_before_it_blames_the_library(facts, words):
    first, *others = conclude(facts).findings
    assert words in first.advice
    assert all(each.advice.startswith("Try it with one thread first") for each in others if each.advice)
