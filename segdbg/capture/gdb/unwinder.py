"""Has gdb unwind the threads, loading only the code that their stacks run through."""

from contextlib import ExitStack, closing
from enum import Enum
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from segdbg import debug_log
from segdbg.capture.gdb import jit
from segdbg.capture.gdb.invocation import connect_commands
from segdbg.capture.gdb.musl_frames import MuslFrames
from segdbg.capture.gdb.stub import served
from segdbg.capture.gdb.trimming import is_worth_trimming, trimmed_copy
from segdbg.capture.target import Target
from segdbg.errors import CommandFailed, GdbError
from segdbg.linux.memory_file import memory_file
from segdbg.model.facts import Gap
from segdbg.native.elf.elf_file import ElfFile
from segdbg.native.elf.images import Image

if TYPE_CHECKING:  # a killed process is held while this file is imported, and needs no gdb yet
    from segdbg.capture.gdb.session import Session

# 100,000 frames would cost gdb over 1 GB.
FRAME_LIMIT = 1024
# A real stack has far fewer places in musl. A damaged one may have hundreds, and each is slower than the last.
_MOST_MUSL_ROUNDS = 64
_OTHER_GDB = "Try a newer gdb, with --gdb PATH."
_NEWER_GDB = f"{_OTHER_GDB} Debug info that is packed with zstd needs gdb 13."


class FrameKind(Enum):
    """The values are those that gdb_scripts/unwind.py sends."""

    CALL = "call"
    INLINE = "inline"
    TAIL = "tail"
    """A tail call left no frame on the stack, and gdb knows of it from debug info."""
    SIGNAL = "signal"
    TRAMPOLINE = "trampoline"
    """One of `python -X perf`, which only passes a call on."""


class StackEnd(Enum):
    """Why a stack has no more frames. gdb_scripts/unwind.py sends the first three."""

    OUTERMOST = "outermost"
    LIMIT = "limit"
    BROKEN = "broken"
    NO_GDB = "no-gdb"
    NOT_COPIED = "not-copied"
    """The rest lay beyond the part of the stack that was copied before the process ran on."""


class RawFrame(msgspec.Struct, frozen=True):
    pc: int
    sp: int
    kind: FrameKind = FrameKind.CALL
    symbol: str | None = None
    symbol_start: int | None = None
    """Set when the name is only that of the nearest symbol."""
    file: str | None = None
    path: str | None = None
    """Where gdb would look for that file, whose name may be relative to the compiler's folder."""
    line: int | None = None
    is_worked_out: bool = False
    """Its code has no unwind information, so segdbg found the caller from its instructions."""


class RawStack(msgspec.Struct, frozen=True):
    tid: int
    end: StackEnd
    frames: list[RawFrame] = []
    needs: int | None = None
    """An address whose code gdb must load before it can unwind this thread."""

    def code_address(self, position: int) -> int:
        """In a caller the pc is a return address, which may lie past the end of the function."""
        is_exact = position == 0 or FrameKind.SIGNAL in (self.frames[position - 1].kind, self.frames[position].kind)
        return self.frames[position].pc - (not is_exact)


