"""What the reports of one command share. It is checked before the job starts, so it imports little."""

from collections.abc import Callable, Sequence

from segdbg.errors import GdbError, SegdbgError
from segdbg.linux.shared_value import SharedValue
from segdbg.model.light_typing import TYPE_CHECKING
from segdbg.model.options import ReportOptions
from segdbg.storage.destination import usable_out

if TYPE_CHECKING:
    from pathlib import Path

    from segdbg.model.report import Report


class ReportSetup:
    """`gdb` may be the reason why there is none. With `take`, each report goes there and is not saved."""

    def __init__(
        self,
        options: ReportOptions,
        gdb: str | GdbError,
        command: Sequence[str] = (),
        *,
        debug: bool = False,
        is_guarded: bool = False,
        take: "Callable[[Report], None] | None" = None,
    ) -> None:
        if options.symbols and not options.symbols.is_dir():
            raise SegdbgError(f"{options.symbols} is not a folder", "Give --symbols the folder that holds the files.")
        if options.debuginfod:
            from segdbg.native.debug_info.debuginfod import servers

            servers()
        self.options, self.gdb, self.debug = options, gdb, debug
        self.command, self.is_guarded, self.take = list(command), is_guarded, take
        self.out_name = usable_out(options.out)
        self.ledger = SharedValue()
        """For each place that has crashed: the folders of its reports."""
        self.known_crashes = SharedValue()
        """See `known_crashes.py`. The ledger's lock covers this too."""

    @property
    def out(self) -> "Path":
        from pathlib import Path

        return Path(self.out_name)
