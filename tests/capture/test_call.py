"""The report names the call that crashed."""

import json

SOURCE = """
    def work(note):
        lib.read_at(8, note, b"abc")
    work("pri" + os.curdir + "vate")
"""


def test_it_has_types_and_lengths_but_no_values_and_a_core_has_it_too(segdbg, job):
    done = segdbg("run", "--save-core", "--", *job(SOURCE))
    call = segdbg.report()["call"]
    assert call["function"] == "read_at" and "pri.vate" not in json.dumps(segdbg.report())
    assert [(each["type"], each["length"]) for each in call["arguments"]] == [("int", None), ("str", 8), ("bytes", 3)]
    assert "Called      read_at(int, str of 8, bytes of 3)" in done.stderr
    (core,) = segdbg.out.glob("*/core*")
    shown = segdbg("core", "--locals", core)
    assert "read_at(8, 'pri.vate', b'abc')" in shown.stdout + shown.stderr
