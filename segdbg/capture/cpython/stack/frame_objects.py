"""The stack of a thread on 3.8 to 3.10, where every frame is an object and has its own run of the eval loop."""

from collections.abc import Iterator
from contextlib import suppress

from segdbg.capture.cpython.builds.layout import ABSENT
from segdbg.capture.cpython.code import INSTRUCTION
from segdbg.capture.cpython.objects import DAMAGE, Corrupt
from segdbg.capture.cpython.stack.links import DAMAGED, MAX_CHAIN, TOO_DEEP, Activation, Call, Links

_UNLINKED = "the Python frames that called throw() are missing: this version of Python unlinks them meanwhile"
_EVALUATING_IN_310 = -1


class FrameObjects:
    def __init__(self, links: Links, thread: int) -> None:
        self._links, self._thread = links, thread
        self._objects, self._layout = links.objects, links.objects.layout

    def activations(self) -> list[Activation]:
        found: list[Activation] = []
        unevaluated: list[Call | str] = []
        try:
            for call, is_evaluated in self._chain(self._objects.word(self._thread + self._layout.thread_frame)):
                unevaluated.append(call)
                if is_evaluated:
                    found.append(Activation(None, unevaluated))
                    unevaluated = []
        except DAMAGE:
            unevaluated.append(DAMAGED)
        if self._layout.thread_cframe != ABSENT:
            self._anchor(found, is_whole=not unevaluated)
        if not found:
            return [Activation(None, unevaluated)] if unevaluated else []
        found[-1].calls += unevaluated
        return found

    def _chain(self, address: int) -> Iterator[tuple[Call | str, bool]]:
        """Each frame or gap, innermost first, and whether it has a run of the eval loop."""
        position_size = INSTRUCTION if self._layout.minor == 10 else 1
        seen: set[int] = set()
        may_be_throwing = True
        while address:
            if address in seen:
                raise Corrupt
            if len(seen) == MAX_CHAIN:
                yield TOO_DEEP, False
                return
            seen.add(address)
            previous, executable, position, state, _ = self._links.read(address)
            code = self._links.code_at(executable)
            # throw() links in a suspended generator while it passes the exception on to the one that it waits for.
            # A generator that has called a trace function looks suspended too, but no trace function is a generator.
            is_throwing = may_be_throwing and code.is_resumable and not self._is_evaluating(state)
            yield Call(address, code, position * position_size), not is_throwing
            if is_throwing and not previous:
                yield _UNLINKED, False
            may_be_throwing = code.is_resumable
            address = previous

    def _is_evaluating(self, state: int) -> bool:
        return state == _EVALUATING_IN_310 if self._layout.minor == 10 else bool(state)

    def _anchor(self, found: list[Activation], *, is_whole: bool) -> None:
        """Each run of the eval loop has a CFrame on the C stack."""
        layout, word = self._layout, self._objects.word
        root = self._thread + layout.thread_root_cframe
        anchors, reached_root = [], False
        with suppress(*DAMAGE):
            first = word(self._thread + layout.thread_cframe)
            anchors = self._objects.linked(first, layout.cframe_previous, MAX_CHAIN, end=root)
            reached_root = bool(anchors) and word(anchors[-1] + layout.cframe_previous) == root
        if is_whole and reached_root:
            # The two chains can differ only at the top, where a call is being entered or left.
            pairs = zip(reversed(found), reversed(anchors), strict=False)
        else:
            pairs = zip(found, anchors, strict=False)
        for activation, anchor in pairs:
            activation.anchor = anchor
