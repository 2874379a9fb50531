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
from segdbg.model.facts import MemoryMisuse, Module, PastStack, Process, Thread, Wait
from segdbg.model.investigation import Cure, Investigation
from segdbg.render.investigation_lines import result_lines
from segdbg.render.lines import join
from tests.analysis.builders import LIBC, PID, called_from, conclude, crash, libc, native, python, segv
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
        others=[Thread(tid=PID, frames=frames("MAIN"), wait=Wait(on="futex", lock="Lock"))],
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


WORKER_LOOP = "def work():\n    while not stop.is_set():\n        for each in all:\n            a = use()  # CRASH"
TWO_THREADS = """
def save():
    while True:
        write(todo.get_nowait())
def beat():
    while True:
        poll()
Thread(target=save).start()
"""
SIGNAL = "done = threading.Lock()\ndef f():\n    done.release()\ndone.acquire()\ndone.acquire()"


@pytest.mark.parametrize(
    ("patches", "source", "wanted", "never"),
    [
        # Another thread would get the lock only when its time is up.
        (locks.one_at_a_time, WORKER_LOOP, "with _one_at_a_time:\n                a =", "@one_at"),
        (locks.one_at_a_time, "def work():\n    while use():  # CRASH\n        pass", None, "RLock"),
        (locks.one_at_a_time, "def work(): return use()  # CRASH", "@one_at_a_time()\ndef work(): return", None),
        (locks.one_at_a_time, 'def work():  # CRASH\n    "Doc."\n    use()', "use()", ':\n        "Doc."'),
        (
            exits.waiting_for_threads,
            TWO_THREADS + "Thread(target=beat, daemon=True)",
            "():\n        poll",
            "():\n        wr",
        ),
        (
            exits.waiting_for_threads,
            TWO_THREADS + "t = Thread(target=beat)\nt.daemon = True",
            "():\n        poll",
            "():\n        wr",
        ),
        (
            exits.waiting_for_threads,
            "class T(Thread):\n  def __init__(self):\n    self.daemon = True\n  def run(self):\n    while 1: poll()",
            "is_alive(): poll()",
            None,
        ),
        (
            exits.waiting_for_threads,
            "def f():\n    while True:\n        if done(): return\nThread(target=f, daemon=True)",
            "daemon=False",
            "is_alive",
        ),
        (exits.waiting_for_threads, "by['key'] = Client()\nby['key'].start()", None, "register(by"),
        (exits.waiting_for_threads, "from time import time\nlib.scan()", "_time.process_time()", " time.sleep"),
        (collecting.in_the_main_thread, "gc = sheets()\nwait()  # MAIN", "import gc as _gc", "\ngc.collect"),
        (collecting.in_the_main_thread, "for t in threads:\n    t.join()  # MAIN", "gc.collect()", "disable"),
        (collecting.in_the_main_thread, "App().mainloop()  # MAIN", "app = App()", "App().after"),
        (collecting.in_the_main_thread, "import PyQt5\nexec(code)  # MAIN", "gc.collect()", "disable"),
        (lifetimes.keeping_alive, "use(read(), read())  # CRASH", "use(owner, read())", "use(read(), owner)"),
        (lifetimes.keeping_alive, "use(n := 3, make(n))  # CRASH", None, "owner"),
        (lifetimes.keeping_alive, "a = (\n  Table()  # FREED\n  .load()\n  .row(0)\n)", "owner = (Table()", None),
        (
            lifetimes.keeping_alive,
            "class A:\n  def f(self):\n    self._t = 1\n    t = Table()  # FREED",
            "self._t_2 = t",
            "self._t = t",
        ),
        (workers.one_thread, "class Farm: pass\nFarm(workers=4)", None, "workers=1"),
        (workers.one_thread, "from . import farm\nfarm.run(workers=4)", None, "workers=1"),
        (workers.one_thread, "from job import run\npartial(run, workers=4)", None, "workers=1"),
        (workers.one_thread, "def f(threads): 0\n" + "f(threads=2)\n" * 4 + "lib.g(n_jobs=2)", "n_jobs=1", "threads=1"),
        (locks.reentrant, "from threading import Lock\nlock = Lock()", "lock = threading.RLock()", None),
        (locks.reentrant, SIGNAL, None, "RLock"),
    ],
)
def test_no_patch_changes_what_the_job_does(tmp_path, patches, source, wanted, never):
    made = texts(patches(project_of(tmp_path, source + "\n")))
    assert not wanted or any(wanted in text for text in made)
    for text in made:
        assert not never or never not in text
        compile(text, "job.py", "exec")


