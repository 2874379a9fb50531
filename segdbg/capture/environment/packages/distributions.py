"""One Python distribution's metadata: a `.dist-info` or an `.egg-info`."""

import json
import os
import posixpath
import re
from functools import cached_property
from urllib.parse import unquote, urlsplit

from segdbg.capture.environment.packages.owner import Owner, web_address
from segdbg.linux.job_files import JobFiles
from segdbg.model.environment import normalised
from segdbg.model.printable import storable

SITE_NAMES = ("site-packages", "dist-packages")
METADATA_SUFFIXES = (".dist-info", ".egg-info", "EGG-INFO")

_HEADER_BYTES = 1 << 18  # A whole licence may come before the addresses.
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_VERSION = re.compile(r"[A-Za-z0-9][\w.!+-]*")
_TRACKER_LABELS = ("bug|issue|tracker", "source|repo|code|github", "home")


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
        name, version = self._field("Name", _NAME), self._field("Version", _VERSION)
        if name:
            return name, version
        entry = posixpath.basename(self.folder) if self.entry == "EGG-INFO" else self.entry
        return storable(entry.rpartition(".")[0].partition("-")[0]), None

    @cached_property
    def owner(self) -> Owner:
        installer = "conda" if self.installer == "conda" else "pip"
        is_developed = self.is_egg and not self.folder.endswith((*SITE_NAMES, ".egg")) and not self.record
        return Owner(*self.identity, installer, self._tracker(), is_developed or self.project is not None)

    @cached_property
    def installer(self) -> str:
        return self.text("INSTALLER").strip()

    @cached_property
    def project(self) -> str | None:
        """The folder of an editable install's checkout."""
        if not (text := self.text("direct_url.json")):
            return None
        try:
            origin = json.loads(text)
            return (
                self._files.resolve(unquote(urlsplit(origin["url"]).path)) if origin["dir_info"]["editable"] else None
            )
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return None

    @cached_property
    def top_level(self) -> list[str]:
        return self.text("top_level.txt").split()

    @cached_property
    def record(self) -> bytes:
        """Its files, each as a newline, the path from `folder`, a comma, and perhaps a hash and a size.

        It is searched as text, because `importlib.metadata`'s `files` is far slower: see benchmarks/installation.py.
        """
        if not self.is_egg:
            return b"\n" + self._files.read(f"{self.path}/RECORD")
        listed = self.text("installed-files.txt").splitlines()
        return "".join(f"\n{posixpath.normpath(f'{self.entry}/{line}')},," for line in listed).encode()

    def recorded_size(self, relative: str) -> str | None:
        """None if it does not list the file, and empty if it lists no size."""
        field = '"{}"'.format(relative.replace('"', '""')) if "," in relative or '"' in relative else relative
        start = self.record.find(os.fsencode(f"\n{field},"))
        if start < 0:
            return None
        end = self.record.find(b"\n", start + 1)
        return self.record[start : end if end > 0 else None].rpartition(b",")[2].strip().decode("ascii", "replace")

    def text(self, name: str) -> str:
        return self._files.text(f"{self.path}/{name}")

    @cached_property
    def _metadata(self) -> str:
        """Only the headers, without the description after them. An old egg-info is itself the file."""
        texts = (self._files.text(self.path + name, _HEADER_BYTES) for name in ("/METADATA", "/PKG-INFO", ""))
        return "\n" + next(filter(None, texts), "").replace("\r\n", "\n").partition("\n\n")[0]

    def values(self, field: str) -> list[str]:
        """An indented line continues a value. `email` would take longer to import than this takes for 300 packages."""
        return [value.strip() for value in re.findall(rf"\n(?i:{field}):(.*(?:\n[ \t].*)*)", self._metadata)]

    def requirements(self) -> list[tuple[str, str]]:
        """Each one's normalised name and its whole text. Those of extras are left out."""
        texts = (text for text in self.values("Requires-Dist") if "extra" not in text.partition(";")[2])
        return [(normalised(name[0]), text) for text in texts if (name := _NAME.match(text))]

    def _field(self, field: str, form: re.Pattern[str]) -> str | None:
        return next(filter(form.fullmatch, self.values(field)), None)

    def _tracker(self) -> str | None:
        labelled = [f"Home-page, {address}" for address in self.values("Home-page")] + self.values("Project-URL")
        for wanted in _TRACKER_LABELS:
            for label, _, address in (each.partition(",") for each in labelled):
                if re.search(rf"\b({wanted})", label, re.IGNORECASE) and web_address(address.strip()):
                    return address.strip()
        return None
