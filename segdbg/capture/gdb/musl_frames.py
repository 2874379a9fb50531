"""musl has no unwind information, so gdb loses a stack at its first frame there. This supplies what is missing.

gdb stops at each new address in musl, is given a rule for it, and goes on.
"""

from collections.abc import Callable, Iterable
from functools import cache, cached_property

import msgspec

from segdbg.capture.target import Target
from segdbg.frames.libraries import is_musl
from segdbg.linux.memory_file import memory_file
from segdbg.native.arch import x86_64_frames
from segdbg.native.elf.elf_file import ElfFile
from segdbg.native.elf.images import Image
from segdbg.native.elf.unwind_table import FrameRule, unwind_file
from segdbg.native.memory import read_available

_THREAD_ENDS = ("exit", "pthread_exit", "thrd_exit")
_NEVER_RETURN = (
    *_THREAD_ENDS,
    *("abort", "__assert_fail", "__stack_chk_fail", "_exit", "_Exit", "quick_exit", "longjmp", "siglongjmp"),
    *("err", "errx", "verr", "verrx"),
)
# Each only jumps to a function that has no name in a stripped musl.
_ALLOCATOR = ("free", "malloc", "realloc")
_BYTES_PER_LISTING = 256


class MuslFrames:
    def __init__(self, image: Image, file: ElfFile, target: Target, ask: Callable[..., object]) -> None:
        self.image, self._file, self._target, self._ask = image, file, target, ask
        self.rules: dict[int, FrameRule] = {}
        self._tried: set[int] = set()
        self._instructions: dict[int, tuple[str, int]] = {}
        self._reached_from = cache(lambda start: self._walker.reached_from(start))

    @classmethod
    def of(cls, target: Target, ask: Callable[..., object]) -> "MuslFrames | None":
        for image in target.libraries.images if target.cpu.machine == "x86_64" else []:
            if is_musl(image.path) and (file := target.libraries.file(image)):
                return cls(image, file, target, ask)
        return None

    def holds(self, address: int) -> bool:
        return self.image.start <= address < self.image.end

    def untried(self) -> list[tuple[int, int]]:
        """The spans of musl's code at which gdb must stop."""
        tried = sorted(self._tried)
        return list(zip([self.image.start, *(pc + 1 for pc in tried)], [*tried, self.image.end], strict=True))

    def supply(self, pcs: Iterable[int]) -> None:
        found: dict[int, FrameRule] = {}
        for pc in pcs:
            self._tried.add(pc)
            found |= {address: rule for address, rule in self._rules_around(pc).items() if rule}
        contents = unwind_file(found, self._target.cpu.elf_number, x86_64_frames.RETURN_COLUMN)
        if found and (path := memory_file({0: contents})) and self._ask("libraries.load", path=path, bias=0):
            self.rules |= found
            self._target.unwind_files.append(path)

    def name_at(self, address: int, symbol: str | None, symbol_start: int | None) -> str | None:
        """musl's assembly has symbols without a size, and gdb gives their names to all the stripped code after them."""
        exported = self._file.exported(symbol) if symbol and symbol_start else None
        if symbol and (exported is None or exported.size or address in self._reached_from(symbol_start)):
            return symbol
        starts = self._extents(_ALLOCATOR).items()
        return next((name for name, extent in starts if address in self._reached_from(extent.start)), None)

    def _rules_around(self, pc: int) -> dict[int, FrameRule | None]:
        """gdb looks an interrupted frame up at its pc, and a caller one byte earlier, inside the call."""
        memory, code = self._target.memory, x86_64_frames.SIGNAL_RETURN
        if read_available(memory, pc, len(code)) == code:
            return dict.fromkeys((pc - 1, pc), x86_64_frames.SIGNAL_RULE)
        if self._target.libraries.function_at(pc):
            return {}
        ahead = self._walker.rule_from_return(pc)
        ends = {extent.start for extent in self._extents(_THREAD_ENDS).values()}
        if ahead is None and self._walker.called_from(pc) & ends:
            ahead = x86_64_frames.OUTERMOST_RULE  # It has called a thread's function or `main`, and can only exit.
        rules = {pc: self._rule(pc, ahead)}
        if self._target.cpu.may_be_return_address(memory, pc):
            rules[pc - 1] = self._rule(pc - 1, None if self._walker.follows_last_call(pc) else ahead)
        return rules

    def _rule(self, address: int, ahead: FrameRule | None) -> FrameRule | None:
        start = next((extent.start for extent in self._never_return if address in extent), None)
        return self._walker.rule_from_start(start, address) if start else ahead

    @cached_property
    def _walker(self) -> x86_64_frames.Walker:
        return x86_64_frames.Walker(self._instruction, {extent.start for extent in self._never_return})

    @cached_property
    def _never_return(self) -> list[range]:
        return list(self._extents(_NEVER_RETURN).values())

    def _extents(self, names: Iterable[str]) -> dict[str, range]:
        symbols = ((name, self._file.exported(name)) for name in names)
        bias = self.image.bias
        return {name: range(bias + each.address, bias + each.address + each.size) for name, each in symbols if each}

    def _instruction(self, address: int) -> tuple[str, int] | None:
        if address not in self._instructions and self.holds(address):
            answer = self._ask("disassembly.listing", start=address, end=address + _BYTES_PER_LISTING)
            for at, text, length in msgspec.convert(answer or [], list[tuple[int, str, int]]):
                self._instructions[at] = (text, length)
        return self._instructions.get(address)
