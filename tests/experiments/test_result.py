"""What is said about a draft. It is never called free of the user's values while it holds one."""

import ast

import pytest

from segdbg.experiments.shrinking import telling, trees, values
from segdbg.experiments.shrinking.data import decoding
from segdbg.experiments.shrinking.data.grids import Form, Made, Sealed, row
from segdbg.experiments.shrinking.draft import Datum, Draft
from segdbg.experiments.shrinking.result import Story, result
from tests.analysis.builders import called_from, conclude, crash, native, segv

CLEAN = "No value of yours is left"


def told(draft, secrets=()):
    report = conclude(crash(segv(0), [native("gelu"), *called_from()]))
    shrunk = result(draft, Story(report, ["pass"], 0, 1, secrets, True, [], []), "'files'")
    return shrunk.text, "\n".join(shrunk.notes)


def alone(code, *values):
    return Draft(
        ast.parse(code.replace("DATA", f"{trees.DATA}0()")), [Datum("it", each) for each in values], is_alone=True
    )


@pytest.mark.parametrize(
    ("draft", "listed"),
    [
        (alone("f(4471)"), "4471"),
        (alone("f(f'{x} acme')"), "' acme'"),
        (alone("f(DATA)", 0), ": 0"),
        (alone("f(DATA)", decoding.from_json({"acme": Made(1)})), "'acme'"),
        (alone("f(DATA)", decoding.from_json([[[Made(1), False]]])), "False"),
        (alone("DATA", decoding.file("acme.csv", decoding.from_json([]), "{name}")), "'acme.csv'"),
        (alone("DATA", decoding.file(Made("a.nc"), Sealed(b"\0acme"))), "Whole files: a.nc"),
        (alone("f(DATA)", row(Form("bytes"), [Made(1), *b"acme", Made(1)])), "b'acme'"),
        (alone("f()")._replace(variables={"MODE": "acme"}), "MODE=acme"),
        (alone("f()")._replace(is_alone=False, arguments=["acme"]), "acme"),
    ],
)
def test_wherever_a_value_is_it_is_listed(draft, listed):
    _, said = told(draft)
    assert listed in said and CLEAN not in said


def test_made_up_values_blanks_and_the_languages_own_words_are_not_listed():
    assert CLEAN in told(alone("f(open(DATA, 'rb'), axis=0)", decoding.from_json([Made("a"), "", None])))[1]


def test_a_setting_counts_however_plain_it_looks_and_a_secret_is_hidden_without_its_name():
    draft = alone("f(site['sex'], site['password'])")
    seen = {"site['sex']": "'w'", "site['password']": "'opensesame'"}
    texts = {number: seen.get(trees.text_of(node), "None") for number, node in enumerate(values.watched(draft.tree))}
    values.note_values(draft.tree, texts, lambda *_: True)
    secrets = [*telling.secrets_in(draft)]
    for edit in [*values.literals(draft.tree)]:
        edit()
    text, said = told(draft, secrets)
    assert text.startswith("f('w', ") and "'w'" in said and "Redacted" in said
    assert "opensesame" not in text + said


@pytest.mark.parametrize(
    "setting",
    ["DB_PASSWORD=open sesame\r\n", "\ufeffpassword: open sesame # old", '{"a": {"token": "open sesame", "b": "c"}}'],
)
def test_a_secret_is_known_from_the_settings(setting, tmp_path):
    (tmp_path / "site").write_text(setting)
    assert [*telling.secrets_in_files([str(tmp_path / "site")])] == ["open sesame"]


@pytest.mark.parametrize(
    "draft", [alone("shutil.rmtree(os.getcwd())"), alone("open(name, 'w')"), alone("f(DATA)", "out.h5")]
)
def test_a_script_that_may_change_files_leaves_the_folder_of_whoever_runs_it(draft):
    assert told(draft)[0].startswith("import os, tempfile\nos.chdir(tempfile.mkdtemp())\n")
