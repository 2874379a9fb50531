import ast
import base64
import string
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from segdbg.model.environment import Environment, Usage
from segdbg.model.facts import Gap, Mapping, Private, Process, Thread, Wait
from segdbg.model.report import Finding, Report
from segdbg.share.bundle_contents import gather
from segdbg.share.redact.private_values import note_private
from segdbg.share.redact.redaction import redact
from segdbg.storage.saving import encode
from tests.render.reports import BUILD_ID, OWN_LINE, crash, filled, native, python

# Put together here, so that no scanner takes this file for a leak.
RANDOM = "q7Zk2Vb9XwL4mT8rJc3Ny6Hd1Fs5Gp0AeUiO"
TOKENS = [
    *(prefix + RANDOM for prefix in ("hf_", "ghp_", "github_pat_", "glpat-", "sk-", "sk-ant-api03-", "xoxb-", "AIza")),
    "AKIA" + RANDOM.upper()[:16],
    f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
]
KEY_LINES = [base64.b64encode(bytes(range(start, start + 48))).decode() for start in (10, 70, 130)] + ["Zm9vYmFy="]
BEGIN, END = (f"-----{edge} RSA PRIVATE " + "KEY-----" for edge in ("BEGIN", "END"))


def redacted(line, user="marguerite", host="orion-17", secrets=(), **fields):
    private = Private(home="/root" if user == "root" else f"/home/{user}", user=user, secrets=list(secrets))
    return redact(crash(message=line, private=private, process=Process(host=host), **fields)).message


def everything_in_the_bundle(report):
    return b"\n".join(entry.data for entry in gather(report, None).files.values()).decode()


HIDDEN = {
    "'postgres://bob:S3cr3tZq9x'...": "'postgres://bob:<secret>'...",
    "api_key ........ a1Zq9xxa1Zq9": "api_key ........ <secret>",
    "| api_key | a1Zq9xxa1Zq9 |": "| api_key | <secret> |",
    "<password>a1Zq9xx</password>": "<password><secret></password>",
    "/home/marguerite/data/x.bin": "~/data/x.bin",
    "file:///home/marguerite and -I/home/marguerite/inc": "file://~ and -I~/inc",
    "/home/marguerite2/x /mnt/c/Users/Bob/x": "/home/<user>/x /mnt/c/Users/<user>/x",
    r"C:\Users\bob\job.py": r"C:\Users\<user>\job.py",
    "/tmp/pytest-of-marguerite/ckpt_Marguerite.pt": "/tmp/pytest-of-<user>/ckpt_<user>.pt",
    "marguerite@orion-17:~$": "<user>@<host>:~$",
    "[ORION-17:4121] tcp://orion-17.lab.example.org:29500": "[<host>:4121] tcp://<host>:29500",
    "run --api-key abc --lr 3": "run --api-key <secret> --lr 3",
    "run --token=abc --password 'a b' -v": "run --token=<secret> --password '<secret>' -v",
    "['run', '--hf_token', 'abc', '-v']": "['run', '--hf_token', '<secret>', '-v']",
    "export AWS_SECRET_ACCESS_KEY=wJ/al+r": "export AWS_SECRET_ACCESS_KEY=<secret>",
    "aws_secret_access_key = wJ/al+r9": "aws_secret_access_key = <secret>",
    "db.password=1234,lr=0.1": "db.password=<secret>,lr=0.1",
    "Password: letmein": "Password: <secret>",
    "{'user': 'x', 'apiKey': 'a\\'b', 'n': 1}": "{'user': 'x', 'apiKey': '<secret>', 'n': 1}",
    r'"{\"client_secret\": \"abc\"}"': r'"{\"client_secret\": \"<secret>\"}"',
    "{'db': {'password': 'cut sho...": "{'db': {'password': '<secret>",
    'os.environ["WANDB_API_KEY"] = "abc"': 'os.environ["WANDB_API_KEY"] = "<secret>"',
    'API_TOKEN: str = b"abc"': 'API_TOKEN: str = b"<secret>"',
    f"login(key='{RANDOM}')": "login(key='<secret>')",
    "postgresql://bob:p@ss@db:5432/x": "postgresql://<secret>@db:5432/x",
    "redis://:pa/ss@db https://abc123@example.org/x": "redis://<secret>@db https://<secret>@example.org/x",
    "https://example.org/x?a=1&sig=abc%3D&token=12&b=2": "https://example.org/x?a=1&sig=<secret>&token=<secret>&b=2",
    "Authorization: Basic Ym9iOnB3": "Authorization: Basic <secret>",
    "curl -u bob:hunter2 -H 'X-Api-Key: abc123'": "curl -u bob:<secret> -H 'X-Api-Key: <secret>'",
    "api_key: abcdefgh PASSWORD=Pa(ss)w0rd KEY=abcd": "api_key: <secret> PASSWORD=<secret> KEY=<secret>",
    f"the token is {RANDOM} ('password', 'hunter2')": "the token is <secret> ('password', '<secret>')",
    "Cookie: a=1; session=2": "Cookie: <secret>",
    "\\n".join([f"'{BEGIN}", *KEY_LINES, f"{END}'"]): "'<private key>'",
    **{f"using\\n{token}, then": "using\\n<secret>, then" for token in TOKENS},
}
KEPT = [
    f"build id {BUILD_ID} at 0x7f3a1c000000, torch 2.13.0+cu118",
    "CUDA_VISIBLE_DEVICES=0,1 TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096 SSH_AUTH_SOCK=/tmp/agent",
    "--max-tokens 512 --tokenizer bert-base --token-file t.txt --no-auth data --key-column id",
    "tiktoken==0.7.0 secretstorage 3.3 google-auth=2.1.0 hf_hub_download_with_a_long_name sk-learn-is-a-library",
    "auth::Token::parse(std::string const&) at token.cc:12 tests/test_auth.py::test_password",
    "Check failed: token == expected (key: 12) pad_token='[PAD]' dispatch_key=CPU",
    "unexpected token: else; KeyError: 'token'; key='weights'; ['token', 'label']",
    "token = tokens[i]; password = getpass(); api_key=args.api_key",
    "https://example.org:8080/a/@b git+ssh://git@example.org/x memcpy@plt http://[::1]:80/",
    "_ZN2at6native12_GLOBAL__N_121task-scheduler_kernelERNS_18TensorIteratorBaseE",
]


