"""The search and the judge, on simulated jobs."""

import random

import pytest
from msgspec.structs import replace

from segdbg.experiments import hindrances
from segdbg.experiments.cures.switches import NEVER_UNSET
from segdbg.experiments.likeness import is_alike
from segdbg.experiments.probe.notes import Notes
from segdbg.experiments.trial import Run
from segdbg.isolation.means import IN_PLACE, Care
from segdbg.isolation.refusals import OUT_OF_SPACE, Need, Refusal, write_to
from segdbg.model.facts import Module
from segdbg.model.report import Finding
from segdbg.render.investigation_lines import investigation_lines, result_lines
from segdbg.render.lines import join
from tests.analysis import builders
from tests.analysis.builders import ABORT, called_from, libc, native, python, segv, sigabrt
from tests.experiments.simulation import CRASHES, ENDS_WELL, LAYER, SEGV, USAGE, investigate, is_changed, lab_for

UNSET = "-u PYTHONASYNCIODEBUG"
DATABASE = Refusal(Need.SERVER, "a connection to 127.0.0.1 port 5432")


def cured_with(run, crash=CRASHES):
    return lambda trial, _: run if is_changed(trial, UNSET) else crash


def verdicts(investigation):
    return {each.change: (each.verdict, each.note) for each in investigation.experiments}


def text_of(investigation):
    return " ".join(join(investigation_lines(investigation)).split())


def test_two_at_once_find_the_same_cure_in_little_more_than_half_the_time():
    alone, shared = (lab_for(cured_with(ENDS_WELL), jobs=jobs) for jobs in (1, None))
    first, second = investigate(alone), investigate(shared)
    assert first == second and [cure.name for cure in first.cures] == ["PYTHONASYNCIODEBUG"]
    assert (alone.runner.most_at_once, shared.runner.most_at_once) == (1, 2)
    assert shared.runner.now <= 0.6 * alone.runner.now


@pytest.mark.parametrize(
    ("usage", "options", "at_once"),
    [
        (USAGE, {}, 8),
        (USAGE._replace(cores=3.8), {}, 2),
        (USAGE._replace(memory=2 << 30), {}, 2),
        (USAGE._replace(space=1 << 30), {}, 2),
        (USAGE._replace(has_gpu=True), {}, 1),
        (USAGE._replace(has_gpu=True), {"jobs": 3}, 3),
        (USAGE._replace(has_fixed_name=True), {"jobs": 3}, 1),
        (USAGE, {"jobs": 3, "means": IN_PLACE}, 1),
        (USAGE, {"jobs": 3, "means": LAYER._replace(reaches_out=True)}, 1),
    ],
)
def test_how_many_run_at_once(usage, options, at_once):
    lab = lab_for(cured_with(ENDS_WELL, CRASHES._replace(usage=usage)), cores=8, **options)
    assert investigate(lab).cures and lab.runner.most_at_once == at_once


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rate_by_others", [{0: 0.3, 1: 0.3}, {0: 0.5, 1: 0}, {0: 0, 1: 0.5}], ids=str)
def test_only_the_true_cure_is_found_however_the_load_moves_the_rate(rate_by_others, seed):
    dice = random.Random(seed)

    def job(trial, others):
        crashes = not is_changed(trial, UNSET) and dice.random() < rate_by_others[others]
        return CRASHES._replace(seconds=0.01) if crashes else ENDS_WELL._replace(seconds=0.05)

    lab = lab_for(job, variables=["PYTHONASYNCIODEBUG", "PYTHONOPTIMIZE"])
    assert [cure.name for cure in investigate(lab).cures] == ["PYTHONASYNCIODEBUG"]


def test_every_run_of_a_random_crash_has_company():
    dice, company = random.Random(0), []
    lab = lab_for(lambda *_: CRASHES if dice.random() < 0.3 else ENDS_WELL._replace(seconds=dice.random() * 3))
    lab.find_crash()
    lab.measure()
    ended = lab.runner.ended
    lab.runner.ended = lambda handles: company.append(len(handles)) or ended(handles)
    for number in range(20):
        lab.run(lab.job._replace(command=[str(number)]))
    assert set(company) == {2}


@pytest.mark.parametrize(
    ("notes", "verdict", "words"),
    [
        ("", "fails", "no longer runs"),
        ("('raised', 'AttributeError', 'Exception')", "fails", "raises AttributeError"),
        ("('raised', 'ImportError', 'Exception')", "fails", "raises ImportError"),
        ("('raised', 'ValueError', 'Exception')", "cures", "raises ValueError, which the job catches"),
    ],
)
def test_what_becomes_of_the_line_that_crashed(notes, verdict, words):
    run = ENDS_WELL._replace(notes=Notes(f"('started',)\n{notes}\n"))
    found, note = verdicts(investigate(lab_for(cured_with(run))))["PYTHONASYNCIODEBUG unset"]
    assert found == verdict and words in note


def test_a_job_that_runs_long_once_it_is_cured_gets_the_time():
    assert investigate(lab_for(cured_with(ENDS_WELL._replace(seconds=40)), budget=1200)).cures


@pytest.mark.parametrize(("cure", "goes_on"), [("KMP_DUPLICATE_LIB_OK", True), ("KMP_INIT_AT_FORK", False)])
def test_the_search_goes_on_after_a_minute_only_without_a_sure_cure(cure, goes_on):
    crash = CRASHES._replace(report=replace(SEGV, modules=[Module(path="/lib/libomp.so")]), seconds=10)
    good = ENDS_WELL._replace(seconds=10)
    investigation = investigate(lab_for(lambda trial, _: good if is_changed(trial, cure) else crash))
    assert [each.name for each in investigation.cures] == [cure]
    assert ("a stack of 64 MB" in verdicts(investigation)) == goes_on
    assert ("may only hide" in (investigation.cures[0].note or "")) == goes_on


