"""Replaces the import hook of this environment's editable segdbg with one that imports nothing.

setuptools' own imports pathlib and re, which triples the start of each of the thousands of Pythons that the tests run.
"""

import py_compile
import sys
from pathlib import Path

FINDER = """\
import sys
from _frozen_importlib_external import spec_from_file_location

MAPPING = {mapping!r}


def find_spec(name, path=None, target=None):
    return spec_from_file_location(name, MAPPING[name] + "/__init__.py") if name in MAPPING else None


def install():
    sys.meta_path.append(sys.modules[__name__])
"""

(finder,) = (module for name, module in list(sys.modules.items()) if name.startswith("__editable___segdbg"))
Path(finder.__file__).write_text(FINDER.format(mapping=finder.MAPPING))
py_compile.compile(finder.__file__, doraise=True)
