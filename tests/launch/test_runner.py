"""A run is a function of its command, environment and streams. None of them need be segdbg's own."""

import json
import sys

import pytest

PROGRAM = """
    import json, sys
    from contextlib import closing
    from pathlib import Path
    from segdbg.capture.gdb.locate import find_gdb
    from segdbg.launch.job.output import JobOutput
    from segdbg.launch.job.streams import Streams
    from segdbg.launch.reporting.announcer import Announcer
    from segdbg.launch.reporting.report_setup import ReportSetup
    from segdbg.launch.runner import Job, Runner
    from segdbg.model.options import Launcher, ReportOptions, RunOptions

    options = RunOptions(launcher=Launcher(sys.argv[1]))
    setup = ReportSetup(ReportOptions(), find_gdb(None))
    with closing(Runner(options, setup)) as runner, open("notices", "w") as notices:
        for name, ending in {"fails": "exit 3", "crashes": "kill -SEGV $$", "works": "true"}.items():
            with open(name, "w") as log:
                streams = Streams({2: log.fileno()})
                output = JobOutput(streams)
                command = ["/bin/sh", "-c", f"echo $WORD$HOME >&2; {ending}"]
                job = Job(command, [f"WORD={name}".encode()], streams, output)
                outcome = runner.run(job, announcer := Announcer(output, notices))
                announcer.finish(None)
            reports = [json.loads(Path(each.folder, "report.json").read_text()) for each in outcome.reports]
            tails = [report["output_tail"] for report in reports]
            print(json.dumps([outcome.status, outcome.timed_out, outcome.crash_signal, tails, Path(name).read_text()]))
"""


@pytest.mark.each_launcher
def test_each_run_gives_its_own_ending_and_reports(segdbg, launcher):
    printed, said = segdbg.start(sys.executable, segdbg.script(PROGRAM), launcher).communicate()
    assert said == "" and list(map(json.loads, printed.splitlines())) == [
        [3, False, None, [], "fails\n"],
        [139, False, 11, [["crashes"]], "crashes\n"],
        [0, False, None, [], "works\n"],
    ]
