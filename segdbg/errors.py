"""Errors that a user can act on: each carries its cause and its remedy."""


class SegdbgError(Exception):
    """Shown as a message without a traceback."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return self.cause


class CommandError(SegdbgError):
    """The job's command cannot be found or run; `status` is what a shell would report."""

    def __init__(self, cause: str, remedy: str, status: int) -> None:
        super().__init__(cause, remedy)
        self.status = status


class TracingRefused(SegdbgError):
    """The kernel will not let segdbg trace the process."""


class GdbError(SegdbgError):
    """gdb is missing or unfit, or it failed, hung or died."""


class UnreadableMemory(Exception):
    """The target has nothing to read at this address."""

    def __init__(self, address: int) -> None:
        super().__init__(f"cannot read memory at {address:#x}")
        self.address = address
