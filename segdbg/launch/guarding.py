"""Puts the guard into a job, by its environment."""

import os
import tempfile
from pathlib import Path

from segdbg import preload
from segdbg.capture.cpython.builds.layout import ABSENT, PUBLISHED, known_builds
from segdbg.errors import SegdbgError
from segdbg.frames.libraries import SANITIZERS, belongs_to
from segdbg.linux import cgroup, proc
from segdbg.model.options import Guard

# In the order of `at` in preload/guard/python_stack.c.
FIELDS = (
    *("minor", "runtime_finalizing", "thread_frame", "thread_cframe", "cframe_frame", "frame_previous", "frame_code"),
    *("frame_position", "frame_state", "frame_copy_index", "code_name", "code_file", "code_first_line"),
    *("code_line_table", "code_instructions", "code_first_traceable", "code_copies", "copies_entries", "object_type"),
    *("object_size", "bytes_data", "str_length", "str_state", "str_kind_bit", "str_compact_bit", "str_ascii_bit"),
    *("str_ascii_data", "str_compact_data"),
)
_MOST_PAGES = 512 << 20
"""Bytes, in each process, for giving small blocks a page each."""
_SHARE_OF_MEMORY = 32


def guard_library() -> Path:
    library = Path(preload.__file__).with_name("libsegdbg_guard.so")
    if not library.is_file():
        raise SegdbgError(
            "this segdbg was installed without the guard's library, which takes a C compiler and glibc to build",
            "Install gcc (apt install gcc libc6-dev, or dnf install gcc), then install segdbg again with "
            "pip's --force-reinstall --no-cache-dir.",
        )
    return library


def guarded(environment: list[bytes], guard: Guard) -> list[bytes]:
    preloaded = proc.as_variables(environment).get("LD_PRELOAD", "").replace(":", " ").split()
    if sanitizer := next((path for path in preloaded if belongs_to(path, SANITIZERS)), None):
        raise SegdbgError(
            f"the guard cannot run beside {sanitizer}, which replaces malloc too", f"Leave out {guard.value}."
        )
    settings = {
        "LD_PRELOAD": ":".join([_name_for_loader(guard_library()), *preloaded]),
        # A setting of the user's own stands.
        "SEGDBG_GUARD_PAGES": os.environ.get("SEGDBG_GUARD_PAGES") or str(_most_pages()),
        "SEGDBG_GUARD_LAYOUTS": "".join(f" {build}:{_offsets(layout)}" for build, layout in known_builds().items()),
        **({"SEGDBG_GUARD_ALL": "1"} if guard is Guard.ALL else {}),
    }
    kept = [entry for entry in environment if os.fsdecode(entry.partition(b"=")[0]) not in settings]
    return kept + [os.fsencode(f"{name}={value}") for name, value in settings.items()]


def _name_for_loader(library: Path) -> str:
    """LD_PRELOAD has no way to quote, so a path with a space or a colon is reached through a link."""
    if not {" ", ":"} & set(str(library)):
        return str(library)
    # It is left behind, since the job may leave processes that still start others.
    link = Path(tempfile.mkdtemp(prefix="guard-of-segdbg-"), library.name)
    link.parent.chmod(0o755)
    link.symlink_to(library)
    return str(link)


def _most_pages() -> int:
    page = os.sysconf("SC_PAGE_SIZE")
    _, limit = cgroup.memory_usage(os.getpid()) or (0, None)
    return min(_MOST_PAGES, (limit or os.sysconf("SC_PHYS_PAGES") * page) // _SHARE_OF_MEMORY) // page


def _offsets(layout: dict[str, int]) -> str:
    """For an offset that the interpreter publishes, minus the place where it does."""
    published = {name: -layout[PUBLISHED + name] for name in FIELDS if PUBLISHED + name in layout}
    return ",".join(str(published.get(name, layout.get(name, ABSENT))) for name in FIELDS)