@pytest.mark.parametrize("line", HIDDEN)
def test_hidden(line):
    assert redacted(line) == HIDDEN[line]
    assert redacted(HIDDEN[line]) == HIDDEN[line]


@pytest.mark.parametrize("line", KEPT)
def test_kept(line):
    assert redacted(line) == line


@pytest.mark.parametrize("name", ["root", "test"])
def test_an_everyday_word_is_hidden_only_as_a_name(name):
    words = f"{name} node in {name}_step /usr/lib/python3.11/{name}/x.py /{name}fs /proc/1/{name} tree::{name}()"
    assert redacted(words, user=name, host=name) == words
    names = f"USER={name} {name}@box /tmp/pytest-of-{name}/x uid=0({name}) hostname: {name}"
    assert redacted(names, user=name, host=name) == (
        "USER=<user> <user>@box /tmp/pytest-of-<user>/x uid=0(<user>) hostname: <host>"
    )
    assert redacted("in /root/x:/root", user="root") == "in ~/x:~"


def test_a_name_of_two_letters_is_hidden_as_a_whole_word():
    line = "on vm, li@vm: /data/li/x vm.max_map_count vme li_step"
    assert redacted(line, "li", "vm") == "on <host>, <user>@<host>: /data/<user>/x vm.max_map_count vme li_step"


def test_a_name_that_is_also_a_package_or_in_a_symbol():
    line = "site-packages/mesh/libmesh.so: mesh 2.1.0"
    assert redacted(line, user="mesh") == line
    assert (
        redacted("kai_matmul kai::f kai_runs", "kai", frames=[native("kai_matmul")]) == "kai_matmul kai::f <user>_runs"
    )


def test_a_weak_secret_does_not_take_the_evidence_with_it():
    assert redacted("pin 1234 at 0x7f1234 in 2.1234", secrets=["1234"]) == "pin <secret> at 0x7f1234 in 2.1234"
    report = redact(crash(private=Private(secrets=["python", "0x2a40"])))
    assert [(frame.kind, frame.offset) for frame in report.threads[0].frames[:2]] == [
        *(("native", "0x2a40"), ("python", None))
    ]


