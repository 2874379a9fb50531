"""gdb_scripts must run in RHEL 8's gdb."""

import ast
import sys

import pytest

from tests.harness import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "gdb_scripts").glob("*.py")), ids=lambda path: path.name)
def test_syntax_of_python_3_6_and_no_other_packages(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 6))))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.level == 0}
    assert imported <= {*sys.stdlib_module_names, "gdb", "libstdcxx.v6"} - {"__future__", "dataclasses"}
    subscripted = {node.value.id for node in nodes if isinstance(node, ast.Subscript) and hasattr(node.value, "id")}
    assert not subscripted & {"list", "dict", "tuple", "set"}
