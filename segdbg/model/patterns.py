"""Regular expressions that are compiled at their first use, so that a healthy run does not even import `re`."""

from segdbg.model.light_typing import TYPE_CHECKING

if TYPE_CHECKING:
    from re import compile as lazy_pattern
else:

    class lazy_pattern:
        """It has the methods of an `re.Pattern`. Flags go in the pattern."""

        def __init__(self, pattern):
            self._pattern = pattern

        def __getattr__(self, name):
            import re

            setattr(self, name, found := getattr(re.compile(self._pattern), name))
            return found


__all__ = ["lazy_pattern"]