class Unwinder:
    """With `is_attached`, gdb launched the process and has its executable loaded. Otherwise a stub serves it to gdb."""

    def __init__(self, session: "Session | GdbError", target: Target, cleanup: ExitStack, *, is_attached: bool) -> None:
        self._session, self._target, self._cleanup = session, target, cleanup
        self._is_attached, self._is_connected = is_attached, False
        self._unloaded = {image.start: image for image in target.libraries.images}
        for image in target.executable if is_attached else []:
            del self._unloaded[image.start]
        anonymous_code = (r for r in target.regions if "x" in r.permissions and not target.libraries.at(r.start))
        self._generated = [(region.start, region.end) for region in anonymous_code]
        self._unloaded_jit = list(self._generated)
        self._stacks: dict[int, RawStack] = {}
        self._calls: list[RawFrame] = []
        self._trimmed: list[tuple[Image, ElfFile]] = []
        self._loaded_whole: list[tuple[Image, ElfFile]] = []
        self._has_started_again = False
        self._musl = MuslFrames.of(target, self.ask)
        self.failure = session if isinstance(session, GdbError) else None

    def stack(self, tid: int) -> RawStack:
        self.unwind([tid])
        context = self._target.stop.contexts.get(tid)
        return self._stacks.get(tid) or RawStack(
            tid, StackEnd.NO_GDB, [RawFrame(context.pc, context.sp)] if context else []
        )

    def unwind(self, tids: list[int]) -> None:
        waiting = [tid for tid in tids if tid not in self._stacks and tid in self._target.stop.contexts]
        asked: set[int] = set()
        musl_rounds = 0
        while waiting:
            spans = [part for image in self._unloaded.values() for part in image.parts] + self._unloaded_jit
            # No span is asked for twice, so the loop ends even if one could not be loaded.
            unloaded = [(start, end) for start, end in spans if not any(start <= each < end for each in asked)]
            unloaded += self._musl.untried() if self._musl and musl_rounds < _MOST_MUSL_ROUNDS else []
            answer = self.ask("unwind.stacks", tids=waiting, limit=FRAME_LIMIT, unloaded=unloaded)
            stacks = msgspec.convert(answer or [], list[RawStack])
            self._stacks |= {stack.tid: self._with_musl(stack) for stack in stacks if stack.needs is None}
            waiting = [stack.tid for stack in stacks if stack.needs is not None]
            needed = {stack.needs for stack in stacks if stack.needs is not None}
            asked |= needed
            for address in needed:
                self._load_code_at(address)
            if self._musl and (in_musl := list(filter(self._musl.holds, needed))):
                self._musl.supply(in_musl)
                musl_rounds += 1

    def _with_musl(self, stack: RawStack) -> RawStack:
        for position, frame in enumerate(stack.frames):
            if self._musl and self._musl.holds(address := stack.code_address(position)):
                symbol = self._musl.name_at(address, frame.symbol, frame.symbol_start)
                stack.frames[position] = replace(frame, symbol=symbol, is_worked_out=address in self._musl.rules)
        return stack

    def calls_at(self, return_addresses: list[int]) -> list[RawFrame]:
        """The frames that these would be in a stack, with the calls that were inlined into them."""
        for address in return_addresses:
            self._load_code_at(address - 1)
        answer = self.ask("unwind.calls_at", addresses=return_addresses)
        frames = msgspec.convert(answer, list[RawFrame]) if answer else [RawFrame(pc, 0) for pc in return_addresses]
        self._name_trimmed([RawStack(0, StackEnd.LIMIT, frames)])
        self._calls += frames
        return frames

    def source_paths(self) -> dict[tuple[int, str], str]:
        """By the pc and the file of each frame that has been unwound."""
        frames = chain(self._calls, *(stack.frames for stack in self._stacks.values()))
        return {(frame.pc, frame.file): frame.path for frame in frames if frame.file and frame.path}

    def ask(self, name: str, **arguments: object) -> object:
        """Call one of gdb_scripts. None, with `failure` set, if gdb cannot answer."""
        if isinstance(self._session, GdbError):
            return None
        try:
            if not self._is_connected:
                self._connect(self._session)
            return self._session.call(name, **arguments)
        except GdbError as error:
            debug_log.note_failure(f"gdb script {name}")
            if self._start_again(self._session):
                return self.ask(name, **arguments)
            self.failure = self.failure or error
            if not (self._is_connected and isinstance(error, CommandFailed)):
                self._session = error
            return None

    def _start_again(self, dead: "Session") -> bool:
        """gdb 13 dies on some debug info, such as that of conda's Python 3.14. The next gets those files without."""
        if not (dead.has_died and self._loaded_whole) or self._is_attached or self._musl or self._has_started_again:
            return False
        self._session = self._cleanup.enter_context(closing(dead.another()))
        self._is_connected, self._has_started_again = False, True
        for image, file in [*self._trimmed, *self._loaded_whole]:
            self.ask("libraries.load", path=trimmed_copy(file) or file.path, bias=image.bias)
        self._trimmed += self._loaded_whole
        self._target.gaps.append(Gap(what="some source lines", why="gdb died on their debug info", remedy=_OTHER_GDB))
        return True

    def name_trimmed_frames(self) -> None:
        """Call it once all the stacks are unwound: each library's table is then read only once."""
        self._name_trimmed(list(self._stacks.values()))

    def _name_trimmed(self, stacks: list[RawStack]) -> None:
        for image, file in self._trimmed:
            inside = [
                (stack.frames, position, stack.code_address(position) - image.bias)
                for stack in stacks
                for position, frame in enumerate(stack.frames)
                if image.start <= frame.pc < image.end
            ]
            names = file.function_names({address for _, _, address in inside}) if inside else {}
            for frames, position, address in inside:
                frames[position] = replace(frames[position], symbol=names[address][0] if address in names else None)

    def _load(self, image: Image) -> None:
        if self._unloaded.pop(image.start, None) and (file := self._target.libraries.file(image)):
            can_trim = not jit.may_hold_compiler(image) and is_worth_trimming(file)
            if trimmed := trimmed_copy(file) if can_trim else None:
                self._trimmed.append((image, file))
            if self.ask("libraries.load", path=trimmed or file.path, bias=image.bias) is False:
                self._load_without_debug_info(image, file)
            elif not trimmed:
                self._loaded_whole.append((image, file))

    def _load_without_debug_info(self, image: Image, file: ElfFile) -> None:
        """gdb refuses a whole file for one section that it cannot unpack."""
        trimmed = trimmed_copy(file)
        is_named = bool(trimmed and self.ask("libraries.load", path=trimmed, bias=image.bias))
        if is_named:
            self._trimmed.append((image, file))
        what = f"{'source lines' if is_named else 'names'} in {image.path}"
        self._target.gaps.append(Gap(what=what, why="gdb cannot read the file", remedy=_NEWER_GDB))

    def _connect(self, session: "Session") -> None:
        if self._is_attached:
            if self._target.cpu.is_supported:
                # An older gdb cannot tell the CPU of a library that has RELR relocations, and misreads its unwind info.
                session.console(f"set architecture {self._target.cpu.gdb_architecture}")
        else:
            for command in connect_commands(self._target.cpu.gdb_architecture, self._serve()):
                session.console(command)
        self._is_connected = True

    def _serve(self) -> str:
        try:
            return self._cleanup.enter_context(served(self._target.stop.contexts, self._target))
        except OSError as error:
            raise GdbError(f"no pty for gdb: {error.strerror}", "Check that /dev/pts is mounted.") from None

    def _load_code_at(self, address: int) -> None:
        if image := self._target.libraries.at(address):
            self._load(image)
            return
        around = [span for span in self._unloaded_jit if span[0] <= address < span[1]]
        for start, end in around:
            self._unloaded_jit.remove((start, end))
            if self._follow_trampolines(address):
                continue
            for code, addresses in list(self._jit_code.items()):
                if any(start <= each < end for each in addresses):
                    del self._jit_code[code]
                    if path := memory_file({0: code}):
                        self.ask("libraries.load", path=path, bias=0)

    def _follow_trampolines(self, address: int) -> bool:
        """Whether the code there is Python's trampolines and no compiler's, so that gdb needs nothing more."""
        target = self._target
        if not target.cpu.is_in_trampoline(target.memory, address):
            return False
        shapes = {code.hex(): popped for code, popped in target.cpu.trampolines.items()}
        registers = {"kept": target.cpu.kept_registers, "pc": target.cpu.pc_register, "sp": target.cpu.sp_register}
        self.ask("trampolines.follow", spans=self._generated, shapes=shapes, **registers)
        return not any(map(jit.may_hold_compiler, target.libraries.images))

    @cached_property
    def _jit_code(self) -> dict[bytes, list[int]]:
        likely = [image for image in self._unloaded.values() if jit.may_hold_compiler(image)]
        for image in likely or list(self._unloaded.values()):
            self._load(image)
        descriptors = msgspec.convert(self.ask("libraries.jit_descriptors") or [], list[int])
        return dict(code for each in descriptors for code in jit.registered_code(self._target.memory, each))
