"""From a real crash to the maintainer's screen."""

import json
import subprocess
import sys
import zipfile

from tests.harness import crashed_thread

LEAKY = """
    import ctypes, os, sys

    def connect(url, password, settings, long_value):
        print("logging in to", url, "with", os.environ["SERVICE_TOKEN"], sys.argv[2], flush=True)
        print("the root test is in", os.environ["HOME"], "for", os.environ["USER"], file=sys.stderr, flush=True)
        ctypes.string_at(8, len(dict(api_key="in-the-s0urce")))

    connect(
        os.environ["DATABASE_URL"],
        "in-a-" + "l0cal",
        {os.environ["SERVICE_TOKEN"]: 1, "secret": "in-a-" + "d1ct"},
        os.environ["LONG_SECRET"],
    )
"""


def test_planted_secrets_stay_in_the_report_and_out_of_the_bundle(segdbg):
    home = segdbg.folder / "people" / "ingrid"
    home.mkdir(parents=True)
    variables = {
        "HOME": str(home),
        "USER": "ingrid",
        "SERVICE_TOKEN": "in-a-variable",
        "DATABASE_URL": "postgres://app:in-a-url@db.example.org/x",
        "LONG_SECRET": "too-long-to-keep-" * 100,
        "CUDA_VISIBLE_DEVICES": "2,3",
    }
    script = segdbg.script(LEAKY, "people/ingrid/job.py")
    command = (sys.executable, script, "--api-key", "in-argv")
    report = segdbg.crash(*command, options=("--locals", "--bundle"), env=variables)
    (path,) = segdbg.out.glob("*/*.zip")
    with zipfile.ZipFile(path) as archive:
        public = "".join(archive.read(name).decode() for name in archive.namelist())
    planted = ["ingrid", "in-a-variable", "in-a-url", "in-argv", "in-the-s0urce", "in-a-l0cal", "in-a-d1ct", "too-long"]
    assert [secret for secret in planted if secret not in json.dumps(report)] == []
    assert [secret for secret in planted if secret in public] == []
    build_ids = [module["build_id"] for module in report["modules"] if module["build_id"]]
    evidence = ["CUDA_VISIBLE_DEVICES=2,3", "postgres://", "the root test", "~/job.py:6", "string_at", *build_ids]
    assert [fact for fact in evidence if fact not in public] == []


def test_symbols_name_the_frames_of_a_stripped_library_in_a_bundle(segdbg):
    segdbg.script(
        'namespace { int refine(int *cell) {\n return *cell; } }\nextern "C" int run() { return refine(0); }',
        "mesh.cpp",
    )
    (segdbg.folder / "debug").mkdir()
    for command in (
        "g++ -g -shared -fPIC -Wl,--build-id -o debug/libmesh.so mesh.cpp",
        "strip -o libmesh.so debug/libmesh.so",
    ):
        subprocess.run(command.split(), cwd=segdbg.folder, check=True)
    report = segdbg.crash(sys.executable, "-c", "import ctypes; ctypes.CDLL('./libmesh.so').run()")
    assert crashed_thread(report)["frames"][0]["function"] is None
    segdbg("bundle", "-o", "bug.zip")
    assert "mesh.cpp:2" in segdbg("show", "bug.zip", "--symbols", "debug").stdout
    named = json.loads(segdbg("show", "bug.zip", "--symbols", "debug", "--format", "json").stdout)
    assert "refine" in named["culprit"]["function"]
    assert "build id" in segdbg("show", "bug.zip", "--symbols", segdbg.out).stderr
