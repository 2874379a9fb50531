"""Merged Python and native crash reports. The names in `__all__` and the command line are public; no module is."""

from segdbg.api import enable, explain, load

__version__ = "0.1.0"
__all__ = ["Report", "enable", "explain", "load"]

TYPE_CHECKING = False  # importing `typing` would take most of this import's time
if TYPE_CHECKING:
    from segdbg.model.report import Report
else:

    def __getattr__(name: str) -> object:
        if name != "Report":
            raise AttributeError(f"module 'segdbg' has no attribute {name!r}")
        from segdbg.model.report import Report

        return Report


def load_ipython_extension(_shell: object) -> None:
    """What `%load_ext segdbg` calls."""
    enable()
