"""Runs at the start of each of the job's Pythons, and notes what the job does. notes.py says what is asked of it.

It imports nothing that Python has not loaded already, since the order of imports may be the cause of the crash.
"""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_FOLDER = os.path.dirname(__file__)
_ROOT = os.path.dirname(_FOLDER).rstrip("/")
"""What comes before the paths of the user's files, in a copy of them."""
_STATUS_WHEN_BARRED = 113
_STARTED = os.stat(os.path.join(_FOLDER, "asked")).st_mtime_ns
_PATHS_AT_STAKE = {"shutil.rmtree": 1, "os.remove": 1, "os.truncate": 1, "os.rename": 2, "open": 1}
"""By audit event: how many of its first arguments are paths whose content may be lost."""
_NOBODYS_DATA = ("/__pycache__/", "/.cache/", ".lock")
_MOST_CHANGES = 1000
_MOST_FILES = 1000
_values: dict[int, str] = {}
_changes: dict[int, int] = {}
_points: dict[int, Any] = {}
_opened: set[str] = set()
_new_folders: set[str] = set()
_matches: dict[str, bool] = {}
_noted: set[tuple[object, ...]] = set()
with open(os.path.join(_FOLDER, "asked"), encoding="utf-8") as _file:
    ASKED = eval(_file.read())


def note(*what: object) -> None:
    """Written at once, because the process may crash."""
    descriptor = os.open(os.path.join(_FOLDER, "notes"), os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, ascii(what).encode() + b"\n")
    os.close(descriptor)


def _note_once(*what: object) -> None:
    if what not in _noted:
        _noted.add(what)
        note(*what)


def _is_plain(value: Any, depth: int = 0) -> bool:
    if type(value) in (list, tuple):
        return depth < 2 and len(value) < 10 and all(_is_plain(each, depth + 1) for each in value)
    if type(value) in (str, bytes):
        return len(value) < 300
    return value is None or (type(value) in (bool, int, float) and abs(value) < 1 << 64)


def _note_value(number: int, value: Any) -> Any:
    """Each change is noted, since the last one before the crash is wanted. None stands for any other object."""
    changes = _changes.get(number, 0)
    if changes <= _MOST_CHANGES:
        is_path = type(value).__name__ == "PosixPath"
        text = f"pathlib.Path({str(value)!r})" if is_path else repr(value if _is_plain(value) else None)
        if _values.get(number) != text:
            _values[number], _changes[number] = text, changes + 1
            note("value", number, text if changes < _MOST_CHANGES else "None")
    return value


def _note_given(number: int, names: tuple[str, ...], *scopes: dict[str, object]) -> None:
    if number not in _points:
        path = os.path.join(_FOLDER, f"given-{number}")
        _points[number] = __import__("segdbg_recorder").Point(path, ASKED["only_visits"].get(number))
    _points[number].visit(names, *scopes)


