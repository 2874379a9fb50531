"""Puts the guard into a job, by its environment."""

import os

from segdbg.capture.cpython.builds.layout import ABSENT, PUBLISHED, known_builds
from segdbg.errors import SegdbgError
from segdbg.frames.libraries import SANITIZERS, belongs_to
from segdbg.launch.job.preloading import own_library, preloaded, with_library
from segdbg.linux import cgroup
from segdbg.model.options import Guard

# In the order of `struct layout` in preload/guard/python.h.
FIELDS = (
    *("minor", "runtime_finalizing", "thread_frame", "thread_cframe", "cframe_frame", "frame_previous", "frame_code"),
    *("frame_position", "frame_state", "frame_copy_index", "code_name", "code_file", "code_first_line"),
    *("code_line_table", "code_instructions", "code_first_traceable", "code_copies", "copies_entries", "object_type"),
    *("object_size", "bytes_data", "str_length", "str_state", "str_kind_bit", "str_compact_bit", "str_ascii_bit"),
    *("str_ascii_data", "str_compact_data", "frame_locals", "frame_stack", "frame_stack_top"),
    *("frame_object_frame", "code_local_count", "code_stack_size"),
)
_MOST_PAGES = 512 << 20
"""Bytes, in each process, for giving small blocks a page each."""
_SHARE_OF_MEMORY = 32


def guarded(environment: list[bytes], guard: Guard) -> list[bytes]:
    if sanitizer := next((path for path in preloaded(environment) if belongs_to(path, SANITIZERS)), None):
        raise SegdbgError(
            f"the guard cannot run beside {sanitizer}, which replaces malloc too", f"Leave out {guard.value}."
        )
    settings = {
        # A setting of the user's own stands.
        "SEGDBG_GUARD_PAGES": os.environ.get("SEGDBG_GUARD_PAGES") or str(_most_pages()),
        "SEGDBG_GUARD_LAYOUTS": "".join(f" {build}:{_offsets(layout)}" for build, layout in known_builds().items()),
        **({"SEGDBG_GUARD_ALL": "1"} if guard is Guard.ALL else {}),
    }
    return with_library(environment, own_library("guard"), settings)


def _most_pages() -> int:
    page = os.sysconf("SC_PAGE_SIZE")
    _, limit = cgroup.memory_usage(os.getpid()) or (0, None)
    return min(_MOST_PAGES, (limit or os.sysconf("SC_PHYS_PAGES") * page) // _SHARE_OF_MEMORY) // page


def _offsets(layout: dict[str, int]) -> str:
    """For an offset that the interpreter publishes, minus the place where it does."""
    published = {name: -layout[PUBLISHED + name] for name in FIELDS if PUBLISHED + name in layout}
    return ",".join(str(published.get(name, layout.get(name, ABSENT))) for name in FIELDS)
