"""Stop AI agents that repeat tool calls without progress, and tune the threshold from their own history."""

import importlib
from typing import TYPE_CHECKING

from otel_stall.config import load_policy
from otel_stall.live.health import stats
from otel_stall.live.processor import StallSpanProcessor
from otel_stall.live.report import AgentStalled, Report, RunLimitReached, StepTrace
from otel_stall.live.sampler import RecordingSampler
from otel_stall.rule.policy import Policy
from otel_stall.rule.reasons import Reason

if TYPE_CHECKING:
    from otel_stall.live.guard import Run, ToolCall, check, tool, watch
    from otel_stall.store.exporter import ParquetSpanExporter

__all__ = [
    "AgentStalled",
    "ParquetSpanExporter",
    "Policy",
    "Reason",
    "RecordingSampler",
    "Report",
    "Run",
    "RunLimitReached",
    "StallSpanProcessor",
    "StepTrace",
    "ToolCall",
    "check",
    "load_policy",
    "stats",
    "tool",
    "watch",
]

if not TYPE_CHECKING:
    # Arrow takes longer to import than all the rest, and an agent that exports OTLP never needs it.
    # Nor does one that only adds the processor need the guard.
    _LATER = dict.fromkeys(["Run", "ToolCall", "check", "tool", "watch"], "otel_stall.live.guard")
    _LATER["ParquetSpanExporter"] = "otel_stall.store.exporter"

    def __getattr__(name: str) -> object:
        if name not in _LATER:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_LATER[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATER})
