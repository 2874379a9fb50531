"""The names of `typing` that a healthy run needs. `typing` itself, which brings `re`, is a sixth of what that run adds.

A type checker sees the real ones.
"""

from collections import namedtuple

__all__ = ["TYPE_CHECKING", "Any", "NamedTuple", "NoReturn", "Protocol", "TextIO"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NamedTuple, NoReturn, Protocol, TextIO
else:
    Any = NoReturn = Protocol = TextIO = object

    class _TupleMaker(type):
        def __new__(cls, name, _bases, body):
            fields = type(name, (), body).__annotations__  # from Python 3.14 on they are not in `body`
            defaults = [body[field] for field in fields if field in body]
            made = namedtuple(name, fields, defaults=defaults, module=body["__module__"])
            for member in body.keys() - fields.keys():
                setattr(made, member, body[member])
            return made

    NamedTuple = type.__new__(_TupleMaker, "NamedTuple", (), {})
