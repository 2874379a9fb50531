"""The stack of a thread from 3.11, where one run of the eval loop serves many frames."""

import contextlib

from segdbg.capture.cpython.builds.layout import ABSENT
from segdbg.capture.cpython.code import INSTRUCTION
from segdbg.capture.cpython.objects import DAMAGE, Corrupt, Objects
from segdbg.capture.cpython.stack.links import DAMAGED, MAX_CHAIN, TOO_DEEP, UNTAGGED, Activation, Call, Links
from segdbg.native.memory import WORD

_OWNED_BY_GENERATOR = 1
# From 3.12 the eval loop links in a frame of its own, which lives on the C stack.
_ENTRY_OWNERS = (3, 4)


class InterpreterFrames:
    def __init__(self, links: Links, thread: int) -> None:
        self._links, self._thread = links, thread
        self._objects, self._layout = links.objects, links.objects.layout
        self._seen: set[int] = set()
        self._found: list[Activation] = []
        self._calls: list[Call | str] = []
        """The frames of the activation whose end has not been reached yet."""
        self._anchor: int | None = None
        self._boundaries: dict[int, list[int]] = {}
        """For 3.11, which has no entry frames: the CFrames, by the address of their current frame."""
        self._base = 0

    def activations(self) -> list[Activation]:
        layout, word = self._layout, self._objects.word
        try:
            if layout.thread_base_frame != ABSENT:
                self._base = word(self._thread + layout.thread_base_frame)
            if layout.thread_cframe == ABSENT:
                self._follow(word(self._thread + layout.thread_frame))
            else:
                self._follow_cframe(word(self._thread + layout.thread_cframe))
        except DAMAGE:
            self._recover()
        if self._calls or self._anchor:
            self._end_activation(self._anchor)
        return self._found

    def _follow_cframe(self, cframe: int) -> None:
        layout, word = self._layout, self._objects.word
        if layout.minor == 11:
            self._note_boundaries(cframe)
        try:
            top = word(cframe + layout.cframe_frame)
            self._follow(top)
            is_stale = not top or (layout.minor == 12 and not self._found and len(self._seen) < MAX_CHAIN)
            if is_stale and cframe != self._thread + layout.thread_root_cframe:
                self._calls = []  # They lead to no entry frame, so they are left over from an earlier call.
                raise Corrupt
        except DAMAGE:
            if self._calls or any(activation.calls for activation in self._found):
                raise
            # An eval loop that is only just starting has linked in its CFrame, but not yet filled it.
            self._found, self._seen, self._anchor = [], set(), None
            self._follow(word(word(cframe + layout.cframe_previous) + layout.cframe_frame))

    def _note_boundaries(self, cframe: int) -> None:
        layout, objects = self._layout, self._objects
        root = self._thread + layout.thread_root_cframe
        with contextlib.suppress(*DAMAGE):
            for each in objects.linked(cframe, layout.cframe_previous, MAX_CHAIN, end=root):
                self._boundaries.setdefault(objects.word(each + layout.cframe_frame), []).append(each)

    def _follow(self, address: int) -> None:
        read, code_at, seen = self._links.read, self._links.code_at, self._seen
        while address and address != self._base:
            if address in seen:
                raise Corrupt
            if len(seen) == MAX_CHAIN:
                self._calls.append(TOO_DEEP)
                return
            seen.add(address)
            previous, executable, position, owner, copy = read(address)
            for cframe in self._boundaries.get(address, ()):
                if self._calls or self._anchor:
                    self._end_activation(self._anchor)
                self._anchor = cframe
            if owner in _ENTRY_OWNERS:
                self._end_activation(address)
            else:
                code = code_at(executable & UNTAGGED)
                offset = position - code.instructions(copy)
                # This also drops the stand-in for __init__ that a specialised constructor pushes from 3.13.
                if owner == _OWNED_BY_GENERATOR or not -INSTRUCTION <= offset < code.body_offset:
                    self._calls.append(Call(address, code, offset))
            address = previous

    def _end_activation(self, anchor: int | None) -> None:
        self._found.append(Activation(anchor, self._calls))
        self._calls = []
        self._anchor = None

    def _recover(self) -> None:
        """Go on after a break. A buffer overflow cuts the chain where it crosses the C stack, but spares the rest."""
        stacked = _stacked_frames(self._links, self._thread)
        unreached = next((index for index, address in enumerate(stacked) if address in self._seen), len(stacked))
        self._mark_break()
        for address in reversed(stacked[:unreached]):
            if address in self._seen or len(self._seen) == MAX_CHAIN:
                continue
            try:
                self._follow(address)
            except DAMAGE:
                if self._calls or self._found[-1].calls[-1:] != [DAMAGED]:
                    self._mark_break()

    def _mark_break(self) -> None:
        self._calls.append(DAMAGED)
        self._end_activation(self._anchor)


def _stacked_frames(links: Links, thread: int) -> list[int]:
    """The address of each frame, outermost first, as far as the data stack is intact.

    The data stack is heap memory that holds a thread's frames end to end, except generators'.
    """
    objects = links.objects
    frames: list[int] = []
    with contextlib.suppress(*DAMAGE):
        for address, end in reversed(_used_parts(objects, thread)):
            while address < end and len(frames) < MAX_CHAIN:
                size = links.code_at(objects.word(address + objects.layout.frame_code) & UNTAGGED).frame_size
                if size < objects.layout.frame_locals:
                    raise Corrupt
                frames.append(address)
                address += size
    return frames


def _used_parts(objects: Objects, thread: int) -> list[tuple[int, int]]:
    """Where the frames start and end in each chunk, newest chunk first."""
    layout = objects.layout
    parts: dict[int, tuple[int, int]] = {}
    chunk = objects.word(thread + layout.thread_chunk)
    while chunk and chunk not in parts and len(parts) < MAX_CHAIN:
        previous = objects.word(chunk + layout.chunk_previous)
        data = chunk + layout.chunk_data
        if parts:
            end = data + WORD * objects.word(chunk + layout.chunk_top)
        else:
            end = objects.word(thread + layout.thread_chunk_top)
        # The oldest chunk leaves its first slot empty, so that popping a frame never frees it.
        parts[chunk] = (data if previous else data + WORD, end)
        chunk = previous
    return list(parts.values())
