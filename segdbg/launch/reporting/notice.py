"""What a finished capture has to tell the user."""

from segdbg.model.light_typing import NamedTuple
from segdbg.model.printable import printable


class Notice(NamedTuple):
    text: str
    """The report, or nothing if it has been shown already."""
    headline: str
    place: str
    """Equal for crashes that are alike."""
    where: str
    """Lines that say where it was saved, or why it was not."""
    folder: str | None
    signal: int | None
    """None unless a process died. A sanitizer's exit counts as SIGABRT."""
    is_python: bool = True
    only_counted: bool = False
    is_told_elsewhere: bool = False
    """Another rank has printed the report, so `text` is a line at most."""
    signature: str = ""
    is_stuck_worker: bool = False
    """It did not crash, but is told and counted as crashes are, since a service may have any number."""
    closing: str = ""
    """The verdict in two or three lines, after a blank one."""

    @property
    def in_full(self) -> str:
        return self.text + self.where + self.closing

    @property
    def in_brief(self) -> str:
        return printable(self.headline) + (f"\n  segdbg show {printable(self.folder)}" if self.folder else "")
