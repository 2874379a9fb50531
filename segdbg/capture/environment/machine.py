"""The machine that a live process runs on, and how near it is to its limits."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress

from segdbg.capture.environment.variables import allowed_variables
from segdbg.frames.libraries import is_c_library, is_musl
from segdbg.linux import cgroup
from segdbg.linux.job_files import JobFiles, read_text
from segdbg.model.environment import Environment, GpuStack, Usage

_LIMITS = {
    "Max cpu time": "cpu",
    "Max file size": "fsize",
    "Max data size": "data",
    "Max stack size": "stack",
    "Max core file size": "core",
    "Max processes": "nproc",
    "Max open files": "nofile",
    "Max locked memory": "memlock",
    "Max address space": "as",
}
_LIMIT_NAME, _SOFT_LIMIT = slice(26), slice(26, 47)  # the columns of /proc/PID/limits
_FIRST_CORE_BYTES = 16384  # Only the start of /proc/cpuinfo is read: the kernel is slow to describe every core.
_MAPPED_FILE = re.compile(r" (/\S*)$", re.MULTILINE)
_NVIDIA_DRIVER = re.compile(r"^NVRM version:.*?\s(\d{3,4}\.\d+(?:\.\d+)?)\s", re.MULTILINE)  # closed or open module
_GLIBC_BANNER = re.compile(rb"GNU C Library [^\n\0]{0,200}?release version (\d+\.\d+)")


def describe_machine(pid: int, root: str, environ: Mapping[str, str], proc: str = "/proc") -> Environment:
    files = JobFiles(root)
    system = os.uname()
    cpu = _fields(read_text(f"{proc}/cpuinfo", _FIRST_CORE_BYTES).partition("\n\n")[0])
    maps = read_text(f"{proc}/{pid}/maps")
    c_libraries = filter(is_c_library, dict.fromkeys(_MAPPED_FILE.findall(maps)))
    limits = _limits(read_text(f"{proc}/{pid}/limits"))
    driver = _NVIDIA_DRIVER.search(read_text(f"{proc}/driver/nvidia/version"))
    return Environment(
        os=os_name(files),
        kernel=system.release,
        machine=system.machine,
        libc=next(filter(None, (libc_version(files, path) for path in c_libraries)), None),
        cpu=cpu.get("model name") or _arm_model(cpu),
        cpu_count=os.cpu_count(),
        cpu_flags=(cpu.get("flags") or cpu.get("Features", "")).split(),
        limits=limits,
        usage=_own_usage(pid, limits, maps, proc) | _shared_usage(pid, files, proc),
        gpu=GpuStack(driver=driver[1] if driver else None),
        variables=allowed_variables(environ),
    )


def _arm_model(cpu: Mapping[str, str]) -> str | None:
    """The kernel gives only numbers."""
    maker, part = cpu.get("CPU implementer"), cpu.get("CPU part")
    return f"Arm implementer {maker}, part {part}" if maker and part else None


def os_name(files: JobFiles) -> str | None:
    release = _fields(files.text("/etc/os-release") or files.text("/usr/lib/os-release"), "=")
    return (release.get("PRETTY_NAME") or release.get("NAME", "")).strip("\"'") or None


def libc_version(files: JobFiles, path: str) -> str | None:
    if is_musl(path):
        return "musl"
    banner = _GLIBC_BANNER.search(files.read(path))
    return f"glibc {banner[1].decode()}" if banner else None


def _limits(table: str) -> dict[str, int | None]:
    soft = {line[_LIMIT_NAME].strip(): line[_SOFT_LIMIT].strip() for line in table.splitlines()}
    return {name: _first_number(soft[label]) for label, name in _LIMITS.items() if label in soft}


def _own_usage(pid: int, limits: dict[str, int | None], maps: str, proc: str) -> dict[str, Usage]:
    status = _fields(read_text(f"{proc}/{pid}/status"))
    usage = {}
    for name, label, unit in (("as", "VmSize", 1024), ("data", "VmData", 1024), ("nproc", "Threads", 1)):
        used = _first_number(status.get(label, ""))
        if used is not None:
            usage[name] = Usage(used=used * unit, limit=limits.get(name))
    if maps:
        usage["maps"] = Usage(used=maps.count("\n"), limit=_first_number(read_text(f"{proc}/sys/vm/max_map_count")))
    with suppress(OSError):
        usage["nofile"] = Usage(used=len(os.listdir(f"{proc}/{pid}/fd")), limit=limits.get("nofile"))
    return usage


def _shared_usage(pid: int, files: JobFiles, proc: str) -> dict[str, Usage]:
    pairs = {"memory": cgroup.memory_usage(pid, proc), "pids": cgroup.pids_usage(pid, proc), "shm": _shm_usage(files)}
    return {name: Usage(used=pair[0], limit=pair[1]) for name, pair in pairs.items() if pair}


def _shm_usage(files: JobFiles) -> tuple[int, int] | None:
    with suppress(OSError):
        total, _, free = shutil.disk_usage(files.local("/dev/shm"))
        return (total - free, total) if total else None  # a tmpfs without a size counts nothing
    return None


def _fields(text: str, separator: str = ":") -> dict[str, str]:
    pairs = (line.partition(separator) for line in text.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _first_number(text: str) -> int | None:
    words = text.split()
    return int(words[0]) if words and words[0].isdecimal() else None
