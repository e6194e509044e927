"""Every use of the SDK's private parts outside the processor's hooks, each with a public way to fall back on."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

from opentelemetry.sdk.trace import SpanProcessor, SynchronousMultiSpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import DEFAULT_ON
from opentelemetry.trace import Span, StatusCode, Tracer, get_tracer

from otel_stall.dialects.values import NO_LIMIT

LIBRARY = "otel_stall"
_ERROR = StatusCode.ERROR


def identity_of(span: Any) -> tuple[int, int | None, str, Mapping[str, Any]]:
    """A span's id, its parent's id, its library and a live view of its attributes, for an SDK that has moved them."""
    parent, library = span.parent, span.instrumentation_scope
    try:
        attributes = span._attributes._dict
    except AttributeError:
        attributes = getattr(span, "attributes", None) or {}
    return span.context.span_id, parent and parent.span_id, library.name if library else "", attributes


def start_of(span: Any) -> int:
    """The public property costs more than this call."""
    try:
        return span._start_time  # type: ignore[no-any-return]
    except AttributeError:
        return span.start_time  # type: ignore[no-any-return]


def has_failed(span: Any) -> bool:
    try:
        return span._status._status_code is _ERROR
    except AttributeError:
        return span.status.status_code is _ERROR


class OpenSpan:
    """A span that has started. Once it has been `read` and given an `end_ns`, it is a `SpanView` for dialects."""

    __slots__ = ("attributes", "end_ns", "failed", "library", "name", "span", "stamps", "start_ns", "value_limit")

    span: Any
    attributes: Mapping[str, Any]
    library: str
    end_ns: int

    def read(self) -> Self:
        """Take in what may have changed since the span started."""
        span = self.span
        try:
            self.name: str = span._name
            self.start_ns: int = span._start_time
            self.failed: bool = span._status._status_code is _ERROR
            self.value_limit: int | None = span._attributes.max_value_len or NO_LIMIT
            self.stamps: dict[str, Any] | None = span._attributes._dict
            """As `open_to_stamps` gives it, for a span that has attributes."""
        except AttributeError:
            self.stamps = None
            self.name, self.start_ns, self.failed = span.name, span.start_time, span.status.status_code is _ERROR
            self.value_limit = getattr(getattr(span, "_attributes", None), "max_value_len", None) or NO_LIMIT
        return self

    @property
    def events(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        return ((event.name, event.attributes or {}) for event in self.span.events)

    @property
    def status_message(self) -> str:
        return (self.span.status.description or "") if self.failed else ""


def open_to_stamps(span: Any) -> dict[str, Any] | None:
    """The dict that holds a span's attributes by now: older SDKs replace it when it overflows.

    Writing to it goes past the SDK's limits, under which a fingerprint would be cut short, and a full span would
    lose either the stamps or the application's own attributes.
    """
    try:
        attributes = span._attributes._dict
    except AttributeError:
        return None
    # An empty one is left to the SDK, unless the span is in the SDK's hook, and so closed to `set_attributes`.
    return attributes if isinstance(attributes, dict) and (attributes or not span.is_recording()) else None


def stamp(span: Span, stamps: dict[str, Any]) -> None:
    """Put attributes on a span that has not been exported."""
    attributes = open_to_stamps(span)
    if attributes is None:
        span.set_attributes(stamps)
    else:
        attributes.update(stamps)


def tracer_beside(span: Any) -> Tracer:
    """A tracer whose spans go where this span goes. A processor is never told which provider it serves."""
    processors = getattr(span, "_span_processor", None)
    if processors is None:
        return get_tracer(LIBRARY)
    provider = TracerProvider(DEFAULT_ON, span.resource, shutdown_on_exit=False, active_span_processor=processors)
    return provider.get_tracer(LIBRARY)


def processors_of(provider: object) -> tuple[object, ...] | None:
    """A provider's span processors, or `None` if it is not the SDK's."""
    processors = getattr(getattr(provider, "_active_span_processor", None), "_span_processors", None)
    return None if processors is None else tuple(processors)


def hook_serves(span: Any, ours: SpanProcessor) -> bool:
    """Whether the SDK's `_on_ending` hook will show our processor this span just as the application left it.

    A processor that wraps ours may not pass the hook on, and one that comes before ours may change the span there.
    Of two like ours the later must count, and the hook goes to the earlier first.
    """
    processors = getattr(span, "_span_processor", None)
    if not hasattr(SpanProcessor, "_on_ending") or type(processors) is not SynchronousMultiSpanProcessor:
        return False
    others = [one for one in getattr(processors, "_span_processors", ()) if not _only_exports(one)]
    return bool(others) and others[0] is ours and not any(isinstance(one, type(ours)) for one in others[1:])


def hand_on(span: Any) -> None:
    """Export a span whose `_on_ending` hook is about to raise, after which the SDK would drop it."""
    if span.end_time is not None:
        with contextlib.suppress(Exception):
            span._span_processor.on_end(span._readable_span())


def _only_exports(processor: object) -> bool:
    return type(processor).__module__.startswith("opentelemetry.sdk.trace.export")


def sampler_of(span: object) -> object:
    return getattr(span, "_sampler", None)
