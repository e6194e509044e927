"""Jaeger's JSON, from its UI's download or its query API."""

from collections.abc import Iterator
from typing import Any

from otel_stall.dialects.span import RawSpan
from otel_stall.errors import InputError
from otel_stall.intake import cells
from otel_stall.intake.readers.shapes import hex_id, mapping, objects, text
from otel_stall.intake.reading import Reading, Record


def recognises(value: object) -> bool:
    return isinstance(value, dict) and (
        ("spans" in value and ("traceID" in value or "processes" in value))
        or ("spanID" in value and "traceID" in value)
    )


def read(record: Record, reading: Reading) -> Iterator[RawSpan]:
    """One trace, or one span that carries its own process."""
    trace = mapping(record.value, "a trace")
    resources = {key: _resource(process) for key, process in mapping(trace.get("processes"), '"processes"').items()}
    for number, span in enumerate(objects(trace["spans"], '"spans"') if "spans" in trace else [trace], 1):
        try:
            found = _span(span, resources)
        except InputError as error:
            reading.bad(record.place, f"span {number}: {error}", "bad span")
        else:
            yield found


def _span(span: dict[str, Any], resources: dict[str, dict[str, Any]]) -> RawSpan:
    trace_id = hex_id(span.get("traceID"), 32, "traceID")
    tags = _tags(span.get("tags"))
    start_ns = _microseconds(span, "startTime") * 1000
    events = [_tags(log.get("fields")) for log in objects(span.get("logs"), '"logs"')]
    return RawSpan(
        trace_id=trace_id,
        span_id=hex_id(span.get("spanID"), 16, "spanID"),
        parent_id=_parent(span, trace_id),
        name=text(span.get("operationName")),
        start_ns=start_ns,
        end_ns=start_ns + _microseconds(span, "duration") * 1000,
        attributes=tags,
        events=[(text(fields.pop("event", "")), fields) for fields in events],
        failed=tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR",
        status_message=text(tags.get("otel.status_description")),
        library=text(tags.get("otel.scope.name") or tags.get("otel.library.name")),
        resource=resources.get(text(span.get("processID"))) or _resource(span.get("process")),
    )


def _parent(span: dict[str, Any], trace_id: int) -> int | None:
    # Links are references too: they come as FOLLOWS_FROM, often into another trace.
    for reference in objects(span.get("references"), '"references"'):
        if reference.get("refType") == "CHILD_OF" and hex_id(reference.get("traceID"), 32, "traceID") == trace_id:
            return hex_id(reference.get("spanID"), 16, "spanID") or None
    return hex_id(span.get("parentSpanID") or "0", 16, "parentSpanID") or None


def _microseconds(span: dict[str, Any], key: str) -> int:
    number = cells.amount(span.get(key))
    if number is None or number >= 2**62 // 1000:
        raise InputError(f"{key} must be a number of microseconds, not {span.get(key)!r:.60}")
    return int(number)


def _tags(tags: object) -> dict[str, Any]:
    return {text(tag.get("key")): tag.get("value") for tag in objects(tags, "tags")}


def _resource(value: object) -> dict[str, Any]:
    process = mapping(value, "a process")
    return {**_tags(process.get("tags")), "service.name": process.get("serviceName")}
