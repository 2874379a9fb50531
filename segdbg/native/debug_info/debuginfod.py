"""`--debuginfod`: debug files and sources by build id, from the servers in $DEBUGINFOD_URLS.

The cache is that of elfutils' client, so what gdb has fetched is not fetched again, and that client cleans it.
"""

import base64
import os
import queue
import re
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from segdbg import debug_log
from segdbg.errors import SegdbgError
from segdbg.model.printable import printable
from segdbg.native.elf.elf_file import ElfFile

_PATIENCE = 60.0  # seconds, for all the files of a report
_SILENCE = 10.0  # seconds, after which a server is given up
_PROGRESS_EVERY = 3.0
_CHUNK = 1 << 20
_SPACE_LEFT_FREE = 256 << 20  # for the job, and for the report that is still to be saved
_BUILD_ID = re.compile(r"(?:[0-9a-f]{2}){2,64}")


def servers() -> list[str]:
    urls = os.environ.get("DEBUGINFOD_URLS", "").split()
    if found := [url.rstrip("/") for url in urls if url.startswith(("http://", "https://"))]:
        return found
    raise SegdbgError(
        "--debuginfod has no server to ask: $DEBUGINFOD_URLS names no http or https address",
        "Set it to your own server or your distribution's, which may be named in /etc/debuginfod.",
    )


class _DiskFull(OSError):
    pass


class Debuginfod:
    """A server that fails is not asked again, and `problems` says why."""

    def __init__(self, seconds: float | None = None) -> None:
        self._servers = servers()
        asked = os.environ.get("DEBUGINFOD_MAXTIME", "")
        self._limit = float(asked) if asked.isdecimal() and int(asked) else _PATIENCE
        self._limit = self._left = min(self._limit, seconds or self._limit)
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._cache = Path(os.environ.get("DEBUGINFOD_CACHE_PATH") or os.path.join(home, "debuginfod_client"))
        self._received = ""
        self.problems: list[str] = []

    def debug_file(self, build_id: str, library: str) -> str | None:
        def is_right(path: str) -> bool:
            with closing(ElfFile(path)) as file:
                return file.build_id == build_id

        return self._file(build_id, "debuginfo", "debuginfo", f"debug info for {library}", is_right)

    def source(self, build_id: str, path: str) -> str | None:
        name = "source" + path.replace("/", "##")[-200:]
        return self._file(build_id, f"source{quote(path)}", name, os.path.basename(path), lambda _: True)

    def _file(self, build_id: str, request: str, name: str, title: str, is_right: Callable[[str], bool]) -> str | None:
        if not _BUILD_ID.fullmatch(build_id):  # it may come from a stranger's bundle
            return None
        path = self._cache / build_id / name
        with suppress(OSError):
            if path.stat().st_size and is_right(str(path)):
                return str(path)
        for server in list(self._servers):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
                    if self._download_in_time(server, f"buildid/{build_id}/{request}", draft, title):
                        if not is_right(draft.name):
                            self._give_up(server, "sent a file of another build")
                            continue
                        path.unlink(missing_ok=True)
                        with suppress(FileExistsError):  # another capture was as quick
                            os.link(draft.name, path)
                        return str(path)
            except OSError as error:
                self.problems.append(f"its cache in {self._cache} cannot be written: {error.strerror}")
                self._servers.clear()
            if not self._servers:
                break
        return None

    def _download_in_time(self, server: str, request: str, draft: IO[bytes], title: str) -> bool:
        """In a thread, because nothing else bounds a name lookup, or a server that sends a byte now and then."""
        outcomes: queue.SimpleQueue[bool | Exception] = queue.SimpleQueue()

        def work() -> None:
            try:
                outcomes.put(self._download(f"{server}/{request}", draft, title))
            except (OSError, ValueError, HTTPException) as error:
                debug_log.note_failure(f"fetching {title}")
                outcomes.put(error)

        self._received = f"waiting for {_host(server)}"
        threading.Thread(target=work, daemon=True).start()
        outcome, deadline = None, time.monotonic() + self._left
        while outcome is None and self._left > 0:
            with suppress(queue.Empty):
                outcome = outcomes.get(timeout=min(self._left, _PROGRESS_EVERY))
            self._left = deadline - time.monotonic()
            if outcome is None and self._left > 0:
                _say(f"{title}: {self._received}")
        if outcome is None:
            self.problems.append(f"the time limit of {self._limit:.0f} s was reached while fetching {title}")
            self._servers.clear()
        elif isinstance(outcome, _DiskFull):
            raise outcome
        elif isinstance(outcome, Exception):
            reason = getattr(outcome, "reason", outcome)
            self._give_up(server, f"failed: {getattr(reason, 'strerror', None) or reason}")
        return outcome is True

    def _download(self, url: str, draft: IO[bytes], title: str) -> bool:
        try:
            with urlopen(_request(url), timeout=_SILENCE) as response:
                whole = f" of {_megabytes(response.length)}" if response.length else ""
                _say(f"fetching {title}" + (f", {_megabytes(response.length)}" if response.length else ""))
                while chunk := response.read1(_CHUNK):
                    if shutil.disk_usage(self._cache).free - (response.length or 0) < _SPACE_LEFT_FREE:
                        raise _DiskFull(0, "the disk would be nearly full")
                    draft.write(chunk)
                    self._received = _megabytes(draft.tell()) + whole
                if response.length:
                    raise ConnectionError("the file was cut off")
        except HTTPError as error:
            if error.code == 404:
                return False
            raise
        draft.flush()
        return True

    def _give_up(self, server: str, why: str) -> None:
        self._servers.remove(server)
        self.problems.append(f"the server {_host(server)} {why}")


def _request(url: str) -> Request:
    """urllib takes `user:password@` for a part of the host's name: it would look that up, and quote it in errors."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=host).geturl())
    if login:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}")
    return request


def _host(url: str) -> str:
    """Without a password."""
    try:
        return urlsplit(url).netloc.rpartition("@")[2]
    except ValueError:
        return "with a malformed address"


def _megabytes(count: int) -> str:
    return f"{max(count / 1e6, 0.1):.1f} MB"


def _say(text: str) -> None:
    """Not through sys.stderr, whose lock a forked capture may have inherited locked."""
    with suppress(OSError):
        os.write(sys.__stderr__.fileno() if sys.__stderr__ else -1, f"segdbg: {printable(text)}\n".encode())
