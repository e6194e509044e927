"""The real SDK with the processor on it, and the way from its spans to SQL."""

import contextlib

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_stall import ParquetSpanExporter, StallSpanProcessor, watch
from otel_stall.analysis.engine import open_engine
from otel_stall.store.folder import Store


class Rig:
    def __init__(self, policy=None, processor=True, provider=None, **options):
        self.provider = provider or TracerProvider(shutdown_on_exit=False)
        self.stalls = []
        self._exporter = InMemorySpanExporter()
        # The exporter comes first: the stamps must be on the span whatever the order.
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        if processor:
            self.provider.add_span_processor(StallSpanProcessor(policy, **{"on_stall": self.stalls.append, **options}))
        self.tracer = self.provider.get_tracer("app")

    @property
    def spans(self):
        return list(self._exporter.get_finished_spans())

    def named(self, prefix):
        return [span for span in self.spans if span.name.startswith(prefix)]

    def counts(self):
        return [span.attributes.get("stall.count") for span in self.named("execute_tool")]

    def watch(self, agent="triage", **options):
        return watch(agent, tracer_provider=self.provider, **options)

    def agent(self, name="triage", **options):
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return self.tracer.start_as_current_span(f"invoke_agent {name}", attributes=attributes, **options)

    def chat(self, **attributes):
        self.tracer.start_span("chat scripted", attributes={"gen_ai.operation.name": "chat", **attributes}).end()

    @contextlib.contextmanager
    def in_tool(self, name="look", args="{}", result="same", start_ns=None, end_ns=None, **attributes):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **attributes}
        span = self.tracer.start_span(f"execute_tool {name}", attributes=attributes, start_time=start_ns)
        with trace.use_span(span):
            yield span
        for key, value in (("arguments", args), ("result", result)):
            if value is not None:
                span.set_attribute(f"gen_ai.tool.call.{key}", value)
        span.end(end_ns)

    def tool(self, *args, **options):
        with self.in_tool(*args, **options):
            pass

    def sql(self, folder, query):
        ParquetSpanExporter(folder).export(self.spans)
        return sql(folder, query)


def sql(folder, query):
    with open_engine(Store(folder)) as engine:
        return [tuple(row.values()) for row in engine.query(query).to_pylist()]
