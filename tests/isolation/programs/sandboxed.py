"""Tries each line of steps.txt in this machine's best sandbox, and prints what failed and what was refused.

With --kept, it starts from what first.txt has done in an earlier sandbox.
"""

import json
import os
import select
import subprocess
import sys
from contextlib import closing

from segdbg.isolation import space
from segdbg.isolation.choice import best_means
from segdbg.isolation.keeper import Work
from segdbg.isolation.kept import Base
from segdbg.isolation.means import Care
from segdbg.isolation.sandboxes import Sandboxes
from segdbg.isolation.scratch import scratch_folder

JOB = """
import json, multiprocessing, os, shutil, signal, socket, sqlite3, subprocess, sys, tempfile
errors = {}
for step in open(sys.argv[1]).read().splitlines():
    try:
        exec(step)
    except Exception as error:
        errors[step] = repr(error)
        "--small" in sys.argv and signal.pause()
print(json.dumps(errors))
"""


def run_once(steps="steps.txt", **options):
    def work(inside):
        variables = sandboxes.variables_under(inside.root, os.environ)
        command = [sys.executable, "-c", JOB, steps, *sys.argv[1:]]
        subprocess.run(command, env=variables, stdout=writer, preexec_fn=inside.confine)

    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    sandbox = sandboxes.start(
        Work(work), {}, kept_open=[writer], care=Care.CLOSE if "--close" in sys.argv else Care.USUAL, **options
    )
    select.select([sandbox], [], [])
    refusals = sandbox.end().refusals
    os.write(writer, b" ")
    return json.loads(os.read(reader, 1 << 16).strip() or "{}"), refusals


if "--small" in sys.argv:
    space.MOST_BYTES = 16 << 20
with scratch_folder() as (folder, in_use):
    means = best_means(folder, os.getcwd(), os.environ, reaches_out="--network" in sys.argv)
    with closing(Sandboxes(means, folder, os.getcwd(), os.environ, [in_use])) as sandboxes:
        if "--kept" in sys.argv:
            os.mkdir(kept := f"{folder}/kept")
            assert run_once("first.txt", keep_in=kept) == ({}, [])
            assert not run_once(base=Base(kept))[0]  # which must leave nothing for the next
        errors, refusals = run_once(base=Base(kept) if "--kept" in sys.argv else Base())
        if "--learn" in sys.argv and sandboxes.learn(refusals):
            errors, refusals = run_once()
print(json.dumps({"kind": means.kind, "errors": errors, "refused": [each.words for each in refusals]}))
