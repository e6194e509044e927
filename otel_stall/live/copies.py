"""One call may leave several spans. This tells the copies from the one that counts."""

import math
from typing import Any

from otel_stall.dialects.base import ToolUse
from otel_stall.dialects.span import SpanView
from otel_stall.live.health import process

_FORGOTTEN, _FORGOTTEN_WITH_TWO_LIBRARIES = slice(-4), slice(-256)
"""All but the latest calls. The spans of one call end in a row, but for those of calls that run beside it."""
_MAX_TOOLS = 1000
"""A model can invent tool names without end."""
_NO_TOOLS: frozenset[str] = frozenset()


class Copies:
    """What the spans under one root know of each other."""

    __slots__ = (
        "_adapters",
        "_library",
        "_recent",
        "_several_libraries",
        "_tools_without_ids",
        "guarded",
        "guarded_calls",
        "has_calls",
    )

    def __init__(self) -> None:
        self.has_calls = False
        self.guarded = False
        """Whether a `watch` or an adapter has been at work here."""
        self._adapters: tuple[Any, ...] = ()
        self._library: str | None = None
        self._several_libraries = False
        self._tools_without_ids = _NO_TOOLS
        self._recent: list[tuple[str, str, str, int]] = []
        self.guarded_calls: dict[str, int] = {}
        """When a guard's latest call of each tool ended."""

    def note_library(self, library: str) -> None:
        """Note an instrumentation that reports calls. Where there are two, each call may have two spans."""
        if self._library is None:
            self._library = library
        elif library != self._library:
            self._several_libraries = True

    def note_adapter(self, span: Any) -> None:
        with process.lock:
            self._adapters = (*(other for other in self._adapters if other.end_time is None), span)

    def note_guarded_call(self, tool: str, end_ns: int) -> None:
        if len(self.guarded_calls) > _MAX_TOOLS:
            self.guarded_calls.clear()
        self.guarded_calls[tool] = end_ns

    def under_adapter(self, start_ns: int) -> bool:
        """While an adapter is at work, it alone counts the calls of its trace."""
        return any(span.start_time <= start_ns <= (span.end_time or start_ns) for span in self._adapters)

    def is_copy(self, use: ToolUse, span: SpanView) -> bool:
        self.has_calls = True
        if self.guarded and (self.under_adapter(span.start_ns) or self.guarded_calls.get(use.tool, 0) > span.start_ns):
            return True
        if use.call_id is None:
            if use.tool not in self._tools_without_ids and len(self._tools_without_ids) < _MAX_TOOLS:
                self._tools_without_ids |= {use.tool}
            return False
        if span.library != self._library:
            self.note_library(span.library)
        if self._several_libraries and self._another_library_told_of(use, span.library, span.start_ns):
            return True
        self._remember((use.call_id, use.tool, span.library, span.end_ns))
        return False

    def is_recovered(self, use: ToolUse, library: str) -> bool:
        """Whether a call that was found in a model's span has, or may have, been told of by another span."""
        if use.tool in self._tools_without_ids:
            return True
        if use.call_id is None:
            return False
        known = self._another_library_told_of(use, library, -math.inf)
        if not known:
            self._remember((use.call_id, use.tool, library, 0))
        return known

    def _another_library_told_of(self, use: ToolUse, library: str, since_ns: float) -> bool:
        return any(
            call_id == use.call_id and tool == use.tool and other != library and end_ns >= since_ns
            for call_id, tool, other, end_ns in tuple(self._recent)
        )

    def _remember(self, call: tuple[str, str, str, int]) -> None:
        self._recent.append(call)
        del self._recent[_FORGOTTEN_WITH_TWO_LIBRARIES if self._several_libraries else _FORGOTTEN]
