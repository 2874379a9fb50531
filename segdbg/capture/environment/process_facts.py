"""Facts beside the stacks: the process's place in its job, its libraries, its memory map and its machine."""

import os
import shutil
from contextlib import suppress

from msgspec.structs import replace

from segdbg.capture.environment.gpu import describe_gpu_stack
from segdbg.capture.environment.job_command import typed_command
from segdbg.capture.environment.machine import describe_machine
from segdbg.capture.environment.packages.installation import Installation
from segdbg.capture.environment.ranks import job_and_rank
from segdbg.capture.environment.variables import allowed_variables
from segdbg.capture.target import Target
from segdbg.linux import proc
from segdbg.model.environment import Environment
from segdbg.model.facts import Frame, Mapping, Module, Process
from segdbg.model.stop import FatalSignal
from segdbg.native.elf.images import DELETED, VDSO
from segdbg.native.memory import WORD, Region, read_c_string, read_words

_MOST_STRINGS = 10_000
_LONGEST_STRING = 1 << 17  # the kernel's MAX_ARG_STRLEN
_USUAL_STRING = 256  # This much is read first, so that a short string does not cost many pages.


def read_string_vector(target: Target, address: int) -> list[str]:
    """An `argv` or an `environ`."""
    strings: list[str] = []
    while len(strings) < _MOST_STRINGS and any(pointer := read_words(target.memory, address + WORD * len(strings), 1)):
        text = read_c_string(target.memory, pointer[0], _USUAL_STRING)
        is_whole = len(text.encode()) < _USUAL_STRING
        strings.append(text if is_whole else read_c_string(target.memory, pointer[0], _LONGEST_STRING))
    return strings


def current_environ(target: Target) -> dict[str, str]:
    """From memory: /proc has only the variables at the start, without pytest's test id or a dotenv's secrets."""
    slot = target.libc_symbol("__environ")
    vector = read_words(target.memory, slot, 1) if slot else ()
    return proc.as_variables([entry.encode() for entry in read_string_vector(target, vector[0])]) if vector else {}


def placed_in_job(process: Process, environ: dict[str, str]) -> Process:
    job, rank = job_and_rank(environ)
    test = environ.get("PYTEST_CURRENT_TEST")
    command = typed_command(process, environ) if process.host else []
    return replace(process, job_argv=command, job=job, rank=rank, test=test and (test.rpartition(" (")[0] or test))


def describe_mappings(target: Target) -> list[Mapping]:
    faults = filter(None, (target.stop.fatal, *target.stop.suspects))
    bus_errors = [fault.address for fault in faults if fault.number == FatalSignal.SIGBUS and fault.address]
    mappings = []
    for region in target.regions:
        mapping = Mapping(
            start=hex(region.start),
            end=hex(region.end),
            permissions=region.permissions,
            offset=hex(region.offset),
            path=region.path or None,
        )
        if target.is_live and region.path.startswith("/") and any(region.start <= at < region.end for at in bus_errors):
            mapping = _with_file_state(mapping, region, target)
        mappings.append(mapping)
    return mappings


def _with_file_state(mapping: Mapping, region: Region, target: Target) -> Mapping:
    folder = f"/proc/{target.stop.live_tid}"
    path = target.root.rstrip("/") + region.path.removesuffix(DELETED)
    ways_to_it = [f"{folder}/map_files/{region.start:x}-{region.end:x}"]
    with suppress(OSError):
        descriptors = (f"{folder}/fd/{number}" for number in os.listdir(f"{folder}/fd"))
        ways_to_it += [link for link in descriptors if os.readlink(link) == region.path]
    ways_to_it += [] if region.path.endswith(DELETED) else [path]
    size = next((os.path.getsize(way) for way in ways_to_it if os.path.isfile(way)), None)
    with suppress(OSError):
        if not region.path.startswith("/memfd:"):
            mapping = replace(mapping, free_space=shutil.disk_usage(os.path.dirname(path)).free)
    return replace(mapping, file_size=size)


def bare_modules(target: Target) -> list[Module]:
    return [Module(path=image.path, build_id=image.build_id) for image in target.libraries.images]


def installation_of(target: Target, frames: list[Frame], search_path: list[str]) -> Installation:
    files = [image.path for image in target.libraries.images if image.path != VDSO]
    files += {frame.file for frame in frames if frame.kind == "python" and frame.file}
    process = target.process
    return Installation(
        target.root,
        executable=process.executable,
        argv0=next(iter(process.argv), None),
        search_path=search_path,
        environ=target.environ,
        files=files,
    )


def describe_modules(target: Target, installation: Installation, on_stack: set[str]) -> list[Module]:
    """A library gets no version if the file on disk is not the one that was loaded."""
    libraries = target.libraries
    described = installation.describe(bare_modules(target), on_stack)
    modules = []
    for image, module in zip(libraries.images, described, strict=True):
        is_doubtful = not target.is_live or image.path in on_stack
        if image.was_deleted or (is_doubtful and not libraries.file(image)):
            module = replace(module, version=None, built_for=None, package=module.package if target.is_live else None)
        modules.append(module)
    return modules


def machine_of(target: Target) -> Environment:
    if not target.is_live:
        return Environment(machine=target.cpu.machine)
    return describe_machine(target.stop.live_tid, target.root, target.environ)


def describe_environment(
    target: Target, machine: Environment, installation: Installation, modules: list[Module]
) -> Environment:
    if not target.is_live:
        loaded = {module.package: module.version for module in modules if module.package and module.installer == "pip"}
        known = replace(machine, packages=loaded, variables=allowed_variables(target.environ))
        if not all(map(target.libraries.file, target.libraries.images)):
            return known
        # The loaded libraries are the crashed machine's own, while a toolkit installed beside them need not be.
        gpu = describe_gpu_stack(known, target.root, modules, target.environ).gpu
        return replace(known, gpu=replace(gpu, installed={}))
    return describe_gpu_stack(replace(machine, packages=installation.packages()), target.root, modules, target.environ)
