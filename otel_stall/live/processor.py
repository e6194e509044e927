"""The span processor: finds stalls in the spans that an application already emits."""

import os
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import SpanProcessor

from otel_stall.config import load_policy
from otel_stall.live import deferred, health, metrics
from otel_stall.live.health import came_from_signal_handler
from otel_stall.live.monitor import Monitor
from otel_stall.live.nodes import Node
from otel_stall.live.probes import refuse_async
from otel_stall.live.report import Report
from otel_stall.live.sampler import warn_if_dropping
from otel_stall.live.scope import LiveScope
from otel_stall.live.spans import LIBRARY, OpenSpan, hooks_run_in_caller, processors_of, sampler_of, tracer_beside
from otel_stall.rule.policy import Policy

_GUARDS_SPANS = ("invoke_agent", "execute_tool")
"""Those of our own spans that the placer needs. They are known by name, since a sampler may drop their attributes."""
_monitors: weakref.WeakValueDictionary[int, Monitor] = weakref.WeakValueDictionary()


def _forget_inherited_spans() -> None:
    for monitor in list(_monitors.values()):
        monitor.forget_inherited()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_inherited_spans)


class StallSpanProcessor(SpanProcessor):
    """Fingerprints each tool span, counts no-progress turns, and stamps the span before it is exported.

    It cannot stop a run by itself: `watch`, an adapter or `check` does that.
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
        self._waiting: list[deferred.Action] = []
        metrics.publish(meter_provider)
        warn_if_dropping(getattr(trace.get_tracer_provider(), "sampler", None))

    def on_start(self, span: Any, parent_context: Context | None = None) -> None:
        try:
            counting = self._monitor.counting
            if counting.tracer is None:
                counting.tracer = tracer_beside(span)
                warn_if_dropping(sampler_of(span))
            view = OpenSpan(span)
            if view.library == LIBRARY and not view.name.startswith(_GUARDS_SPANS):  # such as a verdict
                return
            node, actions = self._monitor.started(view)
            # `on_end` comes too late for stamps, and the SDK's `_on_ending` may run on another thread.
            span.end = partial(self._end, node, view, span.end, time.time_ns())
            # A span that is started on a thread of the SDK's pool waits for that pool, perhaps for ever.
            if actions and not hooks_run_in_caller(span):
                with health.process.lock:
                    self._waiting += actions
            else:
                for action in actions:
                    action()
        except Exception as error:
            if came_from_signal_handler(error):  # newer SDKs swallow what a hook raises
                span.end = partial(_end_and_raise, span.end, error)
            health.bug("processor", error)

    def _end(
        self, node: Node, span: OpenSpan, end: Callable[[int | None], None], began_ns: int, end_time: int | None = None
    ) -> None:
        span.sdk.end = _ended
        span.end_ns = time.time_ns() if end_time is None else end_time
        try:
            actions = self._monitor.ending(node, span)
            if self._waiting:
                with health.process.lock:
                    actions, self._waiting = [*self._waiting, *actions], []
            for action in actions:
                action()
        except Exception as error:
            health.bug("processor", error)
        finally:
            end(span.end_ns)
        # A span that began here only late in its own times was written after the fact, and not by the loop itself.
        is_live = end_time is None or began_ns - span.start_ns < end_time - began_ns
        if node.exchange and node.turn and node.outer_model is None and is_live:
            scope = node.turn.scope if node.exchange.requests or node.turn.follows_answer else None
            if scope and scope.state and scope.state.run.interrupt:
                scope.state.run.interrupt(scope.state)

    def shutdown(self) -> None:
        warn_if_dropping(getattr(trace.get_tracer_provider(), "sampler", None))
        _monitors.pop(id(self), None)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True


def _end_and_raise(end: Callable[[int | None], None], error: Exception, end_time: int | None = None) -> None:
    end(end_time)
    raise error


def _ended(end_time: int | None = None) -> None:
    """Takes a used wrapper's place, or span and wrapper would keep each other alive. A second `end` does nothing."""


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


def scope_of_current_span() -> LiveScope | None:
    span = trace.get_current_span()
    for monitor in reversed(list(_monitors.values())):
        if scope := monitor.scope_under(span):
            return scope
    return None
