"""OTLP requests, built with the official protobuf classes."""

import base64
import json
import time

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue, KeyValueList
from opentelemetry.proto.trace.v1.trace_pb2 import Span

START_NS = time.time_ns() // 10**9 * 10**9


def value(plain):
    if isinstance(plain, dict):
        return AnyValue(kvlist_value=KeyValueList(values=pairs(plain)))
    if isinstance(plain, list):
        return AnyValue(array_value=ArrayValue(values=[value(item) for item in plain]))
    kinds = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value", bytes: "bytes_value"}
    return AnyValue() if plain is None else AnyValue(**{kinds[type(plain)]: plain})


def pairs(attributes):
    return [KeyValue(key=key, value=value(plain)) for key, plain in attributes.items()]


def span(trace, number, attributes=None, name="work", **fields):
    start_ns = START_NS + number * 1000
    defaults = {
        "trace_id": trace.to_bytes(16),
        "span_id": number.to_bytes(8),
        "start_time_unix_nano": start_ns,
        "end_time_unix_nano": start_ns + 500,
    }
    return Span(name=name, attributes=pairs(attributes or {}), **{**defaults, **fields})


def tool_span(trace, number, query, result="nothing", **fields):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "gen_ai.tool.call.arguments": json.dumps({"query": query}),
        "gen_ai.tool.call.result": result,
    }
    return span(trace, number, attributes, "execute_tool search", **fields)


def run(trace, queries, agent="finder"):
    """An agent's span and a tool span for each query."""
    root = span(
        trace,
        1,
        {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent},
        f"invoke_agent {agent}",
        end_time_unix_nano=START_NS + 10**9,
    )
    return [*(tool_span(trace, n, query, parent_span_id=root.span_id) for n, query in enumerate(queries, 2)), root]


def request(spans):
    message = ExportTraceServiceRequest()
    batch = message.resource_spans.add()
    batch.resource.attributes.extend(pairs({"service.name": "shop"}))
    group = batch.scope_spans.add()
    group.scope.name = "tests"
    group.spans.extend(spans)
    return message


def protobuf(spans):
    return request(spans).SerializeToString()


def otlp_json(spans):
    document = MessageToDict(request(spans), use_integers_for_enums=True)
    for item in document["resourceSpans"][0]["scopeSpans"][0].get("spans", ()):
        for key in {"traceId", "spanId", "parentSpanId"} & item.keys():
            item[key] = base64.b64decode(item[key]).hex()
    return json.dumps(document).encode()


def field(number, content):
    """A length-delimited field, for the bytes that the official classes will not write."""
    length, size = bytearray(), len(content)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + content


def envelope(encoded_spans):
    return field(1, field(2, b"".join(field(2, encoded) for encoded in encoded_spans)))


def nested_attribute(depth):
    content = b""
    for _ in range(depth):
        content = field(5, field(1, content))
    return field(9, field(1, b"deep") + field(2, content))
