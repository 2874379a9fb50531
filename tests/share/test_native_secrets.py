"""Secrets in native frames' variables and source lines."""

import pytest
from hypothesis import given, strategies

from segdbg.model.facts import Frame, Thread
from segdbg.model.report import Report
from segdbg.share.redact.native_secrets import members
from segdbg.share.redact.redaction import redact

SECRET = "Hunter9Pass77"


def redacted(**fields):
    report = Report(kind="crash", threads=[Thread(frames=[Frame(kind="native", **fields)])])
    return redact(report).threads[0].frames[0]


@pytest.mark.parametrize(
    "member",
    [
        f"secret = std::optional ['{SECRET}']",
        f"password = {{value = '{SECRET}', salt = 'a, }}b'}}",
        f"api_keys = std::vector of length 2 ['x', '{SECRET}']",
        "private_key = [48, 49, 50, ...]",
        f"'password': std::shared_ptr (use count 1, weak count 0) ['{SECRET}']",
    ],
)
def test_all_of_a_secret_member_goes_and_its_neighbours_stay(member):
    name = member.split()[0] + (" =" if " = " in member else "")
    frame = redacted(arguments={"config": f"0x10 -> {{db = {{{member}, port = 5432}}, user = 'a = {{b'}}"})
    assert frame.arguments == {"config": f"0x10 -> {{db = {{{name} <secret>, port = 5432}}, user = 'a = {{b'}}"}


def test_a_secret_member_is_hidden_under_other_names_too():
    frame = redacted(locals={"config": f"{{password = {{value = '{SECRET}'}}}}", "copy": f"'{SECRET}'"})
    assert frame.locals["copy"] == "'<secret>'"


@pytest.mark.parametrize(
    "line",
    [
        'std::string password{"%s"};',
        'char password[32] = "%s";',
        'if (c == \'"\') strcpy(config->api_key, "%s");',
        'let password: &str = "%s";',
        'db->set_password("%s");',
    ],
)
def test_a_literal_beside_a_credentials_name(line):
    assert redacted(source=line % SECRET).source == line % "<secret>"


@pytest.mark.parametrize("line", ['if (token == "else") key = find("bias");', 'log("bad password for %s", password);'])
def test_ordinary_code_stays(line):
    assert redacted(source=line).source == line


@given(strategies.lists(strategies.sampled_from([*"[](){},'\"\\a", "a = ", "'k': "])).map("".join))
def test_any_text_has_members_inside_it(text):
    assert all(0 < start <= end <= len(text) for _, start, end in members(text))
