"""Shrinking, with an exception in the place of the crash, so that a run costs next to nothing."""

import ast
import contextlib
import io
import sys
import textwrap
import traceback
import types

import pytest

from segdbg.experiments.shrinking import pruning, trees, values
from segdbg.experiments.shrinking.reducer import Reducer
from tests.harness import PROGRAMS


class Crash(BaseException):
    pass


class Simulation:
    """`native.run_kernel(1000)` crashes, and `native.harm()` must never be called."""

    def __init__(self, monkeypatch):
        self.runs = self.harms = 0
        native = types.ModuleType("native")
        native.run_kernel, native.harm, native.CDLL, native.c_int = self._kernel(), self._harm, lambda _: native, int
        monkeypatch.setitem(sys.modules, "native", native)
        monkeypatch.setattr(sys, "argv", ["job.py", "libengine.so", "--dry-run"])

    def _kernel(self):
        def run_kernel(width):
            if width == 1000:
                raise Crash
            return 0

        return run_kernel

    def _harm(self, *_):
        self.harms += 1

    def run(self, text, **given):
        self.runs += 1
        self.lines, steps, before = set(), iter(range(100_000)), sys.gettrace()

        def trace(frame, event, _):
            next(steps)  # it ends an endless loop
            self.lines.add(frame.f_lineno) if event == "line" else None
            return trace

        sys.settrace(lambda frame, *_: trace if frame.f_code.co_filename == "job.py" else None)
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                exec(compile(text, "job.py", "exec"), {"__name__": "__main__", **given})
        except (Crash, Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            self.stack = [frame.lineno for frame in reversed(frames) if frame.filename == "job.py"]
            return isinstance(error, Crash)
        finally:
            sys.settrace(before)
        return False

    def note_values(self, tree):
        seen = {}

        def note(number, value):
            seen[number] = repr(value if type(value) in (int, str, bool) else None)
            return value

        self.run(trees.text_of(values.recording(tree)), _segdbg_seen=note)
        values.note_values(tree, seen, lambda *_: True)

    def shrink(self, source):
        text = pruning.spread_out(ast.parse("import native\n" + textwrap.dedent(source)))
        assert self.run(text)
        trees.note_stack(tree := ast.parse(text), self.stack)
        tree = pruning.pruned(tree, self.lines)
        reducer = Reducer(tree, lambda tree, _: self.run(trees.text_of(tree)), lambda: None, lambda _: None)
        assert self.run(trees.text_of(reducer.best))
        self.note_values(reducer.best)
        reducer.reduce()
        return trees.text_of(reducer.best)


@pytest.fixture
def simulation(monkeypatch):
    return Simulation(monkeypatch)


SCRIPTS = {
    "calls": """
        def inner(width, *, scale=1):
            total = width * scale
            return native.run_kernel(total)
        def outer(width, **rest):
            return inner(width, **rest) + 1
        print(outer(500, scale=2))
    """,
    "classes": """
        class Base:
            def __init__(self, engine):
                self.engine = engine
            @property
            def kernel(self):
                return self.engine.run_kernel
        class Job(Base):
            SIZE = 1000
            def __init__(self):
                super().__init__(native)
            @classmethod
            def make(cls):
                return cls()
            def go(self):
                self.kernel(self.SIZE)
        Job.make().go()
    """,
    "dataclass": """
        from dataclasses import dataclass
        @dataclass
        class Job:
            engine: object
            width: int = 1000
        def go(job):
            job.engine.run_kernel(job.width)
        go(Job(native))
    """,
    "generators": """
        import contextlib
        @contextlib.contextmanager
        def opened():
            yield native
        def kernels(engine):
            for _ in range(3):
                yield engine.run_kernel
        with opened() as engine:
            for kernel in kernels(engine):
                for width in (10, 1000):
                    kernel(width)
    """,
    "global": """
        engine = None
        def load():
            global engine
            if engine is None:
                engine = native
            return engine
        try:
            load().run_kernel(1000)
        except ValueError:
            pass
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_calls_and_classes_are_inlined(simulation, name):
    assert simulation.shrink(SCRIPTS[name]) == "import native\nnative.run_kernel(1000)"


@pytest.mark.parametrize(
    "guarded",
    [
        "if dry_run:\n        return\n    native.harm()",
        "if not dry_run: native.harm()",
        "dry_run or native.harm()",
        "None if dry_run else native.harm()",
        "[native.harm() for _ in range(1 - dry_run)]",
        "f'{dry_run!r:>3} {{ {dry_run or native.harm()}'",
        "(int if dry_run else lambda: native.harm())()",
        "try:\n        1 / (1 - dry_run)\n        native.harm()\n    except ZeroDivisionError:\n        pass",
    ],
)
def test_what_did_not_run_never_does(simulation, guarded):
    steps = f"dry_run = 0\ndry_run = 1\ndef clean():\n    widths.append(1000)\n    {guarded}\nwidths = []\nclean()\n"
    small = simulation.shrink(steps + "native.run_kernel(widths.pop())\nnative.harm()")
    assert (simulation.harms, "harm" in small) == (0, False)


@pytest.mark.parametrize("between", ["", "native.read()\nprint(1)\n"])
def test_a_use_after_close_does_not_become_a_use_before_open(simulation, between):
    native, state = sys.modules["native"], {}
    native.open, native.close = lambda: state.update({simulation.runs: 1}), state.clear
    native.read = lambda: native.run_kernel(state.get(simulation.runs, 1000))
    small = simulation.shrink(f"native.open()\n{between}native.close()\nnative.read()")
    assert small.split() == ["import", "native", "native.open()", "native.close()", "native.read()"]


@pytest.mark.heavy
def test_a_long_script_comes_to_a_few_lines_and_keeps_its_declarations(simulation):
    source = (PROGRAMS / "long_pipeline.py").read_text().replace("import ctypes\n", "").replace("ctypes.", "native.")
    lines = simulation.shrink(source).splitlines()
    assert len(lines) <= 8
    assert sum("restype" in line or "argtypes" in line for line in lines) == 2
    assert simulation.runs <= 450
