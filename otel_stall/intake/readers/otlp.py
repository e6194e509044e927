"""OTLP JSON, from the Collector's file exporter, a request's body, or the APIs of Tempo and Jaeger."""

from collections.abc import Iterator
from typing import Any

from otel_stall.dialects.span import RawSpan
from otel_stall.errors import InputError
from otel_stall.intake import otlp_json
from otel_stall.intake.reading import Reading, Record

_OTHER_SIGNALS = ("resourceMetrics", "resource_metrics", "resourceLogs", "resource_logs", "resourceProfiles")


def _request(value: Any) -> Any:
    if isinstance(value, dict):
        for envelope in ("trace", "result"):
            if isinstance(inner := value.get(envelope), dict) and any(key in inner for key in otlp_json.SPAN_KEYS):
                return inner
        if any(key in value for key in otlp_json.SCOPE_KEYS):
            return {"resourceSpans": [value]}
    return value


def recognises(value: object) -> bool:
    request = _request(value)
    return isinstance(request, dict) and any(key in request for key in otlp_json.SPAN_KEYS + _OTHER_SIGNALS)


def read(record: Record, reading: Reading) -> Iterator[RawSpan]:
    request = _request(record.value)
    if request != {} and not recognises(request):
        raise InputError('not OTLP JSON, which has "resourceSpans"')
    if any(key in request for key in _OTHER_SIGNALS):
        reading.skipped["batch of metrics or logs"] += 1
    return otlp_json.spans_of(request, lambda cause: reading.bad(record.place, cause, "bad span"))
