"""Builds the `Target` of a capture from a core file."""

import signal
import time
from pathlib import Path

from msgspec.structs import replace

from segdbg.capture.cores.missing_headers import completed, images_from_files
from segdbg.capture.environment.process_facts import read_string_vector
from segdbg.capture.library_files import Libraries
from segdbg.capture.target import Target, page_size_of
from segdbg.linux.job_files import JobFiles
from segdbg.linux.signals import signal_name
from segdbg.model.facts import Gap, Process
from segdbg.model.stop import FATAL_SIGNALS, Fault, Reason, Stop, fault_from_siginfo
from segdbg.native.arch import cpus
from segdbg.native.elf.core_file import AT_ENTRY, CoreFile
from segdbg.native.elf.images import DELETED, Image, find_images
from segdbg.native.memory import WORD, CachedMemory, read_words

_REMEDY = "Point --sysroot at a copy of the crashed machine's or container's files, or --exe at the executable."
_VECTORS_SEARCHED = 1 << 17  # bytes
_CUT_OFF_REMEDY = "Copy it again, or raise `ulimit -c` and systemd's ExternalSizeMax. `segdbg run` needs no core."


def core_target(core: CoreFile, written_at: float, exe: Path | None, sysroot: Path | None) -> Target:
    root = str(sysroot.absolute()) if sysroot else "/"
    files, regions = JobFiles(root), core.regions()
    entry = core.auxiliary.get(AT_ENTRY, -1)
    # The entry point's own page may be left out, but the executable's data follows it.
    executable = next((r.path.removesuffix(DELETED) for r in regions if entry < r.end and r.path), None)

    def locate(path: str) -> str:
        return str(exe) if exe and path == executable else files.local(path)

    stop = _stop(core)
    page_size = page_size_of(stop, regions)
    images = find_images(regions, core, page_size)
    fitted = images_from_files(regions, images, core, locate, page_size)
    images = sorted(images + fitted, key=lambda image: image.start)
    is_foreign = core.cpu is not cpus.of_kernel() and not sysroot
    why_lost = f"the core is from an {core.cpu.name} machine, whose files are needed to read it" if is_foreign else None
    libraries = Libraries(images, core, lambda image: [locate(image.path)], _REMEDY, why_lost)
    target = Target(
        stop=stop,
        process=Process(pid=core.pid, parent_pid=core.parent_pid, executable=executable),
        memory=CachedMemory(_CompletedMemory(core, libraries, page_size), core.cpu.address_mask),
        regions=completed(regions, images, page_size),
        libraries=libraries,
        environ={},
        uid=None,  # The core's user id may be another user's on this machine.
        root=root,
        is_live=False,
        sources_as_of=written_at,
        own_ids={tid: tid for tid in (stop.pid, *stop.contexts)},
    )
    target.process = replace(target.process, argv=_argv(target) or core.start_of_command.split())
    if not any(map(libraries.file, target.executable)):
        why = why_lost or "the file is missing, or is not the build that crashed"
        target.gaps.append(Gap(what=f"names in {executable or 'the executable'}", why=why, remedy=_REMEDY))
        target.sources_as_of = 0  # The core is from another machine, so source files here may differ.
    target.gaps += _gaps(core, [image for image in fitted if image.build_id is None])
    return target


def _stop(core: CoreFile) -> Stop:
    """The kernel and gdb both write the thread that took the signal first. gcore of a healthy process has none."""
    contexts = {thread.tid: thread.context for thread in core.threads}
    first = core.threads[0]
    fatal = fault_from_siginfo(first.tid, first.context, first.siginfo) if first.siginfo else None
    if fatal is None or fatal.number not in FATAL_SIGNALS:
        fatal = Fault(first.tid, first.context, first.signal, None) if first.signal in FATAL_SIGNALS else None
    fatal = fatal and fatal._replace(floats=first.floats)
    return Stop(core.pid or first.tid, Reason.FATAL if fatal else Reason.SNAPSHOT, time.time(), contexts, fatal)


def _argv(target: Target) -> list[str]:
    """The core's own note has only the first 80 characters."""
    slot = target.libc_symbol("__libc_stack_end")
    argc = read_words(target.memory, slot, 1) if slot else ()
    vector = argc[0] + WORD if argc else _vector_of_first_argument(target)
    return read_string_vector(target, vector) if vector else []


def _vector_of_first_argument(target: Target) -> int | None:
    """musl keeps only the first argument's address. The kernel put the vector that starts with it just below."""
    slot = target.libc_symbol("program_invocation_name")
    (first,) = (read_words(target.memory, slot, 1) if slot else ()) or (0,)
    stack = target.region_at(first)
    if stack is None:
        return None
    start = max(stack.start, first - first % WORD - _VECTORS_SEARCHED)
    words = read_words(target.memory, start, (first - start) // WORD)
    return next((start + WORD * at for at in reversed(range(len(words))) if words[at] == first), None)


def _gaps(core: CoreFile, unchecked: list[Image]) -> list[Gap]:
    gaps = []
    if (number := core.threads[0].signal) not in (0, signal.SIGSTOP, *FATAL_SIGNALS):
        why = f"the core was dumped at {signal_name(number)}, which is no fault, so this is where the process stood"
        gaps.append(Gap(what="a crash", why=why))
    if core.size < core.full_size:
        why = f"the core is cut off (truncated): it has {core.size:,} of its {core.full_size:,} bytes"
        gaps.append(Gap(what="part of the memory", why=why, remedy=_CUT_OFF_REMEDY))
    if unchecked:
        why = "the core lacks them, so files were matched by path and layout, and their names may be another build's"
        gaps.append(Gap(what=f"the build ids of {len(unchecked)} libraries", why=why))
    return gaps


class _CompletedMemory:
    """The core's pages and, for those that it left out, the pages of files that match."""

    def __init__(self, core: CoreFile, libraries: Libraries, page_size: int) -> None:
        self._core, self._libraries, self._page_size = core, libraries, page_size

    def read(self, address: int, size: int) -> bytes:
        from_file = self._core.left_out(address) and self._libraries.read_from_file(address, size, self._page_size)
        return from_file or self._core.read(address, size)
