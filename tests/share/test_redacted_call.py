"""The values that `--locals` adds to a call."""

from msgspec.structs import replace

from segdbg.model.facts import Argument, NativeCall
from segdbg.render.call_words import call_words
from segdbg.share.redact.redaction import redact
from tests.analysis.builders import called_from, conclude, crash, native, segv


def test_a_secret_is_hidden_by_its_keyword_or_by_the_local_that_holds_it():
    frames = [native("connect"), *(replace(each, locals={"token": "'hunter2x'"}) for each in called_from())]
    arguments = [
        Argument(type="str", length=8, value="'hunter2x'"),
        Argument(name="password", type="str", length=4, value="'abcd'"),
        Argument(name="port", type="int", value="5432"),
    ]
    report = replace(conclude(crash(segv(0), frames)), call=NativeCall(function="connect", arguments=arguments))
    call = redact(report).call
    assert "hunter2x" not in repr(call) and "abcd" not in repr(call) and "port=5432" in call_words(call)
