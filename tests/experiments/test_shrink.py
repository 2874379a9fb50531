"""`segdbg shrink` on real crashes."""

import re
import signal
import socket
import subprocess
import sys
import threading
import zlib

import pytest

from tests.harness import PROGRAMS, SAMPLES, wait_until

heavy = pytest.mark.heavy
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
CLEAN = "No value of yours is left"
# A crash in libc would need gdb for each run.
LIBRARY = 'extern "C" int first(const char *text) { return *text; }'


def build(folder, source):
    subprocess.run(["g++", "-shared", "-fPIC", "-O1", source, "-o", folder / "lib.so"], check=True)


def shrink(segdbg, *arguments, options=(), **more):
    done = segdbg("shrink", "-o", "small.py", *options, "--", sys.executable, *arguments, **more)
    assert done.returncode == 0, done.stderr
    return (segdbg.folder / "small.py").read_text(), done.stdout


def status_elsewhere(segdbg):
    """Of the result, with nothing of the job's beside it."""
    (elsewhere := segdbg.folder / "elsewhere").mkdir()
    for each in segdbg.folder.glob("small*"):
        each.rename(elsewhere / each.name)
    for each in segdbg.folder.glob("*.*"):
        each.unlink()
    return subprocess.run([sys.executable, elsewhere / "small.py"], cwd=elsewhere, env={}).returncode


def write_orders(segdbg):
    rows = (f"acme{row},{'' if row == 143 else 'acme-note'}\n" for row in range(1, 300))
    (segdbg.folder / "orders.csv").write_text("acme_id,note\n" + "".join(rows))


def test_the_last_call_is_replayed_without_modules_or_data(segdbg):
    write_orders(segdbg)
    segdbg.script("ORDERS = 'orders.csv'\nTOKEN = 'acme-token'", "settings.py")
    scoring = """
        import faulthandler
        class Scorer:
            owner = "acme"
            def score(self, order):
                return order["note"] or faulthandler._read_null()
    """
    segdbg.script(scoring, "scoring.py")
    segdbg.script("""
        import csv, scoring, settings
        for order in csv.DictReader(open(settings.ORDERS)):
            scoring.Scorer().score(order)
    """)
    small, said = shrink(segdbg, "job.py")
    assert "acme" not in small and len(small.splitlines()) <= 3
    assert "row 143 of orders.csv" in said and "last of 143 times" in said and CLEAN in said
    assert status_elsewhere(segdbg) == -signal.SIGSEGV


def test_a_file_is_cut_and_made_up_and_the_real_one_is_never_written(segdbg):
    build(segdbg.folder, segdbg.script(LIBRARY, "lib.cpp"))
    write_orders(segdbg)
    orders = (segdbg.folder / "orders.csv").read_text()
    segdbg.script(f"""
        import csv, ctypes
        rows = csv.DictReader(open({str(segdbg.folder / "orders.csv")!r}))
        [ctypes.CDLL("./lib.so").first(row["note"].encode() or None) for row in rows]
    """)
    small, said = shrink(segdbg, "job.py")
    assert "acme" not in small and str(segdbg.folder) not in small
    assert "row 143 of orders.csv, whose `note` is empty" in said
    assert "small-files" in said and "Whole files: lib.so" in said and CLEAN not in said
    assert subprocess.run([sys.executable, "small.py"], cwd=segdbg.folder).returncode == -signal.SIGSEGV
    assert (segdbg.folder / "orders.csv").read_text() == orders
    assert status_elsewhere(segdbg) == -signal.SIGSEGV


def test_a_value_that_must_stay_is_listed_and_secrets_are_hidden_without_their_names(segdbg):
    segdbg.script("USER=jones\nDB_PASSWORD=opensesame", ".env")
    segdbg.script(f"""
        import faulthandler, os, zlib
        def check(text):
            [faulthandler._read_null, int][zlib.crc32(text.encode()) != {zlib.crc32(b"opensesame jones swordfish")}]()
        user, word = (line.strip().partition("=")[2] for line in open(".env"))
        for first in "", word:
            check(os.path.expandvars(f"{{first}} {{user}} $SHOP_TOKEN"))
    """)
    small, said = shrink(segdbg, "job.py", env={"SHOP_TOKEN": "swordfish"})
    assert "opensesame" not in small + said and "swordfish" not in small + said
    assert "'<secret> jones <secret>'" in said and "Redacted" in said and CLEAN not in said