@pytest.mark.parametrize(
    ("inside", "is_locked"),
    [(libc("clone3", "pthread_create"), False), ([*libc("_int_malloc", "malloc", "realloc"), native("work")], True)],
    ids=["starts a worker", "in the library"],
)
def test_the_main_thread_is_locked_only_if_it_is_in_the_library_too(tmp_path, inside, is_locked):
    (path := tmp_path / "job.py").write_text("def work():\n    use()\nhand_out(work)\n")
    facts = crash(
        segv(8),
        [native("work"), *called_from(python("work", str(path), 2)), *libc("start_thread")],
        tid=WORKER,
        others=[Thread(tid=PID, frames=[*inside, *called_from(python("<module>", str(path), 3))])],
        process=Process(pid=PID, cwd=str(tmp_path), argv=["python", str(path)]),
        modules=[Module(path=LIBC, package="libc6")],
    )
    first = texts(locks.one_at_a_time(Project(str(tmp_path), [conclude(facts)], [])))[0]
    assert ("    hand_out(work)" in first) == is_locked


def test_no_lock_goes_round_the_caller_of_a_workers_loop(tmp_path):
    source = "def loop():\n    while on:\n        use()  # CRASH\ndef work():\n    loop()  # CRASH\n"
    assert all(
        text.endswith("def work():\n    loop()  # CRASH\n")
        for text in texts(locks.one_at_a_time(project_of(tmp_path, source)))
    )


def test_a_maker_that_fails_costs_only_its_own_patches(tmp_path):
    def maker(project):
        yield from locks.one_at_a_time(project)
        raise KeyError

    notes = []
    assert texts(project_of(tmp_path, "use()  # CRASH\n", notes=notes).patches(maker)) and "KeyError" in notes[0]


def test_an_installers_script_is_not_patched(tmp_path):
    (tmp_path / "venv/lib/python3.12/site-packages").mkdir(parents=True)
    (tmp_path / "venv/bin").mkdir()
    assert not texts(exits.waiting_for_threads(project_of(tmp_path, "main()  # MAIN\n", "venv/bin/tool")))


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


UNUSUAL = """
@CFUNCTYPE(None)
@mark(Table().row)
def work(*rows, **options): "Only this."
def empty():
    "Only this."
async def later(self):
    async with make() as made: return await made.row(n := size(), *Table().rows)
def outer(self):
    def inner(): return Table().row
    match Table().row:
        case [first, *_] if use(first):  # a guard
            yield (first
                   .load()
                   .row)
    try: use(); use()
    finally: pool = ThreadPoolExecutor(*sizes, **options)
    return Table(
    ).row, f"{Table().row}"
class Kind(Base, threads=2):
    row = Table() \\
        .load().row
"""


def test_every_patch_at_every_line_of_unusual_code_compiles(tmp_path):
    for line in range(1, UNUSUAL.count("\n") + 1):
        project = project_of(tmp_path, UNUSUAL.encode(), lines=[line])
        for patches in (locks.one_at_a_time, lifetimes.keeping_alive, collecting.in_the_main_thread):
            for text in texts(patches(project)):
                assert compile(text, "job.py", "exec") and "# a guard" in text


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
