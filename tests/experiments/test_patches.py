"""The patches, made from recorded facts."""

import random
import re
import subprocess
import textwrap

import pytest

from segdbg.experiments.changes import Change
from segdbg.experiments.patches import collecting, exits, lifetimes, locks, openings, workers
from segdbg.experiments.patches.diffs import moved_line
from segdbg.experiments.patches.project import Project
from segdbg.model.facts import MemoryMisuse, PastStack, Process, Thread, Wait
from segdbg.model.investigation import Cure, Investigation
from segdbg.render.investigation_lines import result_lines
from segdbg.render.lines import join
from tests.analysis.builders import PID, called_from, conclude, crash, native, python, segv
from tests.harness import SAMPLES

WORKER = PID + 1


def project_of(folder, data, name="job.py", notes=None, lines=None):
    """`# CRASH` marks a worker's line, `# MAIN` the main thread's, and `# FREED` where its memory was freed."""
    path = folder / name
    path.write_bytes(data if isinstance(data, bytes) else textwrap.dedent(data).lstrip("\n").encode())

    def frames(mark):
        numbered = enumerate(path.read_bytes().split(b"\n"), 1)
        marked = [number for number, text in numbered if f"# {mark}".encode() in text]
        return [native("work"), *called_from(*(python("work", str(path), each) for each in lines or marked or [0]))]

    freed = PastStack(tid=WORKER, frames=frames("FREED"))
    facts = crash(
        segv(8),
        frames("CRASH"),
        tid=WORKER,
        others=[Thread(tid=PID, frames=frames("MAIN"), wait=Wait(on="futex"))],
        process=Process(pid=PID, cwd=str(folder), argv=["python", str(path)]),
        memory_error=MemoryMisuse(kind="use-after-free", freed=freed, allocated=freed),
    )
    return Project(str(folder), [conclude(facts)], [] if notes is None else notes)


def texts(patches):
    return [text for change in patches for text in change.files.values()]


def test_a_lock_keeps_the_docstrings_and_comments(tmp_path):
    source = '''
        #!/usr/bin/env python
        """Rain."""

        from __future__ import annotations

        import os
        import zlib

        import netcdf


        # It is slow.
        def total(path):
            """In mm."""
            # One day.
            with netcdf.open(path) as day:  # CRASH
                return day.sum("""a
        b""")
    '''
    assert texts(locks.one_at_a_time(project_of(tmp_path, source)))[0] == textwrap.dedent('''\
        #!/usr/bin/env python
        """Rain."""

        from __future__ import annotations

        import os
        import threading
        import zlib

        import netcdf

        _one_at_a_time = threading.RLock()


        # It is slow.
        def total(path):
            """In mm."""
            # One day.
            with _one_at_a_time:
                with netcdf.open(path) as day:  # CRASH
                    return day.sum("""a
        b""")
    ''')


CASES = [
    (locks.one_at_a_time, "def f():\n    doc = load()\n    return doc.text()  # CRASH", "@one_at_a_time()\ndef f"),
    (locks.one_at_a_time, "def work():  # CRASH\n    use()", "def work():  # CRASH\n    with _one_at_a_time:"),
    (locks.one_at_a_time, "def f():\n    while get():\n        use()  # CRASH", "        with _one_at_a_time:\n"),
    (locks.one_at_a_time, "def f():\n    use()  # CRASH\n    yield", "        use()  # CRASH\n    yield"),
    (locks.one_at_a_time, "_one_at_a_time = 1\ndef f():\n    use()  # CRASH", "with _one_at_a_time_2:"),
    (workers.one_worker, "pool = ThreadPoolExecutor(max_workers=cores())", "(max_workers=1)"),
    (workers.one_worker, "pool = futures.ThreadPoolExecutor()", "ThreadPoolExecutor(max_workers=1)"),
    (workers.one_worker, "from multiprocessing.dummy import Pool\nPool(8, start)", "Pool(1, start)"),
    (workers.one_thread, "rows = lib.read(path, use_threads=True)", "use_threads=False"),
    (exits.waiting_for_threads, "t = Thread(target=f)\nt.daemon = True", "t.daemon = False"),
    (
        exits.waiting_for_threads,
        "def f():\n    while True:\n        poll()\nThread(target=f, daemon=True)",
        "while threading.main_thread().is_alive():",
    ),
    (
        exits.waiting_for_threads,
        "t = QThread()\nt.start()",
        "t.start()\natexit.register(t.wait)\natexit.register(t.quit)",
    ),
    (exits.waiting_for_threads, "import lib\nlib.scan()", "@atexit.register\ndef _wait_for_threads():"),
    (collecting.in_the_main_thread, "for each in all:\n    wait()  # MAIN", "    gc.collect()\n    wait()"),
    (collecting.in_the_main_thread, "root.mainloop()  # MAIN", "root.after(1000, _collect)"),
    (collecting.in_the_main_thread, "import PyQt5\napp.exec_()  # MAIN", "timeout=gc.collect"),
    (lifetimes.keeping_alive, "row = Table().row(0)  # FREED\nuse(row)  # CRASH", "owner = Table()"),
    (lifetimes.keeping_alive, "def f():\n    t = Table()  # FREED\n    return t.row(0)", "result._owner = t "),
    (lifetimes.keeping_alive, "class A:\n  def f(self):\n    show(Table().row)  # FREED", "self._owner = owner"),
    (lifetimes.keeping_alive, "Hook = CFUNCTYPE(None)\nlib.on(Hook(print))\nlib.run()  # CRASH", "owner = Hook(print)"),
]


