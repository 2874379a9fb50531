"""C++ frames that say little in a run: the standard library's, and a package's templates and destructors."""

from segdbg.frames import functions, origins
from segdbg.frames.functions import is_named
from segdbg.model.facts import Frame
from segdbg.model.report import Report
from segdbg.native.symbols.demangle import language_of
from segdbg.native.symbols.shorten import bare_name, short_name

_LONGEST_NAME = 20_000


def is_scaffolding(frame: Frame | None, report: Report) -> bool:
    """The user's own templates and destructors are not, since the bug may be in one."""
    if not (frame and frame.kind == "native" and frame.function):
        return False
    if language_of(frame.symbol, frame.function) != "C++":
        return False
    if is_standard(frame):
        return True
    function = frame.function[:_LONGEST_NAME]
    is_template = "<…>" in short_name(function).rpartition("(")[0] or short_name(function).endswith("<…>")
    return (is_template or "::~" in bare_name(function)) and _is_installed(frame, report)


def is_standard(frame: Frame) -> bool:
    return is_named(frame, functions.GENERIC_HELPERS)


def _is_installed(frame: Frame, report: Report) -> bool:
    module = report.module_at(frame.module)
    return not module.editable if module and module.package else bool(origins.package_path(frame.module))
