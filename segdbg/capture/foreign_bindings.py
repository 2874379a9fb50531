"""Functions that the dynamic loader took from a library that their caller was never linked with.

The loader prefers whatever was loaded globally before. The slots that the crashed code calls through show its choice.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from msgspec.structs import replace

from segdbg.capture.target import Target
from segdbg.frames import functions, libraries
from segdbg.frames.functions import is_named, plain_name
from segdbg.frames.libraries import base_name, belongs_to
from segdbg.frames.plumbing import is_plumbing, is_runtime
from segdbg.frames.stacks import crashed_call
from segdbg.linux.job_files import JobFiles
from segdbg.model.facts import Binding, Facts, Frame
from segdbg.native.elf import imports
from segdbg.native.elf.elf_file import Elf
from segdbg.native.elf.images import Image
from segdbg.native.memory import read_available, read_words
from segdbg.native.symbols.demangle import readable_name

_MOST_CALLERS = 6  # of the innermost functions, whose calls are looked at
_MOST_FRAMES = 32
_MOST_BINDINGS = 8
# A process is meant to share one of each of these, whoever loads it first.
_SHARED_ON_PURPOSE = (
    *(libraries.C_RUNTIME, libraries.CXX_RUNTIME, libraries.ALLOCATORS, libraries.CRASH_REPORTERS),
    libraries.OWN_PRELOADS,
    *(libraries.THREAD_POOLS, libraries.CUDA, libraries.ROCM),
)


def foreign_bindings(facts: Facts, target: Target) -> list[Binding]:
    """Those that were running come first."""
    frames = [frame for frame in crashed_call(facts) if frame.pc and not frame.inlined][:_MOST_FRAMES]
    linking = _Linking(target)
    callers = [frame for frame in frames if not is_plumbing(frame, facts)][:_MOST_CALLERS]
    running = {target.libraries.function_at(int(frame.pc or "0", 16)) for frame in frames[:1]}
    running |= {target.libraries.function_at(_address(frame)) for frame in frames[1:]}
    starts = {extent.start for extent in running if extent}
    found = [binding for frame in callers for binding in linking.called_from(frame, starts)]
    found += filter(None, (linking.entered(callee, caller) for callee, caller in pairwise(frames)))
    distinct = {(each.function, each.module): each for each in sorted(found, key=_strength)}
    return sorted(distinct.values(), key=_strength, reverse=True)[:_MOST_BINDINGS]


class _Linking:
    def __init__(self, target: Target) -> None:
        self._target, self._libraries = target, target.libraries
        self._scopes: dict[int, list[Image]] = {}

    def called_from(self, frame: Frame, running: set[int]) -> Iterator[Binding]:
        target, caller = self._target, self._libraries.at(_address(frame))
        extent, file = self._libraries.function_at(_address(frame)), caller and self._libraries.file(caller)
        if not (caller and extent and file):
            return
        slots = target.cpu.called_slots(target.memory, extent)
        bound = {slot: words[0] for slot in slots if (words := read_words(target.memory, slot, 1))}
        for slot, address in bound.items():
            provider = self._libraries.at(address)
            if not (provider and self._is_foreign(provider, caller)):
                continue
            symbol = imports.import_at(file, slot - caller.bias)
            if symbol and (binding := self._binding(symbol.name, caller, provider, is_inline=symbol.is_inline)):
                elsewhere = (each for each, to in bound.items() if self._libraries.at(to) not in (provider, caller))
                others = filter(None, (imports.import_at(file, each - caller.bias) for each in elsewhere))
                owner = _class_of(symbol.name)
                is_split = bool(owner) and any(_class_of(other.name) == owner for other in others)
                if address in running or is_split or not self._has_same_code(symbol.name, address, caller):
                    yield replace(binding, is_running=address in running, is_split=is_split)

    def entered(self, frame: Frame, calling: Frame) -> Binding | None:
        """For a call through a pointer, such as a virtual method's."""
        provider, caller = self._libraries.at(_address(frame)), self._libraries.at(_address(calling))
        if not (frame.symbol and provider and caller) or not self._is_foreign(provider, caller):
            return None
        binding, file = self._binding(frame.symbol, caller, provider, is_inline=True), self._libraries.file(caller)
        if not (binding and file):
            return None
        # The pointer may as well be a callback, or come with an object that the other library made.
        slots = (caller.bias + slot for slot in imports.slots_of(file, frame.symbol))
        bound_to = (self._libraries.at(word) for slot in slots for word in read_words(self._target.memory, slot, 1))
        is_bound = self._soname(provider) in self._needed(caller) or provider in bound_to
        return replace(binding, is_running=True) if is_bound else None

    def _binding(self, symbol: str, caller: Image, provider: Image, *, is_inline: bool) -> Binding | None:
        function = Frame(kind="native", function=readable_name(symbol, trusted=True))
        if is_runtime(function) or (is_inline and is_named(function, functions.GENERIC_HELPERS)):
            return None
        own = self._displaced_file(provider, caller)
        if own is None:
            copy = next((each for each in self._scope(caller) if self._libraries.address_of(symbol, [each])), None)
            own = copy.path if copy and not (copy.build_id and copy.build_id == provider.build_id) else None
        if own is None or own == provider.path:
            return None
        return Binding(function=function.function or symbol, module=caller.path, provider=provider.path, own_copy=own)

    def _has_same_code(self, symbol: str, address: int, caller: Image) -> bool:
        """Two packages often carry the same release of some library, and either's copy will do."""
        own = self._libraries.address_of(symbol, self._scope(caller))
        one, other = (self._libraries.function_at(start or 0) for start in (address, own))
        if not (one and other) or one == other:
            return False
        return self._target.cpu.is_same_code(
            *(read_available(self._target.memory, each.start, len(each)) for each in (one, other))
        )

    def _is_foreign(self, provider: Image, caller: Image) -> bool:
        target = self._target
        if provider == caller or provider in target.executable or belongs_to(provider.path, *_SHARED_ON_PURPOSE):
            return False
        preloaded = target.environ.get("LD_PRELOAD", "")
        if libraries.is_python_library(provider.path) or libraries.library_name(provider.path) in preloaded:
            return False
        if belongs_to(caller.path, libraries.FOREIGN_CALLERS) or libraries.is_python_library(caller.path):
            return False
        if self._soname(provider) in self._needed(caller):
            return self._displaced_file(provider, caller) is not None
        return provider not in self._scope(caller)

    def _displaced_file(self, provider: Image, caller: Image) -> str | None:
        """The library that came with the caller, if it was never loaded because `provider` has the same soname."""
        file, name, files = self._libraries.file(caller), self._soname(provider), JobFiles(self._target.root)
        folders = imports.bundled_folders(file, caller.path) if file and name in self._needed(caller) else []
        path = next((files.resolve(f"{each}/{name}") for each in folders if files.size(f"{each}/{name}")), None)
        if path is None or path == provider.path:
            return None
        build_id = Elf(lambda offset, size: files.read(path, size, offset)).build_id
        return None if build_id and build_id == provider.build_id else path

    def _scope(self, image: Image) -> list[Image]:
        """It and all that it needs, in the order in which the loader would search them if it stood alone."""
        if image.start not in self._scopes:
            scope = self._scopes[image.start] = [image]
            for member in scope:
                scope += [each for name in self._needed(member) if (each := self._named(name)) and each not in scope]
        return self._scopes[image.start]

    def _named(self, name: str) -> Image | None:
        similar = self._by_library_name.get(libraries.library_name(name), [])
        return next(
            (image for image in similar if base_name(name) in (self._soname(image), base_name(image.path))), None
        )

    @cached_property
    def _by_library_name(self) -> dict[str, list[Image]]:
        found: dict[str, list[Image]] = {}
        for image in self._libraries.images:
            found.setdefault(libraries.library_name(image.path), []).append(image)
        return found

    def _needed(self, image: Image) -> list[str]:
        file = self._libraries.file(image)
        return imports.needed(file) if file else []

    def _soname(self, image: Image) -> str:
        file = self._libraries.file(image)
        return (file and imports.soname(file)) or base_name(image.path)


def _strength(binding: Binding) -> tuple[bool, bool]:
    return binding.is_running, binding.is_split


def _address(frame: Frame) -> int:
    """A return address may lie just past its function."""
    return int(frame.pc or "0", 16) - 1


def _class_of(symbol: str) -> str:
    owner = plain_name(readable_name(symbol, trusted=True)).rpartition("::")[0]
    return "" if owner == "std" else owner
