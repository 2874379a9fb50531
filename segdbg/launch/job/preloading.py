"""segdbg's own libraries, and how they get into a job."""

import os
from collections.abc import Mapping

from segdbg import preload
from segdbg.errors import SegdbgError
from segdbg.linux import proc


def own_library(name: str) -> str:
    """`guard`, `handler` or `provoker`."""
    library = os.path.join(os.path.dirname(preload.__file__), f"libsegdbg_{name}.so")
    if not os.path.isfile(library):
        raise SegdbgError(
            f"this segdbg was installed without the {name}'s library, which takes a C compiler to build",
            "Install gcc (apt install gcc libc6-dev, dnf install gcc, or apk add gcc musl-dev linux-headers), then "
            "install segdbg again with pip's --force-reinstall --no-cache-dir.",
        )
    return library


def preloaded(environment: list[bytes]) -> list[str]:
    return proc.as_variables(environment).get("LD_PRELOAD", "").replace(":", " ").split()


def with_library(environment: list[bytes], library: str, settings: Mapping[str, str]) -> list[bytes]:
    """The library comes ahead of those that are preloaded already."""
    settings = {"LD_PRELOAD": ":".join([_name_for_loader(library), *preloaded(environment)]), **settings}
    kept = [entry for entry in environment if os.fsdecode(entry.partition(b"=")[0]) not in settings]
    return kept + [os.fsencode(f"{name}={value}") for name, value in settings.items()]


def _name_for_loader(library: str) -> str:
    """LD_PRELOAD has no way to quote, so a path with a space or a colon is reached through a link."""
    if not {" ", ":"} & set(library):
        return library
    import tempfile

    # It is left behind, since the job may leave processes that still start others.
    folder = tempfile.mkdtemp(prefix="library-of-segdbg-")
    os.chmod(folder, 0o755)
    os.symlink(library, link := os.path.join(folder, os.path.basename(library)))
    return link
