"""The OTLP specification's duties of a receiver."""

import gzip
import json
import zlib

import grpc
import pytest
from google.rpc import code_pb2
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.serve import wire
from tests.serve.process import JSON, PROTOBUF, Serve, stored
from tests.support import cli_rows

STUCK = wire.run(1, ["a", "a", "a"])
ENCODERS = {PROTOBUF: wire.protobuf, JSON: wire.otlp_json}
PACKERS = [
    ("identity", bytes),
    ("gzip", gzip.compress),
    ("GZIP", lambda data: gzip.compress(data[:50]) + gzip.compress(data[50:])),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
]


def status_of(reply):
    if reply.headers["Content-Type"] == PROTOBUF:
        return Status.FromString(reply.body)
    return Status(**json.loads(reply.body))


def test_every_encoding_gives_the_same_rows_and_repeats_count_once(serve):
    for content_type, encode in ENCODERS.items():
        for encoding, pack in PACKERS:
            reply = serve.post(pack(encode(STUCK)), content_type, encoding)
            assert (reply.status, reply.headers["Content-Type"]) == (200, content_type)
            assert reply.body == (b"{}" if content_type == JSON else b"")
    assert serve.post(b"\xef\xbb\xbf" + wire.otlp_json(STUCK), "Application/JSON; charset=utf-8").status == 200
    assert serve.post(iter([wire.protobuf(STUCK)[:9], wire.protobuf(STUCK)[9:]])).status == 200  # chunked
    for compression in grpc.Compression:
        assert not serve.call(wire.protobuf(STUCK), compression=compression).HasField("partial_success")

    rows = [repr({**row, "ingested_ns": None}) for row in stored(serve.store)]
    assert (len(rows), len(set(rows))) == (15 * 4, 4)
    assert cli_rows("sql", "SELECT agent, calls, stall_reason FROM runs", "--store", serve.store) == [
        {"agent": "finder", "calls": 3, "stall_reason": "STALL_NO_STATE_CHANGE"}
    ]
    assert serve.metric("otel_stall_spans_accepted_total") == 60
    assert serve.metric("otel_stall_requests_total", protocol="grpc", result="accepted") == 3


def test_the_sdks_exporters_are_understood(serve):
    provider = TracerProvider()
    for exporter in (
        GrpcExporter(f"127.0.0.1:{serve.grpc_port}", insecure=True),
        HttpExporter(f"{serve.url}/v1/traces"),
        HttpExporter(f"{serve.url}/v1/traces", compression=Compression.Deflate),
    ):
        provider.add_span_processor(SimpleSpanProcessor(exporter))
    # Past gRPC's default limit of 4 MiB.
    provider.get_tracer("tests").start_span("work", attributes={"page": "x" * (5 << 20)}).end()
    provider.shutdown()
    assert len(stored(serve.store)) == 3


def test_an_empty_request_succeeds_and_writes_nothing(serve):
    for body, content_type in [(b"", PROTOBUF), (b"{}", JSON), (b'{"resourceSpans":[],"later":1}', JSON)]:
        assert serve.post(body, content_type).status == 200
    assert serve.call(b"") == ExportTraceServiceResponse()
    assert stored(serve.store) == []


def test_bad_spans_are_a_partial_success(serve):
    spans = [wire.span(1, 1), wire.span(0, 2), wire.span(1, 3, start_time_unix_nano=2**64 - 1), wire.span(1, 4)]
    over_http = ExportTraceServiceResponse.FromString(serve.post(wire.protobuf(spans)).body)
    assert over_http == serve.call(wire.protobuf(spans))
    assert over_http.partial_success.rejected_spans == 2
    assert over_http.partial_success.error_message == "span 2: trace_id is all zeros"
    reply = serve.post(wire.otlp_json(spans), JSON)
    assert (reply.status, json.loads(reply.body)["partialSuccess"]["rejectedSpans"]) == (200, "2")
    assert sorted(row["span_id"] for row in stored(serve.store)) == [1, 1, 1, 4, 4, 4]
    assert serve.metric("otel_stall_spans_rejected_total") == 6


def test_a_refusal_has_its_status_and_a_body_that_says_why(serve):
    good = wire.protobuf(STUCK)
    for reply, http_status, content_type, cause in [
        (serve.post(good[:-5]), 400, PROTOBUF, "cut short"),
        (serve.post(wire.otlp_json(STUCK)), 400, PROTOBUF, "not OTLP protobuf"),
        (serve.post(good, JSON), 400, JSON, "not JSON"),
        (serve.post(b"[]", JSON), 400, JSON, "resourceSpans"),
        (serve.post(b'{"resourceSpans": 3}', JSON), 400, JSON, "must be a list"),
        (serve.post(good, encoding="gzip"), 400, PROTOBUF, "not valid gzip"),
        (serve.post(gzip.compress(good)[:-3], encoding="gzip"), 400, PROTOBUF, "cut short"),
        (serve.post(good, encoding="br"), 415, PROTOBUF, "send gzip"),
        (serve.post(good, "text/plain"), 415, JSON, "text/plain"),
        (serve.send("POST", "/v1/logs", b"", {"Content-Type": PROTOBUF}), 404, PROTOBUF, "only traces"),
        (serve.send("GET", "/v1/traces"), 405, JSON, "POST"),
    ]:
        assert (reply.status, reply.headers["Content-Type"]) == (http_status, content_type)
        assert cause in status_of(reply).message
        assert status_of(reply).code != code_pb2.OK
        assert "Retry-After" not in reply.headers
    with pytest.raises(grpc.RpcError) as raised:
        serve.call(good[:-5])
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert stored(serve.store) == []


def test_the_size_limit_is_exact_and_counts_after_decompression(store):
    def of_size(size):
        return wire.field(15, bytes(size - 4))

    fits, too_big = of_size(1 << 20), of_size((1 << 20) + 1)
    assert len(fits) == 1 << 20
    with Serve(store, "--max-body-mib", 1) as serve:
        for body, status in [(fits, 200), (too_big, 413)]:
            assert serve.post(body).status == status
            assert serve.post(iter([body])).status == status
            assert serve.post(gzip.compress(body), encoding="gzip").status == status
        for compression in grpc.Compression:
            serve.call(fits, compression=compression)
            with pytest.raises(grpc.RpcError) as raised:
                serve.call(too_big, compression=compression)
            assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_content_is_stored_only_with_previews_and_the_policy_applies(serve, tmp_path):
    spans = wire.protobuf(wire.run(1, ["secret-a", "secret-b", "secret-c"]))
    serve.post(spans)
    assert "secret" not in repr(stored(serve.store))

    (tmp_path / "policy.toml").write_text('[tools.search]\nignore_args = ["query"]\n')
    with Serve(tmp_path / "other", "--previews", "--policy", tmp_path / "policy.toml") as other:
        other.post(spans)
    assert "secret-a" in repr(stored(other.store))
    peaks = [cli_rows("sql", "SELECT peak_stalls FROM runs", "--store", each.store) for each in (serve, other)]
    assert peaks == [[{"peak_stalls": 0}], [{"peak_stalls": 2}]]
