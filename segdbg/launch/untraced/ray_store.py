"""Carries reports from a Ray job's workers to its driver, through the cluster's key-value store.

For each place that has crashed, the store has the first report, and an empty entry for every later crash. Any job of
the cluster can read the store, so the reports in it are redacted.
"""

import os
import shlex
import socket
import subprocess
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from segdbg.errors import SegdbgError
from segdbg.model.printable import printable

if TYPE_CHECKING:
    from segdbg.launch.reporting.notice import Notice
    from segdbg.model.report import Report

# Ray keeps a job's functions under these names, and so deletes the entries when the job has ended, in whatever way.
_NAMESPACE, _PREFIX = b"fun", "RemoteFunction:{job}:segdbg/"
_MOST_PLACES = 10
"""Damaged memory crashes a job in ever new places, and the store is in the head node's memory."""
_PATIENCE, _SENDERS_PATIENCE = 3, 30
"""Seconds for one request, and for a process that imports Ray and makes a few."""
# The job's path comes last, so that its modules cannot stand in for the standard library's.
_SENDER = "import sys; sys.path += sys.argv[2:]; import segdbg.launch.untraced.ray_store as s; s.main(sys.argv[1])"
_NOT_SENT, _FIRST, _AGAIN = 0, 10, 11
"""The sender's exit statuses."""


class Crash(msgspec.Struct):
    host: str
    folder: str
    """Of the whole report, on that host."""
    report: bytes


class Store:
    def __init__(self, client: Any, job: str) -> None:
        self._client, self._prefix = client, _PREFIX.format(job=job).encode()

    def add(self, name: str, value: bytes) -> bool:
        """False if the name is taken."""
        return bool(self._client.internal_kv_put(self._prefix + name.encode(), value, False, _NAMESPACE, _PATIENCE))

    def get(self, name: str) -> bytes:
        return self._client.internal_kv_get(self._prefix + name.encode(), _NAMESPACE, _PATIENCE) or b""

    def remove_all(self, start: str) -> None:
        self._client.internal_kv_del(self._prefix + start.encode(), True, _NAMESPACE, _PATIENCE)

    def names(self, start: str) -> list[str]:
        keys = self._client.internal_kv_keys(self._prefix + start.encode(), _NAMESPACE, _PATIENCE)
        return [key.removeprefix(self._prefix).decode() for key in keys]


def send_to_driver(notice: "Notice", job: str) -> str | None:
    """Returns a line for the worker's own log, or None if the report still has to be printed."""
    from segdbg.render.text import text_and_closing
    from segdbg.share.redact.redaction import redact
    from segdbg.storage.loading import load
    from segdbg.storage.saving import encode

    if not notice.folder:
        return None
    public, host = redact(load(Path(notice.folder))[0]), printable(socket.gethostname())
    text, closing = text_and_closing(public)
    text = f"segdbg: a worker crashed on {host}\n\n{text}Not redacted, on {host}: {_shown(notice.folder)}\n{closing}"
    place = sha256(notice.place.encode()).hexdigest()[:16]
    request = msgspec.msgpack.encode((place, text, Crash(host, notice.folder, zlib.compress(encode(public)))))
    # In a process of its own, because Ray's client waits for a store that has gone, and then ends its process.
    command = [sys.executable, "-I", "-c", _SENDER, job, *sys.path]
    status = subprocess.run(command, input=request, capture_output=True, timeout=_SENDERS_PATIENCE).returncode
    if status == _AGAIN:
        return f"again on {host}: {printable(notice.headline)}"
    return f"on {host}: {notice.in_brief}" if status == _FIRST else None


def main(name: str) -> None:
    os._exit(_send(name, *msgspec.msgpack.decode(sys.stdin.buffer.read(), type=tuple[str, str, Crash])))


def _send(name: str, place: str, text: str, crash: Crash) -> int:
    address, _, job = name.rpartition("/")
    host, _, port = address.rpartition(":")
    socket.create_connection((host.strip("[]"), int(port)), _PATIENCE).close()  # Ray would wait for it to come back
    ray = __import__("ray")
    client = ray._raylet.GcsClient(address=address)
    brief = {"skip_submission_job_info_field": True, "skip_is_running_tasks_field": True}
    with suppress(TypeError):  # an older Ray cannot be asked about one job
        if any(each.is_dead for each in client.get_all_job_info(job_or_submission_id=job, **brief).values()):
            return _NOT_SENT  # a detached actor outlives its driver
    store = Store(client, job)
    known = store.names("first/")
    if len(known) >= _MOST_PLACES and f"first/{place}" not in known:
        return _NOT_SENT
    if store.add(f"first/{place}", msgspec.msgpack.encode(crash)):
        # In one piece. Of a worker's output, Ray drops each line that resembles another worker's.
        client.publish_error(job.encode(), "segdbg", text, ray.JobID.from_hex(job), 60)
        return _FIRST
    store.add(f"again/{place}/{os.urandom(8).hex()}", b"")
    return _AGAIN


def collect(store: Store, out: Path) -> Iterator[str]:
    """Saves each place's report in `out`, and takes it from the store. Yields the lines that sum it up."""
    if not (firsts := store.names("first/")):
        return
    from segdbg.storage.decoding import decode_report

    counts = Counter(name.split("/")[1] for name in store.names("again/"))
    found = []
    for name in firsts:
        with suppress(msgspec.DecodeError, zlib.error, SegdbgError):  # a node may have another version of segdbg
            crash = msgspec.msgpack.decode(store.get(name), type=Crash)
            found.append((decode_report(zlib.decompress(crash.report), Path(name)), crash, name.split("/")[1]))
    for report, crash, place in sorted(found, key=lambda each: each[0].time or ""):
        who = f"{counts[place] + 1} Ray workers crashed alike, the first" if counts[place] else "a Ray worker crashed"
        yield f"segdbg: {who} on {printable(crash.host)}:\n  {_saved(report, crash, counts[place], out)}"
        store.remove_all(f"first/{place}")
        store.remove_all(f"again/{place}/")


def _saved(report: "Report", crash: Crash, repeats: int, out: Path) -> str:
    """Returns its headline, and how to see it."""
    from segdbg.model.facts import Repeats
    from segdbg.render.headline import headline
    from segdbg.render.text import render_text
    from segdbg.storage.loading import load
    from segdbg.storage.saving import save

    said = printable(headline(report))
    with suppress(OSError, SegdbgError):  # the workers may save in this folder too
        if load(there := out / Path(crash.folder).name)[0].signature == report.signature:
            return f"{said}\n  segdbg show {_shown(there)}"
    report = msgspec.structs.replace(report, repeats=Repeats(count=repeats) if repeats else None)
    try:
        return f"{said}\n  segdbg show {_shown(save(report, render_text(report), out))}"
    except OSError:
        return f"{said}\n  on that host: segdbg show {_shown(crash.folder)}"


def _shown(path: Path | str) -> str:
    return printable(shlex.quote(str(path)))