@pytest.mark.parametrize(("patches", "source", "wanted"), CASES)
def test_the_first_patch(tmp_path, patches, source, wanted):
    made = texts(patches(project_of(tmp_path, source + "\n")))
    assert wanted in made[0]
    for text in made:
        compile(text, "job.py", "exec")


def test_no_patch_stops_collecting_for_good(tmp_path):
    (text,) = texts(collecting.in_the_main_thread(project_of(tmp_path, "wait()  # MAIN\n")))
    assert "gc.collect()" in text and "disable" not in text


def test_a_function_of_the_users_keeps_its_threads(tmp_path):
    assert not texts(workers.one_thread(project_of(tmp_path, "def run(threads): pass\nrun(threads=4)\n")))


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("if __name__ == '__main__':\n    main()\n", ':\n    multiprocessing.set_start_method("spawn")\n    main()'),
        ("mp.get_context('fork').Pool()\n", "get_context('spawn')"),
    ],
)
def test_the_start_method(tmp_path, source, wanted):
    cure = Change("start-method", "spawn", None, "spawn")
    assert wanted in texts(openings.in_the_script(project_of(tmp_path, source), cure))[0]


PLAIN = "import os\n\n\ndef work():\n    # café\n    use()  # CRASH\n"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("job.py", PLAIN.replace("\n", "\r\n").encode()),
        ("job.py", PLAIN.encode("utf-8-sig")),
        ("job.py", PLAIN.replace("    ", "\t").encode()),
        ("job.py", PLAIN.rstrip().encode()),
        ("job.py", PLAIN.replace("\n\n\n", "\n\f\n").encode()),
        ('my "job" é.py', PLAIN.encode()),
    ],
    ids=["CRLF", "BOM", "tabs", "no last newline", "form feed", "odd name"],
)
def test_patch_makes_of_a_file_just_what_was_tried(tmp_path, name, data):
    change = next(locks.one_at_a_time(project_of(tmp_path, data, name)))
    subprocess.run(["patch", "-p1"], input=change.patch.encode(), cwd=tmp_path, check=True)
    (text,) = change.files.values()
    assert (tmp_path / name).read_bytes() == text.encode()
    assert len(set(re.findall(r"\r?\n", text))) == 1 and ("\t" in text) != ("    " in text)
    assert text.startswith("\ufeff") == data.startswith(b"\xef")
    line = data.count(b"\n", 0, data.index(b"# CRASH")) + 1
    assert "# CRASH" in text.split("\n")[moved_line(data.decode(), text, line) - 1]


@pytest.mark.parametrize(
    ("data", "name", "why"),
    [
        (b"# coding: latin-1\n# caf\xe9\nuse()  # CRASH\n", "job.py", "UTF-8"),
        (b"use(  # CRASH\n", "job.py", "cannot parse"),
        (b"use()  # CRASH\n", "../job.py", "not under the working folder"),
    ],
)
def test_a_file_that_cannot_be_patched_is_named(tmp_path, data, name, why):
    (folder := tmp_path / "project").mkdir()
    notes = []
    assert not texts(locks.one_at_a_time(project_of(folder, data, name, notes)))
    assert len(notes) == 1 and why in notes[0]


@pytest.mark.parametrize("seed", range(12))
def test_any_patch_at_any_line_compiles_and_keeps_every_comment(tmp_path, seed):
    dice = random.Random(seed)
    source = dice.choice(sorted(SAMPLES.glob("*.py"))).read_text()
    project = project_of(tmp_path, source.encode(), lines=dice.choices(range(1, source.count("\n") + 1), k=3))
    for patches in dict.fromkeys(case[0] for case in CASES):
        for text in texts(patches(project)):
            compile(text, "job.py", "exec")
            assert all(comment in text for comment in re.findall(r"# .*", source))


def test_the_short_view_of_a_patch_marks_its_gaps(tmp_path):
    source = "import os\n\nclass A:\n    x = 1\n    y = 2\n    z = 3\n\n    def f(self):\n        a = b()  # CRASH\n"
    patch = next(locks.one_at_a_time(project_of(tmp_path, source))).patch
    cure = Cure(kind="code", patch=patch, command="patch -p1 < file")
    shown = join(result_lines(None, Investigation(crash="SIGSEGV", cures=[cure])))
    assert re.search(r"yield\n +…\n +\+    @one_at_a_time\(\)\n +def f\(self\):\n", shown)
