"""One Python distribution's metadata: a `.dist-info` or an `.egg-info`."""

import os
import posixpath
import re
from functools import cached_property

from segdbg.capture.environment.packages.owner import Owner, web_address
from segdbg.linux.job_files import JobFiles
from segdbg.model.printable import storable

METADATA_SUFFIXES = (".dist-info", ".egg-info", "EGG-INFO")

_HEAD_BYTES = 512  # name and version nearly always come first
_HEADER_BYTES = 1 << 18  # a whole licence may come before the addresses
_NAME = re.compile(r"^Name: *([A-Za-z0-9][\w.-]*) *\r?\n", re.MULTILINE)
_VERSION = re.compile(r"^Version: *([A-Za-z0-9][\w.!+-]*) *\r?\n", re.MULTILINE)
_LABELLED_ADDRESS = re.compile(r"^(?:Project-URL: *([^,\n]*),|(Home-page):) *(\S+)", re.MULTILINE | re.IGNORECASE)
_TRACKER_LABELS = ("bug|issue|tracker", "source|repo|code|github", "home")


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


class Distribution:
    def __init__(self, files: JobFiles, folder: str, entry: str) -> None:
        self._files = files
        self.folder = folder
        self.entry = entry
        self.path = f"{folder}/{entry}"
        self.is_egg = not entry.endswith(".dist-info")

    @cached_property
    def identity(self) -> tuple[str, str | None]:
        """Its name, and its version unless the metadata is damaged."""
        for limit in (_HEAD_BYTES, _HEADER_BYTES):
            header = self._header(limit)
            name, version = _NAME.search(header), _VERSION.search(header)
            if name and version:
                return name[1], version[1]
        entry = posixpath.basename(self.folder) if self.entry == "EGG-INFO" else self.entry
        return name[1] if name else storable(entry.rpartition(".")[0].partition("-")[0]), None

    @cached_property
    def owner(self) -> Owner:
        installer = "conda" if self.text("INSTALLER").strip() == "conda" else "pip"
        return Owner(*self.identity, installer, self._tracker())

    @cached_property
    def top_level(self) -> list[str]:
        return self.text("top_level.txt").split()

    @cached_property
    def record(self) -> bytes:
        """Its files, each as a newline, the path from `folder`, a comma, and perhaps a hash and a size."""
        if not self.is_egg:
            return b"\n" + self._files.read(f"{self.path}/RECORD")
        listed = self.text("installed-files.txt").splitlines()
        return "".join(f"\n{posixpath.normpath(f'{self.entry}/{line}')},," for line in listed).encode()

    def recorded_size(self, relative: str) -> str | None:
        """Null if it does not list the file, and empty if it lists no size."""
        field = '"{}"'.format(relative.replace('"', '""')) if "," in relative or '"' in relative else relative
        start = self.record.find(os.fsencode(f"\n{field},"))
        if start < 0:
            return None
        end = self.record.find(b"\n", start + 1)
        return self.record[start : end if end > 0 else None].rpartition(b",")[2].strip().decode("ascii", "replace")

    def text(self, name: str) -> str:
        return self._files.text(f"{self.path}/{name}")

    def _header(self, limit: int) -> str:
        text = self._files.text(f"{self.path}/{'PKG-INFO' if self.is_egg else 'METADATA'}", limit)
        text = (text or self._files.text(self.path, limit)).replace("\r\n", "\n")  # distutils writes one file
        # The last line counts only if it was read to its end.
        return text.partition("\n\n")[0] + ("\n" if "\n\n" in text or len(text.encode()) < limit else "")

    def _tracker(self) -> str | None:
        addresses = _LABELLED_ADDRESS.findall(self._header(_HEADER_BYTES))
        for wanted in _TRACKER_LABELS:
            for label, field, address in addresses:
                if re.search(rf"\b({wanted})", label or field, re.IGNORECASE) and web_address(address):
                    return str(address)
        return None
