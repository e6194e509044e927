"""The span processor: finds stalls in the spans that an application already emits."""

import functools
import time
import weakref
from collections.abc import Callable

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import Span, SpanProcessor

from otel_stall.config import load_policy
from otel_stall.dialects.registry import MARKERS, dialect_of_library
from otel_stall.live import health, metrics
from otel_stall.live.monitor import Monitor
from otel_stall.live.probes import refuse_async
from otel_stall.live.report import Report
from otel_stall.live.sampler import warn_if_dropping
from otel_stall.live.scope import Scope
from otel_stall.live.spans import identity_of, processors_of, sampler_of, tracer_beside
from otel_stall.live.tree import Node
from otel_stall.rule.policy import Policy

_monitors: weakref.WeakValueDictionary[int, Monitor] = weakref.WeakValueDictionary()


class StallSpanProcessor(SpanProcessor):
    """Fingerprints each tool span, counts no-progress turns, and stamps the span before it is exported.

    It never raises, so it cannot stop a run by itself: `watch`, an adapter or `check` does that.
    `on_stall` is called with a report, once per agent invocation, when the stalled turn closes.
    With no `policy`, the one in the environment is used (see `load_policy`).
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        on_stall: Callable[[Report], object] | None = None,
        max_open_spans: int = 50_000,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        if not isinstance(policy, Policy | None):
            raise TypeError("policy must be a Policy; to read one from a file, use load_policy(path)")
        refuse_async("on_stall", on_stall)
        self._monitor = _monitors[id(self)] = Monitor(policy or load_policy(), on_stall, max_open_spans)
        metrics.publish(meter_provider)
        warn_if_dropping(getattr(trace.get_tracer_provider(), "sampler", None))

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            monitor = self._monitor
            if monitor.scopes.tracer is None:
                monitor.scopes.tracer = tracer_beside(span)
                warn_if_dropping(sampler_of(span))
            span_id, parent_id, library, attributes = identity_of(span)
            nodes, dialect = monitor.nodes, dialect_of_library(library)
            above = nodes.get(parent_id) if parent_id else None
            node = nodes[span_id] = Node(span, attributes, above, library, dialect, span.end)
            # No hook of the SDK can write to an ending span in every version, but this can.
            span.end = functools.partial(self._end, span_id, node)  # type: ignore[method-assign]
            while len(nodes) > monitor.max_open_spans:
                monitor.evict()
            if dialect is not None or not MARKERS.isdisjoint(attributes):
                monitor.started(node)
        except Exception as error:
            health.bug("processor", error)

    def _end(self, span_id: int, node: Node, end_time: int | None = None) -> None:
        monitor, end = self._monitor, node.end
        try:
            node.span.end = _ended  # else span and wrapper would keep each other alive
            is_open = monitor.nodes.pop(span_id, None) is not None or node.span.is_recording()
            if is_open and (node.lanes or node.library_dialect or not MARKERS.isdisjoint(node.attributes)):
                end_time = time.time_ns() if end_time is None else end_time
                monitor.ending(node, end_time)
        except Exception as error:
            health.bug("processor", error)
        finally:
            if end is not None:
                end(end_time)

    def shutdown(self) -> None:
        warn_if_dropping(getattr(trace.get_tracer_provider(), "sampler", None))
        _monitors.pop(id(self), None)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True


def _ended(end_time: int | None = None) -> None:
    """A second `end` does nothing."""


def monitor_of(provider: object) -> Monitor | None:
    """The monitor of the processor that was added to a provider last; with no SDK provider, of the one made last."""
    processors = processors_of(provider)
    if processors is not None:
        return next((p._monitor for p in reversed(processors) if isinstance(p, StallSpanProcessor)), None)
    monitors = list(_monitors.values())
    if monitors and isinstance(provider, trace.ProxyTracerProvider):
        health.warn_once(
            "provider",
            "the guard's spans go nowhere; call opentelemetry.trace.set_tracer_provider(provider), "
            "or pass tracer_provider=",
        )
    return monitors[-1] if monitors else None


def scope_of_current_span() -> Scope | None:
    span = trace.get_current_span()
    for monitor in reversed(list(_monitors.values())):
        if scope := monitor.scope_under(span):
            return scope
    return None
