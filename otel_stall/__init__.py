"""Stop AI agents that repeat tool calls without progress, and tune the threshold from their own history."""

from typing import TYPE_CHECKING

from otel_stall.config import load_policy
from otel_stall.live.guard import Run, ToolCall, check, tool, watch
from otel_stall.live.health import stats
from otel_stall.live.processor import StallSpanProcessor
from otel_stall.live.report import AgentStalled, Report, RunLimitReached, StepTrace
from otel_stall.live.sampler import RecordingSampler
from otel_stall.rule.policy import Policy
from otel_stall.rule.reasons import Reason

if TYPE_CHECKING:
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

    def __getattr__(name: str) -> object:
        # Arrow takes longer to import than all the rest, and an agent that exports OTLP never needs it.
        if name == "ParquetSpanExporter":
            from otel_stall.store.exporter import ParquetSpanExporter

            return ParquetSpanExporter
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
