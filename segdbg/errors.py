"""Errors that a user can act on: each carries its cause and its remedy."""


class SegdbgError(Exception):
    """Shown as a message without a traceback. `status` is for an error that has an exit status of its own."""

    def __init__(self, cause: str, remedy: str, status: int | None = None) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy, self.status = cause, remedy, status

    def __str__(self) -> str:
        return self.cause


class TracingRefused(SegdbgError):
    """The kernel will not let segdbg trace the process."""


class GdbError(SegdbgError):
    """gdb is missing or unfit, or it failed, hung or died."""


class UnreadableMemory(Exception):
    """The target has nothing to read at this address."""

    def __init__(self, address: int) -> None:
        super().__init__(f"cannot read memory at {address:#x}")


class CommandFailed(GdbError):
    """gdb refused one command, and is fit for the next."""