@pytest.mark.parametrize("prefix", ["", "[rank0]: "])
@pytest.mark.parametrize("part", [slice(None), slice(2, None), slice(-2)])
def test_a_key_in_the_output_even_if_cut_off(prefix, part):
    key = [prefix + line for line in (BEGIN, *KEY_LINES, END)][part]
    tail = redact(crash(output_tail=["loading the model", *key, "it failed: badly."])).output_tail
    assert not any(line in "".join(tail) for line in KEY_LINES)
    assert (tail[0], tail[-1]) == ("loading the model", "it failed: badly.")


def test_a_secret_argument_is_hidden_where_it_is_echoed():
    argv = ["python", "job.py", "--password", "open sesame", "--token=-x9", "DB_PASS=qwerty", "--lr", "0.1"]
    report = redact(crash(process=Process(argv=argv), output_tail=["tried open sesame and qwerty"]))
    assert report.process.argv[2:] == ["--password", "<secret>", "--token=<secret>", "DB_PASS=<secret>", "--lr", "0.1"]
    assert report.output_tail == ["tried <secret> and <secret>"]


def test_locals_and_source():
    values = {"password": "'s3same-9'", "alias": "'s3same-9'", "token": "17", "key": "'weights'", "auth": "<Session>"}
    frames = [replace(OWN_LINE, locals=values), python("f", source="login(token=token, password=pw, secret='abc')")]
    hidden = redact(crash(frames)).threads[0].frames
    assert hidden[0].locals == values | {"password": "<secret>", "alias": "'<secret>'"}
    assert hidden[1].source == "login(token=token, password=pw, secret='<secret>')"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('print("token: " + token2, input("Password: "))', None),
        ("password = base64.b64decode(blob) if secret else -1", None),
        ("def f(token: int = 0, *, api_key=KEY_2): pass", None),
        ('print(f"password={password!r}")', None),
        ("password = 123456", 'password = "<secret>"'),
        ('run("x --token=\'abc", check=True)', 'run("x --token=\'<secret>", check=True)'),
        ('SECRET = """\nabc\n"""', 'SECRET = """<secret>"""'),
    ],
)
def test_code_stays_code(code, expected):
    assert redact(crash([python("f", source=code)])).threads[0].frames[0].source == (expected or code)


def test_versions_of_packages_with_secret_looking_names_stay():
    environment = Environment(packages={"tiktoken": "0.7.0", "google-auth": "2.1"}, variables={"NCCL_TOKEN": "abc"})
    hidden = redact(crash(environment=environment)).environment
    assert (hidden.packages, hidden.variables) == (environment.packages, {"NCCL_TOKEN": "<secret>"})


def test_a_log_gives_its_user_away_only_through_paths():
    report = redact(crash(private=None, message="/home/ingrid/job.py wrote /scratch/ingrid/x"))
    assert report.message == "/home/<user>/job.py wrote /scratch/<user>/x"


def test_only_secrets_that_are_in_the_report_are_noted():
    environ = {"HOME": "/home/m", "USER": "m", "A_TOKEN": "in-report", "B_TOKEN": "not-there", "PLAIN": "train.py"}
    environ |= {"DATABASE_URL": "postgres://m:in-a-url@db/x", "USE_AUTH": "true"}
    noted = note_private(crash(message="in-report in-a-url true"), environ, None)
    assert noted.private == Private(home="/home/m", user="m", secrets=["in-a-url", "in-report"])


def test_a_secret_in_another_spelling_or_cut_short():
    secret = "p@ss'w\"rd/é " + RANDOM
    lines = [repr(secret), quote(secret), base64.b64encode(secret.encode()).decode(), f"'{secret[:15]}...'"]
    tail = redact(note_private(crash(output_tail=lines), {"DB_PASSWORD": secret}, None)).output_tail
    assert [line.strip("'.=") for line in tail] == ["<secret>"] * 4


_random = st.text(string.ascii_letters + string.digits, min_size=12, max_size=30).map(lambda text: f"Zq{text}7x")
_carriers = st.sampled_from(
    [
        "--api-key {}",
        "--token={}",
        "https://bob:{}@example.org/",
        "hf_{}aaaaaaaaaaaaaaaa",
        "PASSWORD={}",
        "'secret': '{}'",
    ]
)
_around = st.sampled_from(["{}", "before {} after", "/data/x {}", "`{}`", "(\t{}\n)", "é {}"])


