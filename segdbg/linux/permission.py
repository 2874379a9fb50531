"""Why the kernel refused to let segdbg trace, and what to change."""

import os
from contextlib import suppress

from segdbg.errors import TracingRefused
from segdbg.linux import proc
from segdbg.linux.job_files import read_text

_CAP_SYS_PTRACE = 19
_ADD_CAPABILITY = (
    "Start the container with --cap-add=SYS_PTRACE (Kubernetes: securityContext.capabilities.add: [SYS_PTRACE])"
)
_CONTAINER_REMEDY = f"{_ADD_CAPABILITY}, or allow ptrace in its seccomp profile."
_DENIAL_REMEDY = "Look for a SELinux or AppArmor denial."


def require_own_proc() -> None:
    """In a new PID namespace with the old /proc, every id would name some other process."""
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            return
    raise TracingRefused(
        "/proc is missing, or belongs to another PID namespace",
        "Mount it: `mount -t proc proc /proc`, or pass --mount-proc to unshare.",
    )


def yama_scope() -> int:
    return int(read_text("/proc/sys/kernel/yama/ptrace_scope") or 0)


def may_trace_others(own: dict[str, str]) -> bool:
    """From segdbg's /proc status. Being root is not enough: a container's root lacks this capability by default."""
    return bool(int(own["CapEff"], 16) >> _CAP_SYS_PTRACE & 1)


def privilege_remedy(own: dict[str, str]) -> str:
    """How to reach a process that belongs to another user, has changed its user or is marked not dumpable."""
    if may_trace_others(own):
        return _DENIAL_REMEDY
    if own["Uid"].split()[1] == "0":
        return f"segdbg is root, but lacks CAP_SYS_PTRACE. {_ADD_CAPABILITY}."
    return "Run segdbg as root, with CAP_SYS_PTRACE."


def why_memory_is_closed(pid: int) -> tuple[str, str]:
    """The cause and the remedy, for a process whose memory segdbg was not allowed to open."""
    own, yama = proc.status("self"), yama_scope()
    if yama == 3 or (yama == 2 and not may_trace_others(own)):
        refused = refusal(pid, is_child=True)
        return refused.cause, refused.remedy or ""
    return "It may have changed its user, or be marked not dumpable", privilege_remedy(own)


def refusal(pid: int, *, is_child: bool) -> TracingRefused:
    return diagnose(proc.status("self"), proc.status(pid), yama_scope(), is_child=is_child)


def diagnose(own: dict[str, str], target: dict[str, str], yama: int, *, is_child: bool) -> TracingRefused:
    """From the /proc status of segdbg and of the process that it could not trace."""
    subject = "the job" if is_child else f"process {target['Pid']}"
    privileged, as_root = may_trace_others(own), privilege_remedy(own)
    if not privileged and set(target["Uid"].split()) != {own["Uid"].split()[0]}:
        return TracingRefused(
            f"{subject} belongs to another user (uid {target['Uid'].split()[1]})",
            f"{as_root} Or run it as that user, unless the process changed its user while it ran.",
        )
    if target["TracerPid"] != "0":
        return TracingRefused(
            f"{subject} is already traced by process {target['TracerPid']}, and a process can have only one tracer",
            "Leave that debugger, strace or outer segdbg first.",
        )
    if yama == 3:
        return TracingRefused(
            "Yama forbids all tracing here (kernel.yama.ptrace_scope is 3)",
            "An administrator must set it to 1 in /etc/sysctl.d and reboot. `segdbg core` works without tracing.",
        )
    if not privileged and yama > (1 if is_child else 0):
        return TracingRefused(
            f"Yama does not let you trace {subject} (kernel.yama.ptrace_scope is {yama})",
            f"{as_root} Or allow it: sudo sysctl kernel.yama.ptrace_scope={1 if is_child else 0}"
            + ("" if is_child or yama > 1 else "\nA job started with `segdbg run` needs neither."),
        )
    if own.get("Seccomp", "0") != "0":
        return TracingRefused("ptrace was refused, and a seccomp filter is in force here", _CONTAINER_REMEDY)
    return TracingRefused(
        f"the kernel refused to let segdbg trace {subject}",
        _DENIAL_REMEDY if privileged else f"It may be setuid or marked not dumpable. {as_root} {_DENIAL_REMEDY}",
    )