def _note_use(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook, for the user's own modules and the files that are read."""
    if event == "exec" and getattr(arguments[0], "co_name", "") == "<module>":
        file = arguments[0].co_filename
        for name, module in reversed(list(sys.modules.items())) if _is_own(_as_outside(file)) else ():
            its = vars(module) if type(module) is type(sys) else {}
            if its.get("__file__") == file and name != "__mp_main__":
                _note_once("module", name, its.get("__package__") or "", os.path.abspath(file))
    elif event == "import" and arguments[1] and _is_own(_as_outside(arguments[1])):
        _note_once("module", arguments[0], "", os.path.abspath(arguments[1]))
    elif event in ("open", "ctypes.dlopen") and isinstance(arguments[0], (str, os.PathLike)):
        is_read = event != "open" or not arguments[2] & (os.O_WRONLY | os.O_TRUNC)
        path = os.path.abspath(arguments[0])
        if is_read and path not in _opened and len(_opened) < _MOST_FILES and _is_own(_as_outside(path)):
            _opened.add(path)
            note("opened", path)


def _watch_losses(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. With lines left out, a script may delete a whole folder where the job deleted one file."""
    if event == "os.mkdir" and not os.path.lexists(arguments[0]):
        _new_folders.add(os.path.abspath(os.fsdecode(arguments[0])) + "/")  # what is unpacked there has old times
    if event not in _PATHS_AT_STAKE or (event == "open" and not arguments[2] & os.O_TRUNC):
        return
    if event == "os.remove" and arguments[1] != -1:
        return  # relative to a descriptor, as within rmtree
    for given in arguments[: _PATHS_AT_STAKE[event]]:
        if isinstance(given, int) or not _is_a_loss(path := os.path.abspath(os.fsdecode(given))):
            continue
        if ASKED["may_destroy"] is None:
            _note_once("destroyed", path)
        elif _as_outside(path) not in ASKED["may_destroy"]:
            os._exit(_STATUS_WHEN_BARRED)


def _is_a_loss(path: str) -> bool:
    """Whether it holds a file from before the run, or is above the working folder and so may hold anything."""
    is_new = (path + "/").startswith(tuple(_new_folders))
    if is_new or _as_outside(path).startswith(("/dev/", "/proc/", ASKED["empty_folder"] + "/")):
        return False
    try:
        files = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        return os.getcwd().startswith(os.path.join(path, "")) or any(
            os.lstat(file).st_mtime_ns <= _STARTED and not any(part in file for part in _NOBODYS_DATA)
            for file in (files if os.path.isdir(path) else [path])
        )
    except OSError:
        return False


def _is_own(file: str) -> bool:
    return file.startswith(ASKED["empty_folder"]) or not (file.startswith(_NOT_OWN) or "-packages/" in file)


def _as_outside(file: str) -> str:
    return file[len(_ROOT) :] if file.startswith(_ROOT + "/") else file


def _is_one_of(file: str, ends: tuple[str, ...]) -> bool:
    """Each is a whole path, or the part after site-packages."""
    if file not in _matches:
        names = (_as_outside(file), _as_outside(os.path.realpath(file)))
        _matches[file] = any(name == end or name.endswith("-packages/" + end) for name in names for end in ends)
    return _matches[file]


def _watch_line(frame: FrameType) -> Callable[..., object] | None:
    ends, function, line = ASKED["line"]
    if frame.f_code.co_name != function or not _is_one_of(frame.f_code.co_filename, ends):
        return None
    is_on_it = False

    def step(frame: FrameType, event: str, argument: Any) -> Callable[..., object]:
        nonlocal is_on_it
        if is_on_it and event != "exception":
            _note_once("passed")
        elif is_on_it:
            _note_once("raised", *(kind.__name__ for kind in argument[0].__mro__))
        is_on_it = event == "line" and frame.f_lineno == line
        if is_on_it:
            _note_once("reached")
        return step

    return None if ("passed",) in _noted else step


def _watch_own_files(frame: FrameType) -> Callable[..., object] | None:
    file = _as_outside(frame.f_code.co_filename)
    if not _is_own(file):
        return None

    def step(frame: FrameType, event: str, argument: Any) -> Callable[..., object]:
        if event == "line" and ASKED["only_lines"] is None:
            _note_once("ran", file, frame.f_lineno)
        elif event == "line" and (file, frame.f_lineno) not in ASKED["only_lines"]:
            os._exit(_STATUS_WHEN_BARRED)
        return step

    return step


def _trace(watch: Callable[[FrameType], Callable[..., object] | None]) -> None:
    """In every thread. `threading` is told as soon as the job itself has imported it."""
    modules = sys.modules

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_name == "start" and frame.f_globals.get("__name__") == "threading":
            modules["threading"].settrace(on_call)
        return watch(frame)

    sys.settrace(on_call)


def _run_the_jobs_own() -> None:
    """The sitecustomize that this one stands in front of."""
    sys.path.remove(_FOLDER)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        pass
    finally:
        sys.modules[__name__] = this
        sys.path.append(_FOLDER)


_NOT_OWN = ("<", _as_outside(_FOLDER), _as_outside(os.path.dirname(os.__file__)))
vars(builtins).update(_segdbg_seen=_note_value, _segdbg_given=_note_given)
note("started")
_run_the_jobs_own()
if ASKED["lists_uses"]:
    sys.addaudithook(_note_use)
if ASKED["lists_uses"] or ASKED["may_destroy"] is not None:
    sys.addaudithook(_watch_losses)
if ASKED["line"]:
    _trace(_watch_line)
elif ASKED["lists_lines"] or ASKED["only_lines"]:
    _trace(_watch_own_files)
exec(ASKED["first"], {})