@given(secret=_random, name=_random, host=_random, unknown=_random, carrier=_carriers, around=_around)
def test_secrets_planted_in_every_field_are_not_in_the_bundle(secret, name, host, unknown, carrier, around):
    text = around.format(f"x{secret}x /nfs/{name}/x {name}@{host} {carrier.format(unknown)}")
    report = filled(Report, lambda: text)
    report = replace(report, process=replace(report.process, host=host))
    report = note_private(report, {"HOME": f"/nfs/{name}", "USER": name, "MY_SERVICE_KEY": secret}, None)
    bundle = everything_in_the_bundle(report)
    assert [planted for planted in (secret, name, host, unknown) if planted in bundle] == []
    public = msgspec.json.decode(encode(redact(report)), type=Report)
    assert public.private is None


def test_a_report_with_nothing_private_is_unchanged():
    assert redact(crash()) == crash(private=None)


@pytest.mark.parametrize("word", ["gil", "fork", "heap", "stack", "memory", "read", "sigsegv", "mutex", "pointer"])
@pytest.mark.parametrize("role", ["user", "host", "password"])
def test_segdbgs_own_words_are_not_the_users(word, role):
    own = [
        "Python's C API was called without holding the GIL",
        "a forked child was using OpenMP, whose threads and state do not survive a fork",
        "thread 1 holds the GIL and waits for a mutex, held by 2",
        "a read of the heap, a stack overflow, or a NULL pointer",
    ]
    quoting = [f"cannot open /data/{word}/x.so", f"its last words were: refused {word} today"]
    finding = Finding(id=f"missing-{word}", confidence="likely", summary=own[0], evidence=[*own, *quoting])
    report = crash(
        [native("fork"), native("at::stack(int)")],
        others=[Thread(wait=Wait(on="mutex", call="read"))],
        message=f"refused {word} today",
        findings=[finding],
        gaps=[Gap(what="the process's memory", why="part of the memory")],
        mappings=[Mapping(start="0x1000", end="0x2000", permissions="rw-p", path="[heap]")],
        environment=Environment(limits={"stack": 1}, usage={"memory": Usage()}, variables={"PYTHON_GIL": "0"}),
        process=Process(host=word if role == "host" else None),
        private=Private(user=word if role == "user" else None, secrets=[word] * (role == "password")),
    )
    hidden = redact(report)
    for field in ("signal", "threads", "gaps", "mappings", "environment", "signature"):
        assert getattr(hidden, field) == getattr(report, field)
    mark = word if (role, word) == ("password", "gil") else f"<{role.replace('password', 'secret')}>"  # too short
    assert hidden.findings == [replace(finding, evidence=[*own, *(each.replace(word, mark) for each in quoting)])]


def test_a_known_secret_that_colours_split():
    report = note_private(crash(output_tail=["sent tulip-\x1b[1m4242\x1b[0m-x."]), {"A_TOKEN": "tulip-4242-x"}, None)
    assert redact(report).output_tail == ["sent <secret>."]


def test_a_name_in_code_stays_a_name():
    source = "marguerite_data = os.fork(f'{marguerite} fork')"
    report = crash([python("f", source=source)], private=Private(user="marguerite", secrets=["fork"]))
    assert redact(report).threads[0].frames[0].source == "_user__data = os.fork(f'{_user_} <secret>')"


_pieces = ["token=", "password: ", "\\\\", "\\n", "\\'", '\\"', " ", "{x}", "a:b@c.org", "--token ", RANDOM, "é", "#"]
_literals = st.builds(
    lambda prefix, quote, pieces: prefix + quote + "".join(pieces) + quote,
    st.sampled_from(["", "r", "f"]),
    st.sampled_from(["'", '"', '"""']),
    st.lists(st.sampled_from(_pieces), max_size=5),
)


@given(st.sampled_from(["f({}, {})", "password = {} {}", "f(auth=({}, {}))", "token = {}  # {}"]), _literals, _literals)
def test_any_valid_code_stays_valid(statement, first, second):
    source = statement.format(first, second)
    ast.parse(redact(crash([python("f", source=source)])).threads[0].frames[0].source)
