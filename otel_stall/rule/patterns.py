"""Regular expressions for code that every call runs: they cost nothing on import, and no look-up afterwards."""

import re
from functools import cached_property
from typing import AnyStr, Generic


class LazyPattern(Generic[AnyStr]):
    """Is compiled when it is first used."""

    def __init__(self, source: AnyStr) -> None:
        self._source: AnyStr = source

    @cached_property
    def compiled(self) -> re.Pattern[AnyStr]:
        return re.compile(self._source)
