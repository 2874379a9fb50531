"""A project as one script prints what the project does."""

import ast
import subprocess
import sys
import textwrap

import pytest

from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.flattening import Module, flattened

PROJECTS = {
    "clashing names": {
        "__main__": "import a, b\nfrom a import run as go\ndef run(): return 0\nprint(run(), go(), b.run(size=3))",
        "a": "size = 1\ndef run(): return size",
        "b": "size = 2\ndef run(size=size): return size\ndef print(): pass",
    },
    "a local with the name of another module's global": {
        "__main__": "import a\ndef f():\n    size = a.size + 1\n    return size\nprint(f())",
        "a": "size = 1",
    },
    "packages": {
        "__main__": "import p.q.r\nfrom p import *\nimport p.s as s\nprint(p.q.r.x, y, s.name, p.s.y)",
        "p/__init__": "from .s import y",
        "p/s": "from .q import r\ny = r.x + 1\nname = __name__\nif __name__ == '__main__': print('no')",
        "p/q/r": "x = 1",
    },
    "state": {
        "__main__": "import a\ncount = 5\na.count = 10\na.add()\nprint(a.count, count, getattr(a, 'other'))",
        "a": "count = other = 0\ndef add():\n    global count\n    count += 1",
    },
    "classes and imports": {
        "__main__": "from __future__ import annotations\nimport json as j\nkind = 1\n"
        "def f():\n    from a import A\n    return A\nprint(f().kind, f()().get(), j.dumps(kind))",
        "a": "from __future__ import annotations\nimport math as j\nkind = 2\n"
        "class A:\n    kind = 3\n    def get(self): return [kind * j.floor(1.5) for _ in [0]]",
    },
}


@pytest.mark.parametrize("name", PROJECTS)
def test_it_prints_the_same(name, tmp_path):
    modules = {}
    for stem, source in PROJECTS[name].items():
        (path := tmp_path / "project" / f"{stem}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        package = stem.rpartition("/")[0].replace("/", ".")
        modules[stem.removesuffix("/__init__").replace("/", ".")] = Module(package, str(path), ast.parse(source))
    expected = subprocess.check_output([sys.executable, "-S", "__main__.py"], cwd=tmp_path / "project")
    script = trees.text_of(flattened(modules, str(tmp_path)))
    assert subprocess.check_output([sys.executable, "-Sc", script], cwd=tmp_path) == expected, script