@pytest.mark.parametrize(
    ("refusal", "remedy"), [(DATABASE, "--network"), (write_to("/data/x"), "--in-place"), (OUT_OF_SPACE, "8 GiB")]
)
def test_what_was_refused_is_never_no_crash_or_no_cure(refusal, remedy):
    refused = Run(1, seconds=1, refusals=[refusal], usage=USAGE)
    for job in (lambda *_: refused, lambda *_: refused._replace(status=0), cured_with(refused)):
        text = text_of(investigate(lab_for(job)))
        assert refusal.words in text and remedy in text
        assert not any(words in text.lower() for words in ("no crash", "did not crash", "no cure", "fails "))


def test_a_failure_that_more_care_ends_is_not_the_changes():
    def job(trial, _):
        return CRASHES if not is_changed(trial, UNSET) else ENDS_WELL if trial.care is Care.FULL else Run(1, seconds=1)

    assert investigate(lab_for(job)).cures


def test_a_second_opinion_takes_no_bad_run_of_a_race_off_the_record():
    statuses = iter([1])
    lab = lab_for(lambda *_: Run(next(statuses, 0), seconds=1))
    assert lab.run(lab.job).status == 1


def test_trials_that_want_the_same_name_take_turns_and_are_run_again():
    def job(trial, others):
        wanting = USAGE._replace(has_fixed_name=True)
        return ENDS_WELL._replace(status=others, usage=wanting) if is_changed(trial, UNSET) else CRASHES

    assert investigate(lab_for(job)).cures


def test_a_crash_for_want_of_space_is_not_the_jobs():
    lab = lab_for(lambda *_: CRASHES._replace(refusals=[OUT_OF_SPACE]))
    assert lab.find_crash() is None and "room for its files" in hindrances.refused(lab)


def test_a_cure_that_was_refused_something_says_so():
    (cure,) = investigate(lab_for(cured_with(ENDS_WELL._replace(refusals=[DATABASE])))).cures
    assert "port 5432" in cure.note


def test_a_job_that_never_crashes_is_told_that_isolation_may_be_why():
    text = text_of(investigate(lab_for(lambda *_: ENDS_WELL)))
    assert "did not crash in 50 runs" in text and "--in-place" in text


def test_at_the_end_of_the_budget_nothing_is_offered_unconfirmed():
    investigation = investigate(lab_for(cured_with(ENDS_WELL), budget=8))
    assert not investigation.cures and verdicts(investigation)["PYTHONASYNCIODEBUG unset"][0] == "unconfirmed"


def test_invalid_input_is_an_answer_and_not_no_cure():
    investigation = investigate(lab_for(lambda *_: CRASHES))
    refusal = Finding(id="invalid-input", confidence="likely", summary="1.2 refuses this input")
    text = join(result_lines(replace(SEGV, findings=[refusal]), investigation))
    assert "refuses this input" in text and "No cure" not in text


def report(signal, frames, line, file="/app/job.py", **fields):
    return builders.conclude(builders.crash(signal, [*frames, *called_from(python("<module>", file, line))], **fields))


WORK, OTHER, STRLEN = [native("pkg::work()")], [native("pkg::other()")], libc("__strlen_avx2")


@pytest.mark.parametrize(
    ("first", "other", "alike"),
    [
        (report(segv(0), STRLEN, 3), report(sigabrt(), ABORT, 4), False),
        (report(segv(0), STRLEN, 3), report(segv(0), STRLEN, 4), False),
        (report(segv(0), WORK, 3), report(segv(0), OTHER, 4), False),
        (report(segv(0), STRLEN, 3, "/app/a/__init__.py"), report(segv(0), STRLEN, 3, "/b/a/__init__.py"), False),
        (report(segv(0), WORK, 3), report(sigabrt(), ABORT, 3), True),
        (report(segv(0), WORK, 3), report(segv(8), WORK, 4), True),
        (report(segv(0), WORK, 3, tid=101), report(segv(0), OTHER, 4, tid=102), True),
        (report(segv(0), STRLEN, 3, "/site-packages/a.py"), report(segv(0), STRLEN, 9, "/x/site-packages/a.py"), True),
    ],
)
def test_which_crashes_are_alike(first, other, alike):
    assert is_alike(first, other) == alike


@pytest.mark.parametrize(
    ("names", "stays"),
    [
        ("PYTHONPERFSUPPORT PYTHONPROFILEIMPORTTIME QT_SECURITY_LEVEL MKL_DIRECT_CALL TOKENIZERS_PARALLELISM", False),
        ("QT_KEYBOARD_MODE GST_BYPASS UCX_TRANSPORT GHOSTSCRIPT NPY_CURL", False),
        ("MASTER_PORT PORT DBHOST REDIS_HOSTNAME DATABASE_URL HF_HOME OUT_DIR DRY_RUN LOCAL_RANK APIKEY", True),
        ("CUDA_VISIBLE_DEVICES https_proxy KUBECONFIG HF_TOKEN DB_PASSWORD MASTER_ADDR SERVER_ADDRESS", True),
    ],
)
def test_a_variable_stays_for_a_word_of_its_name_and_not_for_letters_in_one(names, stays):
    assert [name for name in names.split() if bool(NEVER_UNSET.fullmatch(name)) != stays] == []
