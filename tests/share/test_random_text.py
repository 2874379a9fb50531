"""What looks random is hidden with no name or shape to tell, and the evidence that looks random stays."""

import ast
import random
import string
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segdbg.model.facts import Module, Process
from segdbg.model.investigation import Experiment, Investigation
from segdbg.model.report import Finding
from segdbg.share.redact.random_text import find_random
from segdbg.share.redact.redaction import redact
from segdbg.share.redact.urls import hosts_only
from segdbg.storage.saving import encode
from tests.logs.pastes import LOGS, explain
from tests.render.reports import crash, native, python

BASE_62, HEX = string.ascii_letters + string.digits, "0123456789abcdef"
ALPHABETS = [BASE_62, BASE_62 + "-_", BASE_62 + "+/", BASE_62 + "!#$&*@^", string.ascii_lowercase + string.digits, HEX]
RANDOM = "q7Zk2Vb9" + "XwL4mT8rJc3N"
PLACES = [
    "{}",
    "got {} from the vault",
    "rejected: '{}'",
    "fetching https://example.org/{}/simple/kiln/",
    "Max retries exceeded with url: /hooks/{} (Caused by a timeout)",
    "\x1b[1m{}\x1b[0m",
    "b'sent\\n{}\\n'",
]


def drawn(generator, alphabet, length):
    return "".join(generator.choices(alphabet, k=length))


def shows(secret, text):
    return any(secret[start : start + 12] in text for start in range(len(secret) - 11))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "secret", [RANDOM, "3f9a" * 2 + "0b7c1d2e" * 3, str(uuid.UUID(int=7**45)), "K7QZ-X2MV-9RJD-W4TB"]
)
def test_hidden_and_its_surroundings_stay(place, secret):
    assert redact(crash(message=place.format(secret))).message == place.format("<secret>")


@given(st.integers(), st.sampled_from(ALPHABETS), st.integers(40, 90), st.sampled_from(PLACES))
def test_a_long_key_is_hidden_in_any_field(seed, alphabet, length, place):
    secret = drawn(random.Random(seed), alphabet, length)
    text = place.format(secret)
    frame = python("f", source=f"send({secret!r})", locals={"x": repr(text)})
    report = redact(crash([frame], output_tail=[text], process=Process(argv=["job.py", secret, "-p", secret])))
    assert not shows(secret, encode(report).decode())
    ast.parse(report.threads[0].frames[0].source)


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_nearly_all_short_keys_are_found(alphabet):
    generator = random.Random(0)
    assert sum(any(find_random(drawn(generator, alphabet, 16), ())) for _ in range(300)) >= 285


@pytest.mark.parametrize(
    "place",
    [
        "at 0x{:.16} ip 0000{:.12} R12: {:.16}",
        "(BuildId: {}) built from commit id:{} image@sha256:{}",
        "https://example.org/a/b/blob/{}/x.c kiln 1.3+g{}",
        "libblas-{:.8}.so.3 geo::walk::h{:.16} geo[{:.16}]::walk",
        "/tmp/build-{}/out /cache/{}/site-packages/kiln cache/{}/kernel.py",
        "https://{}.example.net/",
    ],
)
def test_evidence_stays(place):
    generator = random.Random(0)
    for _ in range(50):
        assert list(find_random(place.format(*(drawn(generator, HEX, 40) for _ in range(3))), ())) == []


def test_names_stay():
    names = """_ZNSt6vectorIiSaIiEE9push_backERKi N3geo4LostE __pyx_f_4kiln_5_core_3Map_get PyUnicode_AsUTF8String
        avx512_gemm_s8u8s32_kern XMLHttpRequest cp311-cp311-musllinux_1_2_aarch64 6.1.0-18-amd64 Llama-2-13B-GGUF
        py311h4a9b7c2_0 PyInit_h5z qmlWith@@Qt_6
        free@@GLIBC_2.2.5 std::map<int,Foo*>::at(Key&) 20260301-101502-4121 9007199254740993123"""
    assert list(find_random(names, ())) == []


def test_what_the_stack_names_stays_where_it_is_quoted():
    library, build_id = f"/cache/{RANDOM[::-1]}/plugin", "9f86d081884c7d659a2feaa0c55ad015"
    quoted = f"{RANDOM} in {library}, which is {build_id}"
    finding = Finding(id="x", confidence="likely", summary=quoted)
    report = crash(
        [native(RANDOM), native("x265::DPB::~DPB()")],
        modules=[Module(path=library, build_id=build_id)],
        message=quoted,
        findings=[finding],
    )
    hidden = redact(report)
    assert (hidden.threads, hidden.modules) == (report.threads, report.modules)
    assert (hidden.message, hidden.findings) == (quoted, [finding])


def test_the_sample_logs_lose_nothing_of_their_stacks():
    for name in ("rust_full", "asan_stale", "systemd", "macos", "torchrun", "c10_captured"):
        report = explain(LOGS[name])
        assert b"<secret>" not in encode(redact(report)), name


def test_an_index_is_named_only_by_its_host():
    note = "HTTP error 403 for https://bob:a/b@example.org:8443/tulip/simple/x.whl and with url: /tulip/x (gone)"
    assert hosts_only(note) == "HTTP error 403 for https://example.org:8443 and with url: … (gone)"
    found = Investigation(notes=[note], experiments=[Experiment(kind="version", change="kiln 1.3", note=note)])
    assert b"tulip" not in encode(redact(crash(investigation=found)))
