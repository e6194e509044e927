import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_stall.live.health import process


def _role(attributes):
    return attributes.get("stall.role", "tool" if "stall.call_fp" in attributes else None)


class Recorded:
    """A provider of the test's own, with no instrumentor and no processor, and what the guard wrote to it."""

    def __init__(self):
        self.provider, self._exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    def spans(self, role):
        spans = sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)
        return [span.attributes for span in spans if _role(span.attributes) == role]

    def calls(self, *names):
        return [tuple(call.get(f"stall.{name}") for name in names) for call in self.spans("tool")]

    @property
    def endings(self):
        return [(agent.get("stall.agent"), agent["stall.reason"]) for agent in self.spans("agent")]

    @property
    def runs(self):
        return len({agent["stall.run"] for agent in self.spans("agent")})

    @property
    def failures(self):
        return sum(bool(call.get("stall.failed")) for call in self.spans("tool"))


@pytest.fixture
def recorded(monkeypatch):
    monkeypatch.setattr(process, "raise_faults", True)
    return Recorded()
