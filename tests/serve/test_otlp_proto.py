import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from otel_stall.dialects.span import RawSpan
from otel_stall.errors import InputError
from otel_stall.intake import otlp_json
from otel_stall.intake.otlp_proto import MAX_FIELDS, spans_of
from tests.serve import wire

scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.binary()
values = st.recursive(
    scalars | st.text(max_size=200),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=8,
)
GOOD = wire.span(1, 1).SerializeToString()


def test_every_field_is_read():
    span = wire.span(
        2**127 + 5,
        7,
        {"n": 0, "text": ""},
        parent_span_id=b"\xff" * 8,
        status=Status(code=Status.STATUS_CODE_ERROR, message="échec"),
        events=[Span.Event(name="exception", attributes=wire.pairs({"exception.type": "KeyError"}))],
        links=[Span.Link(trace_id=b"x" * 16)],
    )
    assert list(spans_of(wire.protobuf([span]))) == [
        RawSpan(
            trace_id=2**127 + 5,
            span_id=7,
            parent_id=2**64 - 1,
            name="work",
            start_ns=wire.START_NS + 7000,
            end_ns=wire.START_NS + 7500,
            attributes={"n": 0, "text": ""},
            events=[("exception", {"exception.type": "KeyError"})],
            failed=True,
            status_message="échec",
            library="tests",
            resource={"service.name": "shop"},
        )
    ]


@given(st.dictionaries(st.text(max_size=10), values, max_size=5))
def test_attributes_come_back_as_sent_and_as_json_gives_them(attributes):
    spans = [wire.span(1, 1, attributes), wire.span(1, 2, attributes)]
    from_json = otlp_json.spans_of(json.loads(wire.otlp_json(spans)))
    for one, other in zip(spans_of(wire.protobuf(spans)), from_json, strict=True):
        assert repr(one.attributes) == repr(other.attributes) == repr(attributes)


def test_fields_may_come_in_any_order_and_unknown_ones_are_skipped():
    unknown = b"\x78\x01" + b"\x79" + bytes(8) + b"\x7d" + bytes(4) + wire.field(14, b"later")
    resource = wire.field(1, wire.pairs({"a": 1})[0].SerializeToString())
    group = wire.field(2, GOOD + unknown) + unknown + wire.field(1, wire.field(1, b"lib"))
    (span,) = spans_of(unknown + wire.field(1, wire.field(2, group) + unknown + wire.field(1, resource)))
    assert (span.library, span.resource) == ("lib", {"a": 1})


def test_text_cut_in_mid_character_is_kept_and_stays_distinct():
    def with_text(text):
        return GOOD + wire.field(9, wire.field(1, b"k") + wire.field(2, wire.field(1, text)))

    one, other = spans_of(wire.envelope([with_text(b"caf\xc3"), with_text(b"caf\xc4")]))
    assert one.attributes["k"].startswith("caf")
    assert one.attributes != other.attributes


BAD_SPANS = {
    "must have 16, 8": wire.span(1, 1, trace_id=b"short").SerializeToString(),
    "trace_id is all zeros": wire.span(0, 1).SerializeToString(),
    "span_id is all zeros": wire.span(1, 0).SerializeToString(),
    "not a valid OTLP Span": GOOD + b"\x0a\x7f",
    "nested too deeply": GOOD + wire.nested_attribute(2000),
    "fields": GOOD + b"\x4a\x00" * (MAX_FIELDS + 1),
}


@pytest.mark.parametrize("cause", BAD_SPANS)
def test_a_bad_span_is_named_and_can_be_skipped(cause):
    data = wire.envelope([GOOD, BAD_SPANS[cause], GOOD])
    with pytest.raises(InputError, match=f"span 2: .*{cause}"):
        list(spans_of(data))
    problems = []
    assert len(list(spans_of(data, problems.append))) == 2
    assert len(problems) == 1


def test_a_request_cut_anywhere_is_refused():
    data = wire.protobuf(wire.run(1, ["a"]))
    for size in range(1, len(data)):
        with pytest.raises(InputError, match="cut short"):
            list(spans_of(data[:size], lambda problem: None))


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 255)), max_size=6))
def test_damaged_bytes_raise_nothing_but_input_errors(changes):
    data = bytearray(wire.protobuf(wire.run(1, ["a", "b"])))
    for place, byte in changes:
        data[place] = byte
    with contextlib.suppress(InputError):
        assert all(span.trace_id and span.span_id for span in spans_of(data, lambda problem: None))
