"""A thread's data stack, from 3.11: heap memory that holds its frames end to end, except generators'."""

from contextlib import suppress

from segdbg.capture.cpython.objects import DAMAGE, Corrupt, Objects
from segdbg.capture.cpython.stack.links import MAX_CHAIN, UNTAGGED, Links
from segdbg.native.memory import WORD


def stacked_frames(links: Links, thread: int) -> list[int]:
    """The address of each frame, outermost first, as far as the data stack is intact."""
    objects = links.objects
    frames: list[int] = []
    with suppress(*DAMAGE):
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
