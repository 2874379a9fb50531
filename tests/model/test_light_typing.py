"""The stand-ins for `typing` and `re` behave as the real ones do."""

import inspect
import pickle
import re
import typing

from hypothesis import given
from hypothesis import strategies as st

from segdbg.model import light_typing
from segdbg.model.patterns import lazy_pattern
from segdbg.model.printable import printable
from segdbg.model.stop import Context


def test_a_named_tuple_has_its_fields_defaults_and_members():
    def described(base):
        class Span(base):
            """Text."""

            start: int
            end: int = 9

            @property
            def size(self):
                return self.end - self.start

        moved = Span(1)._replace(start=2)
        return moved, repr(moved), moved.size, Span.__doc__, Span._field_defaults, [*inspect.get_annotations(Span)]

    assert described(light_typing.NamedTuple) == described(typing.NamedTuple)
    assert pickle.loads(pickle.dumps(Context(1, 2, {}))).position == (2, 1)


def test_a_lazy_pattern_is_compiled_only_when_it_is_used():
    lazy_pattern("(")
    assert lazy_pattern(rb"(?s)a(.)").fullmatch(b"a\n")[1] == b"\n"


@given(
    st.text(
        st.characters(max_codepoint=0x100)
        | st.characters(min_codepoint=0x2020, max_codepoint=0x2070)
        | st.just("\udc80")
    )
)
def test_printable_spells_out_just_the_characters_that_steer_a_terminal(text):
    steering = r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    assert printable(text) == re.sub(steering, lambda found: found[0].encode("unicode_escape").decode(), text)