@heavy
def test_rows_from_a_server_are_shrunk_without_it(segdbg):
    with socket.create_server(("127.0.0.1", 0)) as server:
        asked = []

        def serve():
            while (client := server.accept()[0]) and asked.append(client.recv(99)) is None and asked[-1]:
                with client:
                    client.sendall(b'[["acme", 4], ["acme", 0], ["acme", 7]]')

        segdbg.script(f"""
            import ctypes, json, socket
            def shares(rows):
                return [ctypes.CDLL("libc.so.6").div(100, count) for _, count in rows]
            with socket.create_connection({server.getsockname()}) as line:
                line.sendall(b"select acme")
                shares(json.loads(line.recv(999)))
        """)
        (thread := threading.Thread(target=serve)).start()
        small, said = shrink(segdbg, "job.py", options=["--network"])
        socket.create_connection(server.getsockname()).close()
        thread.join()
    assert set(asked[:-1]) == {b"select acme"}
    assert "acme" not in small and "socket" not in small and "`rows[1][1]` is 0" in said


@heavy
def test_a_worker_of_a_package_in_a_loop_too_quick_to_record(segdbg):
    (segdbg.folder / "app").mkdir()
    work = """
        import ctypes
        libc = ctypes.CDLL("libc.so.6")
        def share(table, step):
            return libc.div(len(table), step - 20_000)
        def work(table):
            for step in range(10**6):
                share(table, step)
    """
    segdbg.script(work, "app/work.py")
    main = """
        import multiprocessing
        from .work import work
        if __name__ == "__main__":
            worker = multiprocessing.Process(target=work, args=([[f"acme{n}"] for n in range(500)],))
            worker.start()
            worker.join()
    """
    segdbg.script(main, "app/__main__.py")
    small, said = shrink(segdbg, "-m", "app")
    assert "acme" not in small and "multiprocessing" not in small and "last of 20,001 times" in said


def test_ctrl_c_writes_the_best_so_far_and_says_what_it_holds(segdbg):
    segdbg.script("import faulthandler\nowner = 'acme'\nfaulthandler._read_null()")
    process = segdbg.start(sys.executable, "-m", "segdbg", "shrink", "-o", "small.py", "--", sys.executable, "job.py")
    wait_until(lambda: "recording" in process.stderr.readline())
    process.send_signal(signal.SIGINT)
    said = process.communicate()[0]
    assert "_read_null" in (segdbg.folder / "small.py").read_text()
    assert "interrupted" in said and CLEAN not in said
    assert ("'acme'" in said) == ("'acme'" in (segdbg.folder / "small.py").read_text())


def test_no_line_runs_that_did_not_in_the_script_or_beside_it(segdbg):
    build(segdbg.folder, SAMPLES / "cpp" / "engine.cpp")
    harm = f"open({str(segdbg.folder / 'harmed')!r}, 'w')"
    segdbg.script(f"def tidy(dry):\n    if not dry:\n        {harm}\n    return 1000", "helper.py")
    source = f"""
        import ctypes, helper
        dry = False
        dry = True
        def main():
            width = helper.tidy(dry)
            if not dry: {harm}
            ctypes.CDLL("./lib.so").run_kernel(width)
        main()
    """
    before = segdbg.script(source).read_text()
    small, _ = shrink(segdbg, "job.py", options=["--in-place"])
    assert "def main" not in small
    assert subprocess.run([sys.executable, "small.py"], cwd=segdbg.folder).returncode == -signal.SIGSEGV
    assert not (segdbg.folder / "harmed").exists()
    assert (segdbg.folder / "job.py").read_text() == before


def test_the_script_itself_is_never_overwritten(segdbg):
    segdbg.script("pass")
    assert segdbg("shrink", "-o", "./job.py", "--", sys.executable, "job.py").returncode == 2
    assert segdbg("shrink", "-o", "none/small.py", "--", sys.executable, "job.py").returncode == 2


