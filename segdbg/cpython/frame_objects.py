"""The stack of a thread on 3.8 to 3.10, where every frame is an object and has its own run of the eval loop."""

from segdbg.cpython.code import INSTRUCTION, Codes
from segdbg.cpython.layout import ABSENT
from segdbg.cpython.links import DAMAGED, MAX_CHAIN, TOO_DEEP, Activation, Call, Links
from segdbg.cpython.objects import DAMAGE, Corrupt, Objects

_UNLINKED = "the Python frames that called throw() are missing: this version of Python unlinks them meanwhile"
_EVALUATING_IN_310 = -1


class FrameObjects:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._layout = objects.layout
        self._codes = Codes(objects)
        self._links = Links(objects.memory, objects.layout)

    def activations(self, thread: int) -> list[Activation]:
        found: list[Activation] = []
        try:
            ending = self._follow(self._objects.word(thread + self._layout.thread_frame), found)
        except DAMAGE:
            ending = [DAMAGED]
        if self._layout.thread_cframe != ABSENT:
            self._anchor(found, thread, is_whole=not ending)
        if ending and not found:
            found.append(Activation(None, []))
        if ending:
            found[-1].calls += ending
        return found

    def _follow(self, address: int, found: list[Activation]) -> list[Call | str]:
        """Add each frame that is being evaluated to `found`. Returns what comes after them if the chain is cut."""
        position_size = INSTRUCTION if self._layout.minor == 10 else 1
        seen = set()
        while address:
            if address in seen:
                raise Corrupt
            if len(seen) == MAX_CHAIN:
                return [TOO_DEEP]
            seen.add(address)
            previous, code, position, state, _ = self._links.read(address)
            call = Call(address, self._codes[code], position * position_size)
            if not previous and call.code.is_resumable and not self._is_evaluating(state):
                # throw() makes a suspended generator the top of the stack while it passes the exception on.
                return [call, _UNLINKED]
            found.append(Activation(None, [call]))
            address = previous
        return []

    def _is_evaluating(self, state: int) -> bool:
        return state == _EVALUATING_IN_310 if self._layout.minor == 10 else bool(state)

    def _anchor(self, found: list[Activation], thread: int, *, is_whole: bool) -> None:
        anchors, reached_root = self._cframes(thread)
        if is_whole and reached_root:
            # The two chains can differ only at the top, where a call is being entered or left.
            pairs = zip(reversed(found), reversed(anchors), strict=False)
        else:
            pairs = zip(found, anchors, strict=False)
        for activation, anchor in pairs:
            activation.anchor = anchor

    def _cframes(self, thread: int) -> tuple[list[int], bool]:
        """The address of each eval loop's CFrame, and whether that is all of them."""
        root = thread + self._layout.thread_root_cframe
        anchors: dict[int, None] = {}
        try:
            address = self._objects.word(thread + self._layout.thread_cframe)
            while address != root and address not in anchors and len(anchors) < MAX_CHAIN:
                previous = self._objects.word(address + self._layout.cframe_previous)
                anchors[address] = None
                address = previous
        except DAMAGE:
            return list(anchors), False
        return list(anchors), address == root
