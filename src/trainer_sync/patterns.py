"""Regular expressions that are compiled at their first use.

A push needs few of the patterns in the modules that it imports, and compiling all would slow a small one.
"""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        method = getattr(re.compile(*self._arguments), name)
        setattr(self, name, method)
        return method


def lazy_pattern(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Like `re.compile`. Call the result's methods: the functions of `re` do not take it."""
    return cast(re.Pattern[AnyStr], _LazyPattern(pattern, flags))
