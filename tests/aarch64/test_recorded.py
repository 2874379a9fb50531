"""What was recorded on aarch64 serves every machine."""

import json
import lzma
import platform
import shutil

import msgspec
import pytest

from segdbg.analysis.conclude import analyse
from segdbg.model.facts import Facts
from tests.aarch64.crashes import CRASHES, RECORDED, check
from tests.harness import crashed_thread, fake_gdb, findings, frames, functions

IS_FOREIGN = platform.machine() != "aarch64"


@pytest.fixture(scope="module")
def reports():
    return json.loads(lzma.decompress((RECORDED / "reports.json.xz").read_bytes()))


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "tiny"
    path.write_bytes(lzma.decompress((RECORDED / "tiny.xz").read_bytes()))
    return path


def concluded(recorded):
    return json.loads(msgspec.json.encode(analyse(msgspec.convert(recorded, Facts))))


@pytest.mark.parametrize("name", CRASHES)
def test_the_cause(reports, name):
    check(concluded(reports[name]), CRASHES[name])


@pytest.mark.parametrize(("flags", "cause"), [(["paca"], "bad-jump"), (["fp"], "illegal-instruction")])
def test_a_cpu_that_faults_at_the_check_of_a_signature(reports, flags, cause):
    recorded = reports["zeros"]
    changed = {
        "signal": recorded["signal"] | {"instruction": "retaa"},
        "environment": recorded["environment"] | {"cpu_flags": flags},
    }
    assert [finding["id"] for finding in concluded(recorded | changed)["findings"]] == [cause]


def test_an_atomic_field_of_a_null_object(reports):
    recorded = reports["write"]
    registers = recorded["signal"]["registers"] | {"x1": "0x14"}
    signal = recorded["signal"] | {"instruction": "ldaddal w0, w0, [x1]", "registers": registers}
    assert findings(concluded(recorded | {"signal": signal})) == {"null-dereference": "likely"}


@pytest.mark.skipif(IS_FOREIGN and not shutil.which("gdb-multiarch"), reason="it needs gdb-multiarch")
def test_a_core_with_signed_frames_beneath_an_sve_signal_frame(segdbg, program):
    segdbg("core", RECORDED / "core.xz", "--exe", program, "--locals")
    report = segdbg.report()
    assert [report["signal"][key] for key in ("name", "address", "access")] == ["SIGSEGV", "0x18", "write"]
    assert functions(crashed_thread(report), "native") == ["store", "middle", "outer", "_start"]
    innermost = frames(crashed_thread(report), "native")[0]
    assert innermost["arguments"] == {"cell": "NULL", "value": "2.5"}
    assert report["environment"]["machine"] == "aarch64"


@pytest.mark.skipif(not IS_FOREIGN, reason="the core is this CPU's")
def test_a_core_says_what_it_takes_to_read_it(segdbg):
    done = segdbg("core", RECORDED / "core.xz", env={"PATH": str(segdbg.folder), "SEGDBG_GDB": ""})
    gaps = segdbg.report()["gaps"]
    assert done.returncode == 0 and all("from an aarch64 machine" in gap["why"] for gap in gaps)
    assert ["gdb-multiarch" in gaps[0]["remedy"], "--sysroot" in gaps[1]["remedy"]] == [True, True]
    assert gaps[0]["why"].endswith("no gdb was found that can read those")


@pytest.mark.skipif(not IS_FOREIGN, reason="the core is this CPU's")
def test_a_gdb_that_refuses_the_cpu_and_exits_with_0_is_not_used(segdbg):
    refusal = """echo 'Undefined item: "aarch64".' >&2; exit 0"""  # as gdb 8.2 does
    gdb = fake_gdb(segdbg.folder, refusal, arguments="*aarch64")
    done = segdbg("core", RECORDED / "core.xz", "--gdb", gdb)
    assert done.returncode == 1 and f"{gdb} cannot read those" in done.stderr
