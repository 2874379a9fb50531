"""Carries reports from a Ray job's workers to its driver, through the cluster's key-value store.

For each place that has crashed, the store has the first report, and an empty entry for every later crash.
"""

import os
import socket
import sys
import zlib
from collections import Counter
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from segdbg.launch.reporting.notice import Notice
from segdbg.launch.untraced.ray_job import PATIENCE
from segdbg.model.printable import printable

if TYPE_CHECKING:
    from segdbg.model.report import Report

_NAMESPACE = b"segdbg"
_MOST_PLACES = 10
"""Damaged memory crashes a job in ever new places, and the store is in the head node's memory."""


class Crash(msgspec.Struct):
    place: str
    text: str
    """For the driver's screen."""
    report: bytes


class Store:
    def __init__(self, job: str) -> None:
        address, _, self._job = job.rpartition("/")
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), PATIENCE).close()  # Ray would wait for it to come back
        self._ray = __import__("ray")
        self._client = self._ray._raylet.GcsClient(address=address)

    def add(self, name: str, value: bytes) -> bool:
        """False if the name is taken."""
        return bool(self._client.internal_kv_put(self._key(name), value, False, _NAMESPACE))

    def get(self, name: str) -> bytes:
        return self._client.internal_kv_get(self._key(name), _NAMESPACE) or b""

    def remove(self, name: str) -> None:
        self._client.internal_kv_del(self._key(name), False, _NAMESPACE)

    def names(self, prefix: str) -> list[str]:
        keys = self._client.internal_kv_keys(self._key(prefix), _NAMESPACE)
        return [key.decode().partition("/")[2] for key in keys]

    def print_at_driver(self, text: str) -> None:
        """In one piece. Of a worker's output, Ray drops each line that resembles another worker's."""
        self._client.publish_error(self._job.encode(), "segdbg", text, self._ray.JobID.from_hex(self._job), 60)

    def _key(self, name: str) -> bytes:
        return f"{self._job}/{name}".encode()


def send(store: Store, crash: Crash) -> str:
    """Returns `first` or `again`, or nothing if there is no room."""
    place = sha256(crash.place.encode()).hexdigest()[:16]
    known = store.names("first/")
    if len(known) >= _MOST_PLACES and f"first/{place}" not in known:
        return ""
    if store.add(f"first/{place}", zlib.compress(crash.report)):
        store.print_at_driver(crash.text)
        return "first"
    store.add(f"again/{place}/{os.urandom(8).hex()}", b"")
    return "again"


def collect(store: Store, out: Path) -> str:
    """Saves each place's report in `out`, and takes it from the store. Returns the lines that sum up."""
    if not (firsts := store.names("first/")):
        return ""
    from segdbg.storage.decoding import decode_report

    agains = store.names("again/")
    counts = Counter(f"first/{name.split('/')[1]}" for name in agains)
    reports = {name: decode_report(zlib.decompress(store.get(name)), Path(name)) for name in firsts}
    said = []
    for name, report in sorted(reports.items(), key=lambda item: item[1].time or ""):
        notice = _saved(report, counts[name], out)
        who = f"{counts[name] + 1} Ray workers crashed alike, the first" if counts[name] else "a Ray worker crashed"
        said.append(f"segdbg: {who} on {printable(report.process.host or 'another host')}:\n  {notice.in_brief}\n")
        if notice.folder:
            store.remove(name)
    for name in agains:
        store.remove(name)
    return "".join(said)


def _saved(report: "Report", repeats: int, out: Path) -> Notice:
    from segdbg.launch.reporting.saved_report import save_and_describe
    from segdbg.launch.untraced.helper import setup_for
    from segdbg.model.facts import Repeats
    from segdbg.render.headline import headline
    from segdbg.storage.saving import short_name

    if there := next(out.glob(short_name(report)), None):  # the workers save in this folder too
        return Notice("", headline(report), "", "", str(there), None)
    report = msgspec.structs.replace(report, repeats=Repeats(count=repeats) if repeats else None)
    return save_and_describe(report, setup_for(out), colour=False)


def main(task: str, job: str) -> None:
    store, request = Store(job), sys.stdin.buffer.read()
    if task == "send":
        answer = send(store, msgspec.msgpack.decode(request, type=Crash))
    else:
        answer = collect(store, Path(os.fsdecode(request)))
    sys.stdout.buffer.write(answer.encode(errors="replace"))
