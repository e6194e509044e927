"""The spans of one OTLP request in protobuf (or of a `TracesData`, which is the same on the wire).

Each span is given to the protobuf library by itself. So one bad span does not cost its batch, and memory
holds one span's objects at a time, however many there are.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_stall.dialects.span import RawSpan
from otel_stall.errors import InputError
from otel_stall.intake.protobuf_wire import Splitter

MAX_FIELDS = 250_000
"""In one span, resource or scope. Two bytes on the wire can be a hundred in memory."""
OMITTED = "[omitted]"
"""Dialects read this as unknown, where a missing value can mean "no arguments"."""

_MAX_CACHED_BYTES = 160
_MAX_CACHED_ATTRIBUTES = 20_000
_ERROR = trace_pb2.Status.STATUS_CODE_ERROR


def spans_of(
    data: bytes | bytearray,
    on_bad: Callable[[str], None] | None = None,
    max_parts: int | None = None,
    max_attribute_bytes: int | None = None,
) -> Iterator[RawSpan]:
    """The spans of a request. A bad span raises `InputError`, or is reported to `on_bad` and skipped.

    A request whose outer shape is wrong always raises, as does one whose spans and the groups around
    them number over `max_parts`. An attribute over `max_attribute_bytes` is given the value `OMITTED`.
    """
    envelope = Splitter(max_parts or len(data))
    attributes = _Attributes(max_attribute_bytes or len(data))
    number = 0
    for resource_spans in envelope.split(memoryview(data)).get(1, ()):
        batch = envelope.split(resource_spans)
        resource = attributes.of(_parsed(_joined(batch.get(1, ())), Resource, _LeanResource).attributes)
        for scope_spans in batch.get(2, ()):
            group = envelope.split(scope_spans)
            library = _parsed(_joined(group.get(1, ())), InstrumentationScope, InstrumentationScope).name
            for encoded in group.get(2, ()):
                number += 1
                try:
                    span = _span(encoded, attributes, library, resource)
                except InputError as error:
                    if on_bad is None:
                        raise InputError(f"span {number}: {error}") from None
                    on_bad(f"span {number}: {error}")
                else:
                    yield span


def _span(encoded: memoryview, attributes: "_Attributes", library: str, resource: dict[str, Any]) -> RawSpan:
    span = _parsed(encoded, trace_pb2.Span, _LeanSpan)
    trace_id, span_id, parent_id = span.trace_id, span.span_id, span.parent_span_id
    if len(trace_id) != 16 or len(span_id) != 8 or len(parent_id) not in (0, 8):
        raise InputError(
            f"trace_id, span_id and parent_span_id have {len(trace_id)}, {len(span_id)} and {len(parent_id)} bytes, "
            "and must have 16, 8 and 8 or none"
        )
    found = RawSpan(
        int.from_bytes(trace_id),
        int.from_bytes(span_id),
        int.from_bytes(parent_id) or None,
        _text(span.name),
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        attributes.of(span.attributes),
        library=library,
        resource=resource,
    )
    if not found.trace_id or not found.span_id:
        raise InputError(f"{'span_id' if found.trace_id else 'trace_id'} is all zeros")
    if events := span.events:
        found.events = [(_text(event.name), attributes.of(event.attributes)) for event in events]
    if span.HasField("status"):
        status = span.status
        found.failed, found.status_message = status.code == _ERROR, _text(status.message)
    return found


def _joined(parts: Iterable[memoryview]) -> memoryview:
    """In protobuf, a message that comes in several parts is the sum of them."""
    return memoryview(b"".join(parts))


def _parsed(encoded: memoryview, shape: Any, parser: Any) -> Any:
    if len(encoded) > 2 * MAX_FIELDS:
        Splitter(MAX_FIELDS).walk(encoded, shape.DESCRIPTOR)
    try:
        return parser.FromString(encoded)
    except DecodeError:
        raise InputError(f"not a valid OTLP {shape.DESCRIPTOR.name}") from None


def _text(encoded: bytes) -> str:
    # Some SDKs cut text in mid-character. Such bytes must neither cost the span nor come to look alike.
    return encoded.decode("utf-8", "surrogateescape")


class _Attributes(dict[bytes, tuple[str, Any]]):
    """Keys and values by their encoded form. Most recur from span to span, and then cost one look-up."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes

    def of(self, encoded: Any) -> dict[str, Any]:
        # A slice copies in one call, where iterating calls the library for each item.
        return dict(map(self.__getitem__, encoded[:]))

    def __missing__(self, encoded: bytes) -> tuple[str, Any]:
        if len(encoded) > self._max_bytes:
            keys = Splitter(MAX_FIELDS).split(memoryview(encoded)).get(1)
            return _text(bytes(keys[-1][:_MAX_CACHED_BYTES])) if keys else "", OMITTED
        try:
            parsed = KeyValue.FromString(encoded)
            value = parsed.value
            pair = parsed.key, value.string_value or value.int_value or _value(value)
        except DecodeError:
            pair = _damaged_text(encoded)
        if len(encoded) <= _MAX_CACHED_BYTES and len(self) < _MAX_CACHED_ATTRIBUTES:
            self[encoded] = pair
        return pair


def _damaged_text(encoded: bytes) -> tuple[str, str]:
    try:
        parsed = _LeanKeyValue.FromString(encoded)
        if parsed.value.HasField("string_value"):
            return _text(parsed.key), _text(parsed.value.string_value)
    except DecodeError:
        pass
    raise InputError("an attribute is not valid protobuf, or is nested too deeply")


def _value(holder: AnyValue) -> Any:
    """The plain value. An empty one, or one of a kind from a later OTLP, is `None`."""
    kind = holder.WhichOneof("value")
    if kind in ("string_value", "int_value", "bool_value", "double_value", "bytes_value"):
        return getattr(holder, kind)
    if kind == "array_value":
        return [_value(item) for item in holder.array_value.values]
    if kind == "kvlist_value":
        return {pair.key: _value(pair.value) for pair in holder.kvlist_value.values}
    return None


def _lean(message: Any) -> Any:
    """A parser for an OTLP message that leaves its text, attributes and links as bytes."""
    file = descriptor_pb2.FileDescriptorProto.FromString(message.DESCRIPTOR.file.serialized_pb)
    del file.dependency[:]
    shapes = list(file.message_type)
    for shape in shapes:
        shapes += shape.nested_type
        for field in shape.field:
            is_foreign = field.type_name and not field.type_name.startswith(f".{file.package}.")
            if is_foreign or field.type == field.TYPE_STRING or field.name == "links":
                field.type = field.TYPE_BYTES
                field.ClearField("type_name")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(message.DESCRIPTOR.full_name))


_LeanSpan, _LeanResource, _LeanKeyValue = _lean(trace_pb2.Span), _lean(Resource), _lean(KeyValue)
