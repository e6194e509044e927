"""Every use of the SDK's private parts, each with a public way to fall back on."""

from collections.abc import Iterator, Mapping
from typing import Any

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import DEFAULT_ON
from opentelemetry.trace import Span, StatusCode, Tracer, get_tracer

from otel_stall.dialects.span import RawSpan
from otel_stall.dialects.values import NO_LIMIT

LIBRARY = "otel_stall"
_ERROR = StatusCode.ERROR


def attributes_of(span: Any) -> Mapping[str, Any]:
    """A live view of an SDK span's attributes. The public one costs several times more for each look-up."""
    try:
        attributes: Mapping[str, Any] = span._attributes._dict
    except AttributeError:
        attributes = getattr(span, "attributes", None) or {}
    return attributes


def identity_of(span: Any) -> tuple[int, int | None, str, Mapping[str, Any]]:
    """A starting span's id, its parent's id, its library and its attributes. Every span pays for this."""
    try:
        parent = span._parent
        return span._context[1], parent and parent[1], span._instrumentation_scope._name, span._attributes._dict
    except (AttributeError, TypeError):
        parent, library = span.parent, span.instrumentation_scope
        return span.context.span_id, parent and parent.span_id, library.name if library else "", attributes_of(span)


class _Events:
    """A span's events, read only if a dialect asks."""

    __slots__ = ("_span",)

    def __init__(self, span: Any) -> None:
        self._span = span

    def __iter__(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        return ((event.name, event.attributes or {}) for event in self._span.events)


def view_of(span: Any, attributes: Mapping[str, Any], library: str, end_ns: int) -> RawSpan:
    """An open span for a dialect to read: like `from_sdk`, but with no ids, no resource and nothing copied."""
    status = span.status
    failed = status.status_code is _ERROR
    message = (status.description or "") if failed else ""
    limit = getattr(getattr(span, "_attributes", None), "max_value_len", None) or NO_LIMIT
    name, events = span.name, _Events(span)
    return RawSpan(0, 0, None, name, span.start_time, end_ns, attributes, events, failed, message, library, {}, limit)


def stamp(span: Span, stamps: dict[str, Any]) -> None:
    """Put attributes on a span that has not ended.

    This goes past the SDK's limits, under which a fingerprint would be cut short, and a full span would
    lose either these attributes or the application's own.
    """
    attributes = attributes_of(span)
    if isinstance(attributes, dict) and attributes:
        attributes.update(stamps)
    else:
        span.set_attributes(stamps)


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


def sampler_of(span: object) -> object:
    return getattr(span, "_sampler", None)
