"""The changes that are worth trying on a crash. Where a function gives lists, each holds ways of doing one thing."""

import ast
import resource
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from segdbg.experiments.changes import Change, python_command
from segdbg.experiments.likeness import has_finding
from segdbg.experiments.pytest_order import Session
from segdbg.experiments.shrinking.trees import parsed
from segdbg.experiments.suspicions import was_spawned
from segdbg.experiments.versions.installed import Package
from segdbg.frames.libraries import library_name, may_be_extension
from segdbg.frames.stacks import native_frames
from segdbg.model.causes import Cause
from segdbg.model.report import Report

_WITH_SYSTEM_LIBRARIES = {"ssl", "hashlib", "sqlite3", "lzma", "bz2", "zlib", "readline", "tkinter", "uuid"}
"""These modules of the standard library load a library that a wheel may bring another copy of."""
_MOST_IMPORTS = 12
_STACK_MEGABYTES = (64, 1024)
_SET_METHOD = 'import multiprocessing; multiprocessing.set_start_method("{}")'
_IN_PLACE_OF_FORK = (
    'import multiprocessing.context as c; c._default_context._default_context = c._concrete_contexts["fork"] = '
    'c._concrete_contexts["{}"]'
)


def import_changes(crash: Report, suspects: list[Package]) -> Iterator[list[Change]]:
    """A package's own module may load nothing native, as PyQt's does not, so its extension is tried too."""
    on_stack = [frame.module or "" for frame in native_frames(crash.crashed_thread)]
    paths = [
        path for path in dict.fromkeys(on_stack + [module.path for module in crash.modules]) if may_be_extension(path)
    ]
    for package in suspects[:_MOST_IMPORTS]:
        extensions = [path[len(package.folder) + 1 :].partition(".")[0] for path in paths if package.owns(path)]
        names = dict.fromkeys([*package.modules[:1], *(path.replace("/", ".") for path in extensions[:1])])
        yield [_import(name, crash) for name in names if all(map(str.isidentifier, name.split(".")))]
    known = {name.partition(".")[0] for package in suspects for name in package.modules[:1]}
    yield from ([_import(name, crash)] for name in _script_imports(crash)[1:_MOST_IMPORTS] if name not in known)
    # The standard library's, and the user's own.
    for path in [path for path in paths if path in on_stack and ".cpython-" in path and "-packages/" not in path]:
        if (name := library_name(path)) != "_ctypes":
            yield [_import(name, crash)]


def uses_multiprocessing(crash: Report) -> bool:
    in_frames = any("/multiprocessing/" in (frame.file or "") for frame in crash.all_frames)
    return (
        in_frames
        or bool(crash.process.forked)
        or any(library_name(m.path) == "_multiprocessing" for m in crash.modules)
    )


def start_method_changes(crash: Report) -> list[Change]:
    """The later ones are for a job that asks for fork by name."""
    if not uses_multiprocessing(crash):
        return []
    ways = [(method, f"the {method} start method", _SET_METHOD) for method in ("spawn", "forkserver")]
    ways += [(method, f"{method} where the job asks for fork", _IN_PLACE_OF_FORK) for method in ("spawn", "forkserver")]
    if was_spawned(crash):
        ways = [(method, f"the {method} start method", _SET_METHOD) for method in ("fork", "spawn")]
    return [Change("start-method", words, None, method, first=code.format(method)) for method, words, code in ways]


def stack_changes(crash: Report) -> list[Change]:
    """The limit sets the main thread's stack, and that of each thread whose maker names no size."""
    now, most = (size if size >= 0 else float("inf") for size in resource.getrlimit(resource.RLIMIT_STACK))
    has_overflowed = has_finding(crash, Cause.STACK_OVERFLOW)
    sizes = [
        size for size in _STACK_MEGABYTES[: 2 if has_overflowed else 1] if size << 20 <= most and size << 20 != now
    ]
    changes = [
        Change("stack-size", f"a stack of {size} MB", None, f"{size} MB", stack_kilobytes=size << 10) for size in sizes
    ]
    thread = crash.crashed_thread
    if has_overflowed and thread and thread.tid != crash.process.pid:
        for size in _STACK_MEGABYTES:
            larger = Change("stack-size", f"thread stacks of {size} MB", None, f"{size} MB")
            first = f"import threading; threading.stack_size({size} << 20); threading.stack_size = lambda size=0: 0"
            variables = {"RUST_MIN_STACK": str(size << 20), "OMP_STACKSIZE": f"{size}M"}
            is_pythons = any(frame.kind == "python" for frame in thread.frames)
            changes.append(larger._replace(first=first) if is_pythons else larger._replace(variables=variables))
    return changes


def order_changes(session: Session, spoiler: str, present: Mapping[str, str], job: list[str]) -> list[Change]:
    """Every test still runs: the one that spoils another does so afterwards, in a process of its own."""

    def with_option(*option: str) -> str:
        return f"{present.get('PYTEST_ADDOPTS', '')} {shlex.join(option)}".strip()

    left_out = [test for test in session.files if test.startswith(spoiler)]  # as --deselect takes it
    without = {"PYTEST_ADDOPTS": with_option("--deselect", spoiler)}
    change = Change("test-order", f"{spoiler} in a process of its own", spoiler, "apart", without)
    by_name = f"PYTEST_ADDOPTS={shlex.quote(with_option('-k', spoiler.rpartition('::')[2]))} {shlex.join(job)}"
    return [change._replace(then=shlex.join(session.command(left_out))), change._replace(then=by_name)]


def _import(module: str, crash: Report) -> Change:
    is_fresh_child = bool(crash.process.is_child and not crash.process.forked)
    words = f"import {module} first"
    return Change("import-order", words, module, first=f"import {module}", in_every_process=is_fresh_child)


def _script_imports(crash: Report) -> list[str]:
    """The first, and the later ones that may load native code. Only those that the script imports in any case."""
    python = python_command(crash.process.argv) if crash.process.argv else None
    names = []
    with suppress(OSError, SyntaxError, ValueError):
        for node in parsed(Path(python.target).read_bytes()).body if python and python.how == "script" else ():
            names += [each.name for each in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and node.module and not node.level else []
    loaded = {library_name(module.path).lstrip("_") for module in crash.modules} & _WITH_SYSTEM_LIBRARIES
    later = [name for name in names[1:] if name in loaded or name.partition(".")[0] not in sys.stdlib_module_names]
    return list(dict.fromkeys(names[:1] + later))
