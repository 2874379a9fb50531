"""Folders of Python distributions, and which of them lists a file."""

import os
import posixpath
from collections.abc import Iterable
from functools import cached_property

from segdbg.capture.environment.packages.distributions import METADATA_SUFFIXES, SITE_NAMES, Distribution
from segdbg.linux.job_files import JobFiles
from segdbg.model.environment import normalised


class Site:
    """A folder that may hold distributions. It need not be site-packages: `pip install --target` takes any."""

    def __init__(self, files: JobFiles, folder: str) -> None:
        self.files = files
        self.folder = folder
        self._by_top: dict[str, list[Distribution]] = {}

    @cached_property
    def metadata(self) -> list[Distribution]:
        entries = sorted(name for name in self.files.names(self.folder) if name.endswith(METADATA_SUFFIXES))
        # pip renames what it is removing to start with a tilde, and leaves it so if interrupted.
        return [Distribution(self.files, self.folder, entry) for entry in entries if not entry.startswith("~")]

    @cached_property
    def distributions(self) -> list[Distribution]:
        """Those that are installed. Merely building a project leaves an egg-info in its source tree."""
        if self.folder.endswith((*SITE_NAMES, ".egg")):
            return self.metadata
        return [found for found in self.metadata if not found.is_egg or found.record]

    @cached_property
    def developed(self) -> list[Distribution]:
        """Source trees installed by `setup.py develop`."""
        found = []
        for link in sorted(name for name in self.files.names(self.folder) if name.endswith(".egg-link")):
            target = self.files.text(f"{self.folder}/{link}").partition("\n")[0].strip()
            source = Site(self.files, self.files.resolve(posixpath.join(self.folder, target)))
            wanted = normalised(link.removesuffix(".egg-link"))
            found += [each for each in source.metadata if normalised(each.identity[0]) == wanted]
        return found

    def added_folders(self, names: Iterable[str] | None = None) -> list[str]:
        """What its .pth files, or those named, add to the search path."""
        names = self.files.names(self.folder) if names is None else names
        chosen = sorted(name for name in names if name.endswith(".pth"))
        lines = (line.rstrip() for name in chosen for line in self.files.text(f"{self.folder}/{name}").splitlines())
        paths = (line for line in lines if line and not line.startswith(("#", "import ", "import\t")))
        return [self.files.resolve(posixpath.join(self.folder, path)) for path in paths]

    def listing(self, relative: str) -> Distribution | None:
        """The distribution that lists this file. Where several do, as variants of one wheel may, its size decides."""
        top = relative.partition("/")[0]
        size = str(self.files.size(f"{self.folder}/{relative}"))
        listers = []
        for candidate in self._candidates(top):
            recorded = candidate.recorded_size(relative)
            if recorded in (size, ""):
                return candidate
            if recorded is not None:
                listers.append(candidate)
                self._keep_only_users_of(top)
        if not listers:
            self._keep_only_users_of(top)
        # Stripping or relocating a library changes its size.
        return listers[0] if len(listers) == 1 else None

    def egg_holding(self, relative: str) -> Distribution | None:
        """The egg-info that claims this file by its top-level names, for those that list no files."""
        top = relative.partition("/")[0].partition(".")[0]
        eggs = [found for found in self.distributions if found.is_egg and not found.record and top in found.top_level]
        return eggs[0] if len(eggs) == 1 else None

    def _candidates(self, top: str) -> list[Distribution]:
        """Those named like the top-level folder come first, so that most RECORD files are never read."""
        if top not in self._by_top:
            key = top.lower().lstrip("_").partition(".")[0]
            self._by_top[top] = sorted(self.distributions, key=lambda found: key not in found.entry.lower())
        return self._by_top[top]

    def _keep_only_users_of(self, top: str) -> None:
        """Spares the next file under `top` a search of every RECORD."""
        encoded = os.fsencode(top)
        self._by_top[top] = [found for found in self._by_top[top] if encoded in found.record]
