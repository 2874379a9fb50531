"""Whose text each of a report's fields holds. A field that is not named here is taken to hold the job's."""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from segdbg.model.environment import Environment
from segdbg.model.facts import (
    Argument,
    Binding,
    Frame,
    Gap,
    Loss,
    Mapping,
    MemoryMisuse,
    Mismatch,
    Module,
    NativeCall,
    Peers,
    Process,
    Signal,
    Task,
    Thread,
    Wait,
)
from segdbg.model.investigation import Cure, Experiment, Investigation
from segdbg.model.report import Culprit, Finding, PythonLocation, Report


class Role(Enum):
    JOB = auto()
    CODE = auto()
    NAME = auto()
    """Of a function or a variable."""
    SENTENCE = auto()
    """segdbg's, which may quote the job."""
    KEYWORD = auto()


_FIELDS: dict[Role, dict[type, str]] = {
    Role.KEYWORD: {
        Report: "kind time last_repeat segdbg_version guard python_frames_from signature",
        Signal: "name code access handler registers instruction",
        Process: "worker_signal supervisor",
        Thread: "gil",
        Wait: "on call lock",
        Task: "kind",
        Peers: "call",
        MemoryMisuse: "kind",
        Loss: "how",
        Frame: "kind",
        Module: "build_id installer",
        Mismatch: "source",
        Mapping: "permissions",
        Environment: "machine cpu_flags limits usage",
        Finding: "id confidence",
        Experiment: "kind verdict",
        Cure: "kind",
        Investigation: "isolation",
    },
    Role.SENTENCE: {Finding: "summary evidence advice", Gap: "what why remedy", Frame: "note"},
    Role.NAME: {
        Argument: "name type dtype",
        NativeCall: "function",
        MemoryMisuse: "object_type held_by",
        Binding: "function",
        Frame: "function symbol",
        Culprit: "function",
        PythonLocation: "function",
    },
    Role.CODE: {Frame: "source", PythonLocation: "source"},
}
_ROLES = {(kind, name): role for role in _FIELDS for kind, names in _FIELDS[role].items() for name in names.split()}
_KEYWORD = re.compile(r"[\w:.+-]{1,40}|[a-z][a-z0-9 ]{1,30} [a-z0-9 %$,():*{}#-]{1,100}")  # or an instruction
_ANYWHERE = re.compile(r"0x[0-9a-f]{1,16}|\[(?:heap|stack|vdso|vvar|vsyscall)\]|<signal handler called>")


def map_fields(report: Report, change: Callable[[str, Role], str]) -> Report:
    """A copy with `change` applied to each string but segdbg's keywords, the keys of dictionaries too."""

    def walk(item: Any, role: Role) -> Any:
        if isinstance(item, str):
            is_keyword = _ANYWHERE.fullmatch(item) or (role is Role.KEYWORD and _KEYWORD.fullmatch(item))
            return item if is_keyword else change(item, role)
        if isinstance(item, Struct):
            kind, names = type(item), item.__struct_fields__
            return kind(**{name: walk(getattr(item, name), _ROLES.get((kind, name), Role.JOB)) for name in names})
        if isinstance(item, dict):
            return {walk(key, _role_of_key(key, role)): walk(inner, role) for key, inner in item.items()}
        if isinstance(item, list):
            return [walk(inner, role) for inner in item]
        return item

    changed: Report = walk(report, Role.JOB)
    return changed


def _role_of_key(key: str, role: Role) -> Role:
    return Role.NAME if role is Role.JOB and key.isidentifier() else role
