"""Finds the best sandbox that this machine allows, by trying each. A kernel's version and settings would not tell."""

import errno
import os
import select
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from segdbg import debug_log
from segdbg.errors import SegdbgError
from segdbg.isolation import mounts, outside, scratch
from segdbg.isolation.keeper import Inside, Work
from segdbg.isolation.means import Kind, Means
from segdbg.isolation.sandboxes import Sandboxes
from segdbg.isolation.system_calls import NUMBERS
from segdbg.linux import forking
from segdbg.linux.readiness import is_ready

_PATIENCE = 30
_PASSED = "passed"


def best_means(
    folder: str,
    working_folder: str,
    variables: Mapping[str, str],
    *,
    reaches_out: bool = False,
    kind: Kind | None = None,
) -> Means:
    """`folder` is scratch space."""
    failure = ""
    has_namespaces = True
    for means in candidates(variables, reaches_out=reaches_out):
        if kind in (None, means.kind) and (has_namespaces or not means.own_mounts):
            failure = _failure_of(means, f"{folder}/check", working_folder, variables)
            debug_log.note(f"{means}: {failure or 'works'}")
            if not failure:
                return means
            has_namespaces &= not any(words in failure for words in ("unshare", "does not answer"))
    raise SegdbgError(
        "this machine allows no way to keep a job from changing your files: neither namespaces nor a seccomp listener "
        f"({failure})",
        "Use a machine or a container that allows user namespaces, or has Linux 5.5 or later.\n"
        "Or, if the job can safely be run many times and with other values, add --in-place.",
    )


def candidates(variables: Mapping[str, str], *, reaches_out: bool) -> Iterator[Means]:
    """Best first."""
    has_gates = (True, False) if NUMBERS else (False,)
    own_network = not (reaches_out or outside.display_needs_network(variables))
    for kind in (Kind.LAYER, Kind.COPY):
        for has_gate in has_gates:
            # Without a gate, only namespaces keep a job from other processes and from servers.
            best = Means(kind, True, True, own_network if has_gate else not reaches_out, True, has_gate, reaches_out)
            # A container that hides parts of /proc allows no new one.
            for own_processes in (True, False) if has_gate else (True,):
                # Before Linux 6.6, an overlay on a tmpfs cannot make a folder again that it has removed.
                for in_memory in (True, False) if kind is Kind.LAYER else (True,):
                    yield best._replace(own_processes=own_processes, in_memory=in_memory)
    if NUMBERS:
        yield Means(Kind.COPY, has_gate=True, reaches_out=reaches_out)


def _failure_of(means: Means, folder: str, working_folder: str, variables: Mapping[str, str]) -> str:
    """Empty if a job can change its files there, and the real ones stay as they are."""
    sample = Path(folder, "sample")
    try:
        (sample / "old").mkdir(parents=True)
        (sample / "old" / "file").write_text("real")
        # As the home, the working folder is laid out as the job will find it, but is not copied.
        with closing(Sandboxes(means, folder, str(sample), {**variables, "HOME": working_folder}, ())) as sandboxes:
            act = partial(_act_as_a_job, means, sample, working_folder)
            sandbox = sandboxes.start(Work(act, collect=lambda _: os.path.exists(_PASSED)), {})
            is_ready(sandbox.fileno(), select.POLLIN, _PATIENCE)
            ended = sandbox.end()
        if ended.was_cut_short and ended.refusals:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        is_intact = (sample / "old" / "file").read_text() == "real" and not (sample / _PASSED).exists()
        return "" if ended.collected and is_intact else "a trial of it did not work"
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) and not (means.own_mounts and sample.exists()):
            remedy = "Free some space, or point TMPDIR at a folder that has some."
            raise SegdbgError(f"the disk with {os.path.dirname(folder)} is full", remedy) from None
        return error.strerror or str(error)
    finally:
        scratch.remove(folder)


def _act_as_a_job(means: Means, sample: Path, working_folder: str, inside: Inside) -> None:
    def act() -> None:
        inside.confine()
        with suppress(OSError):
            (sample / "old" / "file").write_text("changed")
        shutil.rmtree("old")
        os.mkdir("old")
        # An overlay does not take every file system, and the working folder's matters most.
        if means.kind is Kind.COPY or not mounts.is_read_only(working_folder):
            Path(_PASSED).touch()

    os.waitpid(forking.fork("job", act), 0)
