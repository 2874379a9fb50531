from hypothesis import given
from hypothesis import strategies as st

from segdbg.launch.job.tail import TAIL_BYTES, Ring, as_lines

CHUNKS = st.lists(st.tuples(st.binary(min_size=1, max_size=9), st.integers(0, 12_000)), max_size=8)


@given(CHUNKS, st.floats(0, 1))
def test_the_ring_holds_the_end_of_the_stream(chunks, share):
    ring, stream = Ring(), b""
    for pattern, times in chunks:
        ring.append(pattern * times)
        stream += pattern * times
    position = int(len(stream) * share)
    assert ring.between(position) == stream[position:][-TAIL_BYTES:]


def test_lines_are_as_a_terminal_left_them():
    assert as_lines(b"a\r\n 1%\r99%\rdone \xff\nno end") == ["a", "done �", "no end"]


def test_nothing_is_cut_inside_a_word():
    assert as_lines(b"cret " * (TAIL_BYTES // 5) + b"x\nlast\n") == ["last"]
    (long,) = as_lines(b"secret " * 1000)
    assert set(long.split()) == {"secret", "…"} and len(long) < 2100