@heavy
def test_a_long_script(segdbg):
    build(segdbg.folder, SAMPLES / "cpp" / "engine.cpp")
    done = segdbg("shrink", "--", sys.executable, PROGRAMS / "long_pipeline.py", "./lib.so", timeout=170)
    assert len(done.stdout.splitlines()) <= 16
    assert int(re.search(r"in (\d+) runs", done.stderr)[1]) <= 450
    assert subprocess.run([sys.executable, "-c", done.stdout], cwd=segdbg.folder).returncode == -signal.SIGSEGV


@heavy
def test_an_initialisation_stays_though_the_same_function_crashes_without_it(segdbg):
    source = """
        static long *table;
        extern "C" void start() { table = new long[4](); }
        extern "C" long get(int row) { return *(long *)(table[row] + 8); }
    """
    build(segdbg.folder, segdbg.script(source, "table.cpp"))
    script = segdbg.script("import ctypes\nlib = ctypes.CDLL('./lib.so')\nprint('hello')\nlib.start()\nlib.get(1)")
    small = segdbg("shrink", "--", sys.executable, script).stdout
    assert "lib.start()" in small and "hello" not in small
    assert not list(segdbg.folder.rglob("small*"))


@heavy
def test_a_use_after_free_keeps_its_free(segdbg):
    script = segdbg.script("""
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free.argtypes = [ctypes.c_void_p]
        def read(address):
            return ctypes.string_at(address, 8)
        size = int(os.environ.get("SIZE", 1 << 26))
        block = libc.malloc(size)
        read(block)
        libc.free(block)
        read(block)
    """)
    small = segdbg("shrink", "--", sys.executable, script).stdout
    assert all(part in small for part in ("restype", "libc.free(", "string_at"))
    assert "def" not in small and "segdbg" not in small


@pytest.mark.parametrize(
    "options",
    [["-p", "no:legacypath"], pytest.param(["-p", "xdist", "-n", "2", "--dist", "loadfile"], marks=heavy)],
    ids=["alone", "xdist"],
)
def test_the_fewest_tests(segdbg, options):
    fillers = "".join(f"def test_{number}(): pass\n" for number in range(2))
    segdbg.script(fillers, "test_other.py")
    spoiler, victim = "def test_spoils(): state.append(1)\n", "def test_uses(): state and ctypes.string_at(0)\n"
    segdbg.script(f"import ctypes\nstate = []\n{spoiler}{fillers}{victim}", "test_all.py")
    done = segdbg("shrink", "--", sys.executable, "-m", "pytest", *options, env=NO_PLUGINS)
    assert re.findall(r"\S+::\S+", done.stdout) == ["test_all.py::test_spoils", "test_all.py::test_uses"]


@heavy
def test_a_file_that_does_harm_as_it_is_collected(segdbg):
    segdbg.script("import sys\ndef test_uses(): hasattr(sys, 'spoilt') and __import__('os').abort()", "test_a.py")
    segdbg.script("def test_fine(): pass", "test_b.py")
    segdbg.script("import sys\nsys.spoilt = 1\ndef test_fine(): pass", "test_c.py")
    done = segdbg("shrink", "--", sys.executable, "-m", "pytest", env=NO_PLUGINS)
    assert done.stdout.split()[3:] == ["test_c.py", "test_a.py::test_uses", "--deselect=test_c.py::"]


def test_a_command_without_a_script(segdbg):
    done = segdbg("shrink", "--", sys.executable, "-c", "import os; os.abort()")
    assert done.returncode == 2 and "in a script" in done.stderr


@heavy
@pytest.mark.parametrize("machine", ["container", "old kernel"])
def test_data_outside_the_project_is_cut_in_a_copy_too(world):
    world.write(world.data / "rows.txt", "".join(f"acme{row}\n" * (row != 43) or "\n" for row in range(1, 99)))
    world.write("parts/read.py", "def rows(path):\n    return open(path).read().splitlines()")
    job = world.job("""
        from parts import read
        def check(rows):
            return [ctypes.CDLL("libc.so.6").atoi(row.encode() or None) for row in rows]
        check(read.rows(sys.argv[1]))
    """)
    done = world.segdbg("shrink", "--", *job, world.data / "rows.txt")
    assert "acme" not in done.stdout and "[42]` is empty" in done.stderr and CLEAN in done.stderr, done.stderr
