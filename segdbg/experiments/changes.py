"""A change to a job, and the shell line that runs the job with it."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.trial import Trial
from segdbg.frames.libraries import is_python_library

_ADDED_TO = ("PYTHONPATH", "LD_PRELOAD")
"""For the probe, and for the guard and the handler."""
_OPTIONS_WITH_A_VALUE = ("-X", "-W", "--check-hash-based-pycs")
_CODE_OR_MODULE = re.compile(r"-(?P<flags>[bBdEiIOPqRsSuvx]*)(?P<how>[cm])(?P<target>.*)", re.DOTALL)
# The script runs in the real __main__, since runpy would change when its objects die.
_RUN_SCRIPT = (
    "import os, sys; del sys.argv[0]; __file__ = os.path.abspath(sys.argv[0]); "
    "sys.path[0] = os.path.dirname(os.path.realpath(__file__)); {}; "
    'exec(compile(open(__file__, "rb").read(), __file__, "exec"))'
)
_RUN_MODULE = (
    'import os, runpy, sys; sys.path[0] = os.getcwd(); runpy.run_module("{}", run_name="__main__", alter_sys=True)'
)
_IN_EVERY_PYTHON = (
    '(d=$(mktemp -d); trap \'rm -r "$d"\' EXIT; echo {code} >"$d/sitecustomize.py"; '
    'export PYTHONPATH="$d${{PYTHONPATH:+:$PYTHONPATH}}"; {job})'
)


class Change(NamedTuple):
    kind: str
    words: str
    name: str | None = None
    value: str | None = None
    variables: Mapping[str, str | None] = {}
    """None unsets one."""
    first: str = ""
    """Python code that runs before the job's own."""
    in_every_process: bool = False
    """Whether the Pythons that the job starts must run `first` too."""
    stack_kilobytes: int | None = None
    then: str = ""
    """A shell command that follows the job."""
    files: Mapping[str, str] = {}
    """New texts of the user's files, by their whole paths."""
    patch: str | None = None
    """A diff of the user's files, for `patch -p1` in the working folder."""
    command: str = ""
    """What makes the change last, after the patch. Without one, the cure's line runs the changed job."""
    pins: Mapping[str, str] = {}
    installed: Callable[[Trial], Trial] | None = None
    """Gives a trial the `pins`."""
    prepare: Callable[[], None] | None = None
    """Makes runs quicker, at a cost that a single one would not repay."""

    def applied_to(self, trial: Trial) -> Trial:
        """It runs the very line that is offered as the cure, but for what would displace segdbg's own additions."""
        trial = self.installed(trial) if self.installed else trial
        added_to = {name: value for name, value in self.variables.items() if name in _ADDED_TO}
        variables = {name: value for name, value in {**trial.variables, **added_to}.items() if value is not None}
        rest = self._replace(variables={name: value for name, value in self.variables.items() if name not in added_to})
        if self.first and (trial.probe or trial.provocation) and not is_rewritten(self, trial.command):
            probe = (trial.probe or Probe())._replace(first=self.first)
            trial, rest = trial._replace(probe=probe), rest._replace(first="")
        if rest.variables or rest.first or rest.stack_kilobytes:
            trial = trial._replace(command=["/bin/sh", "-c", shell_line(rest, trial.command)])
        return trial._replace(variables=variables, files={**trial.files, **self.files})


UNCHANGED = Change("unchanged", "nothing")


class PythonCommand(NamedTuple):
    interpreter: list[str]
    """With its own options."""
    how: str
    """`script`, `-m` or `-c`."""
    target: str
    arguments: list[str]


def python_command(command: Sequence[str]) -> PythonCommand | None:
    """None unless the command starts Python itself, as `python` or as a script with such a #! line."""
    if not is_python_library(command[0]):
        path = shutil.which(command[0])
        with suppress(OSError), open(path or "", "rb") as script:
            line = script.readline(500)
            words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
            words = words[1:] if words and os.path.basename(words[0]) == "env" else words
            if path and words and is_python_library(words[0]):
                return python_command([*words, path, *command[1:]])
        return None
    interpreter, rest = [command[0]], list(command[1:])
    while rest and rest[0] != "-":
        word = rest.pop(0)
        if not word.startswith("-"):
            return PythonCommand(interpreter, "script", word, rest) if os.path.isfile(word) else None
        if (found := _CODE_OR_MODULE.fullmatch(word)) and (found["target"] or rest):
            flags = [f"-{found['flags']}"] if found["flags"] else []
            return PythonCommand(interpreter + flags, f"-{found['how']}", found["target"] or rest.pop(0), rest)
        interpreter += [word, rest.pop(0)] if word in _OPTIONS_WITH_A_VALUE and rest else [word]
    return None


def together(changes: Sequence[Change]) -> Change:
    """Changes of variables, as one."""
    if len(changes) == 1:
        return changes[0]
    variables = {name: value for change in changes for name, value in change.variables.items()}
    return Change("variable", ", ".join(change.words for change in changes), ", ".join(variables), None, variables)


def is_rewritten(change: Change, command: Sequence[str]) -> bool:
    """Whether the command itself can be made to run the change's `first`."""
    return not change.in_every_process and python_command(command) is not None


def shell_line(change: Change, command: Sequence[str], stdin: str | None = None) -> str:
    """It needs no file of segdbg's, and leaves the shell that it is pasted into as it was."""
    python = python_command(command) if change.first and is_rewritten(change, command) else None
    unset = [word for name, value in change.variables.items() if value is None for word in ("-u", shlex.quote(name))]
    assigned = [f"{name}={shlex.quote(value)}" for name, value in change.variables.items() if value is not None]
    job = shlex.join(_with_first(python, change.first) if python else command)
    job += f" <{shlex.quote(stdin)}" if stdin else ""
    line = " ".join([*(["env", *unset] if unset else []), *assigned, job])
    if change.first and not python:
        line = _IN_EVERY_PYTHON.format(code=shlex.quote(change.first), job=line)
    if change.stack_kilobytes:
        line = f"(ulimit -s {change.stack_kilobytes} && {line})"
    return f"{line} && {change.then}" if change.then else line


def _with_first(python: PythonCommand, first: str) -> list[str]:
    if python.how == "script":
        return [*python.interpreter, "-c", _RUN_SCRIPT.format(first), python.target, *python.arguments]
    rest = f"exec({python.target!r})" if python.how == "-c" else _RUN_MODULE.format(python.target)
    return [*python.interpreter, "-c", f"{first}; {rest}", *python.arguments]
