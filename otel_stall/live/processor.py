"""The span processor: finds stalls in the spans that an application already emits."""

import time
import weakref
from collections.abc import Callable
from functools import partial

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import Span, SpanProcessor

from otel_stall.config import load_policy
from otel_stall.dialects.base import Dialect
from otel_stall.dialects.genai import OPERATION
from otel_stall.dialects.registry import dialect_of_library, is_unmarked
from otel_stall.dialects.shortcuts import is_unstamped, usual_role
from otel_stall.live import health, metrics
from otel_stall.live.monitor import Monitor, model_began, tool_began
from otel_stall.live.probes import refuse_async
from otel_stall.live.report import Report
from otel_stall.live.sampler import warn_if_dropping
from otel_stall.live.scope import Scope
from otel_stall.live.spans import end_of, hook_serves, id_of, identity_of, processors_of, sampler_of, tracer_beside
from otel_stall.live.tree import Lane, Leaf, Node
from otel_stall.rule.policy import Policy

_MAX_LIBRARIES = 512
_NOT_MET = object()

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
        self._nodes, self._max_open_spans = self._monitor.nodes, max_open_spans
        # What holds for a provider's tuple of processors, or for a library, is worked out once and not for each span.
        self._hooked_among: object = _NOT_MET
        self._wrapped_among: object = _NOT_MET
        self._plain_libraries: set[str] = set()
        self._library_dialects: dict[str, Dialect] = {}
        metrics.publish(meter_provider)
        warn_if_dropping(getattr(trace.get_tracer_provider(), "sampler", None))

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        # Every span of the application comes this way, so the usual ones take a shortcut past `_start`.
        try:
            span_id, parent_id, library, attributes, processors = identity_of(span)
            wrapped = processors is not self._hooked_among
            if wrapped and processors is not self._wrapped_among:
                self._meet(span, processors)
            nodes = self._nodes
            parent = nodes.get(parent_id)
            if type(parent) is Leaf:
                parent = parent.as_node()
            if parent is None or span_id in nodes or len(nodes) >= self._max_open_spans:
                return self._start(span_id, Node(span, attributes, parent, library, wrapped))
            if library not in self._plain_libraries:
                return self._start_in_dialect(span_id, Node(span, attributes, parent, library, wrapped), parent)
            if OPERATION in attributes:
                lane = parent.agent_lane
                if lane is None or (role := usual_role(attributes)) is None:
                    return self._start(span_id, Node(span, attributes, parent, library, wrapped))
                if role == "tool":
                    return self._start_tool(span_id, Node(span, attributes, parent, library, wrapped), lane)
            elif is_unmarked(attributes):
                lane = None
            else:
                return self._start(span_id, Node(span, attributes, parent, library, wrapped))

            leaf = Leaf()
            leaf.span = span
            leaf.attributes = attributes
            leaf.parent = parent
            leaf.library = library
            leaf.wrapped = wrapped
            leaf.lane = lane
            leaf.node = None
            nodes[span_id] = leaf
            if wrapped:
                self._wrap_end(span_id, leaf)
            if lane is not None:
                model_began(lane)
        except Exception as error:
            health.bug("processor", error)

    def _on_ending(self, span: Span) -> None:
        """The SDK calls this from 1.40 on, which is cheaper than a wrapped `end`."""
        try:
            span_id = id_of(span)
            found = self._nodes.pop(span_id, None)  # gone, if `end` was wrapped
            if found is None:
                return
            if found.span is not span:  # a later span has the same id
                self._nodes[span_id] = found
            elif (node := found.ending()) is not None:
                self._monitor.ending(node, end_of(span))
        except Exception as error:
            health.bug("processor", error)

    def _meet(self, span: Span, processors: object) -> None:
        scopes = self._monitor.scopes
        if scopes.tracer is None:
            scopes.tracer = tracer_beside(span)
            warn_if_dropping(sampler_of(span))
        if processors is not None and hook_serves(span, self):
            self._hooked_among = processors
        else:
            self._wrapped_among = processors

    def _start_in_dialect(self, span_id: int, node: Node, parent: Node) -> None:
        dialect, lane, attributes = self._library_dialects.get(node.library), parent.agent_lane, node.attributes
        if (
            dialect
            and lane
            and attributes
            and is_unstamped(attributes)
            and dialect.role(node.span.name, attributes) == "tool"
        ):
            node.library_dialect = dialect
            self._start_tool(span_id, node, lane)
        else:
            self._start(span_id, node)

    def _start_tool(self, span_id: int, node: Node, lane: Lane) -> None:
        self._nodes[span_id] = node
        node.is_usual = True
        if node.wrapped:
            self._wrap_end(span_id, node)
        tool_began(node, lane)

    def _start(self, span_id: int, node: Node) -> None:
        if node.wrapped:
            self._wrap_end(span_id, node)
        nodes = self._nodes
        # The hook cannot find a span that has lost its place in `nodes`, but its end still counts.
        if (namesake := nodes.get(span_id)) is not None:
            self._unhook(namesake.as_node())
            self._unhook(node)
        nodes[span_id] = node
        while len(nodes) > self._max_open_spans:
            self._unhook(self._monitor.evict())

        if node.library not in self._plain_libraries:
            node.library_dialect = self._library_dialects.get(node.library) or self._meet_library(node.library)
        if node.library_dialect is not None or OPERATION in node.attributes or not is_unmarked(node.attributes):
            self._monitor.started(node)
        # In the hook a span is closed to `set_attribute`, which `on_stall` may call as the span's scope ends,
        # and which `stamp` needs for a span with no attributes.
        role = node.started_as
        if role == "agent" or (role != "model" and node.parent is None) or not node.attributes:
            self._unhook(node)

    def _meet_library(self, library: str) -> Dialect | None:
        dialect = dialect_of_library(library)
        if len(self._plain_libraries) + len(self._library_dialects) < _MAX_LIBRARIES:
            if dialect is None:
                self._plain_libraries.add(library)
            elif not dialect.outermost_is_agent and not dialect.hints_scopes:  # those need the long way
                self._library_dialects[library] = dialect
        return dialect

    def _unhook(self, node: Node) -> None:
        """Learn of a span's end by wrapping `end` after all."""
        if not node.wrapped and node.span.is_recording():
            node.wrapped = True
            self._wrap_end(id_of(node.span), node)

    def _wrap_end(self, span_id: int, node: Node | Leaf) -> None:
        # No hook of the SDK can write to an ending span in every version, but this can.
        node.span.end = partial(self._end, span_id, node, node.span.end)

    def _end(
        self, span_id: int, node: Node | Leaf, end: Callable[[int | None], None], end_time: int | None = None
    ) -> None:
        try:
            span = node.span
            span.end = _ended  # else span and wrapper would keep each other alive
            found = self._nodes.pop(span_id, None)
            if found is not node and found is not None:
                self._unhook(found.as_node())
            if (found is not None or span.is_recording()) and (matters := node.ending()) is not None:
                end_time = time.time_ns() if end_time is None else end_time
                self._monitor.ending(matters, end_time)
        except Exception as error:
            health.bug("processor", error)
        finally:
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
