"""The Python API. Each function imports its rooms only when it is called, so that `import segdbg` is quick."""

from __future__ import annotations

import os
import sys

import segdbg  # for `segdbg.Report`, which `typing.get_type_hints` can then find

TYPE_CHECKING = False
if TYPE_CHECKING:
    from segdbg.errors import SegdbgError


def enable(out: str | os.PathLike[str] | None = None) -> None:
    """From now on, report a crash of this process, its forks or its multiprocessing workers as `segdbg run` would.

    Reports go to `out`, else `$SEGDBG_OUT`, else `./segdbg-reports`. If one there is of a crash that an earlier
    `enable()` caught, this tells of it on stderr, once. Calling it again only changes `out`, and under `segdbg run` it
    does nothing. Where crashes cannot be caught it gives a RuntimeWarning, and raises nothing.
    """
    import warnings
    from pathlib import Path

    from segdbg.errors import SegdbgError

    try:
        if sys.platform != "linux":
            raise SegdbgError("it works on Linux only", "Use faulthandler here, and `segdbg explain` on its output.")
        from segdbg.launch.untraced.enabling import enable_handler

        lack = enable_handler(None if out is None else Path(out))
        warning = lack and f"segdbg's reports will have no native stack: {_told(lack)}"
    except SegdbgError as error:
        warning = f"segdbg is not enabled: {_told(error)}"
    if warning:
        warnings.warn(warning, RuntimeWarning, stacklevel=2)


def load(path: str | os.PathLike[str]) -> segdbg.Report:
    """Read a report folder, a `report.json` or a bundle. Of a folder of reports, read the newest.

    Raises FileNotFoundError if nothing is at `path`, and ValueError if no report can be read from it.
    """
    from pathlib import Path

    from segdbg.errors import SegdbgError
    from segdbg.storage import loading

    try:
        return loading.load(Path(path))[0]
    except SegdbgError as error:
        raise (ValueError if os.path.exists(path) else FileNotFoundError)(_told(error)) from None


def explain(text: str) -> segdbg.Report:
    """Turn the text of a crash log into a report, as `segdbg explain` does. Raises ValueError if it holds no crash."""
    from segdbg.analysis.conclude import analyse
    from segdbg.errors import SegdbgError
    from segdbg.logs.first_crash import read_log
    from segdbg.logs.reading import pieces_of

    if not isinstance(text, str):
        raise TypeError(f"explain() takes the log's text as a str, not {type(text).__name__}")
    try:
        return analyse(read_log(pieces_of(text), "the text"))
    except SegdbgError as error:
        raise ValueError(_told(error)) from None


def _told(error: SegdbgError) -> str:
    return f"{error.cause}\n{error.remedy}"
