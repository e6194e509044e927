"""A span's rows: read back from its stamps if it was judged live, else worked out by its dialect."""

import functools
from typing import Any

from otel_stall.dialects.base import CallContent, Dialect
from otel_stall.dialects.calls import call_of, mention_of, use_of
from otel_stall.dialects.exchanges import output_has_calls, read_model, step_error
from otel_stall.dialects.registry import dialect_of
from otel_stall.dialects.run_details import Score, conversation_of, environment_of, is_evaluation, scores_of
from otel_stall.dialects.span import RawSpan
from otel_stall.dialects.stamps import ORIGINS, USUAL_WINDOW, stamped_call, stamped_previews
from otel_stall.dialects.values import integer, text
from otel_stall.errors import InputError
from otel_stall.messages import Tokens
from otel_stall.placing.doubts import ADVICE
from otel_stall.placing.spans import Mention
from otel_stall.rule import names
from otel_stall.rule.fingerprint import hashed_name, short_hash
from otel_stall.rule.policy import REPLY, Policy, for_agent
from otel_stall.rule.reasons import Reason
from otel_stall.store.columns import Row, call_columns, policy_columns, preview_columns, signed, trace_columns

_LATEST_NS = 2**63 - 1
_MAX_LABELS = 64
_REASONS = tuple(Reason)
_NO_COLUMNS: dict[str, Any] = dict.fromkeys(Row._fields)
"""Filling in a copy of this takes half the time of giving a `Row` its columns by name."""
_library_key = functools.lru_cache(maxsize=256)(short_hash)


def rows_of(span: RawSpan, policy: Policy, previews: bool = False) -> list[Row]:
    """The span's own row, then a row for each request and each new result in its messages, and for each score.

    Only `check_span` raises. Odd attributes are never an error.
    """
    check_span(span)
    rows = [] if is_evaluation(span.attributes) else _span_rows(span, policy, previews)
    if scores := scores_of(span):
        own_id = signed(span.span_id)
        # An evaluation leaves nothing but its scores, which are about its parent.
        about = signed(span.parent_id) if span.parent_id and not rows else own_id
        times = span.start_ns, max(0, span.end_ns - span.start_ns)
        rows += score_rows(Row(*trace_columns(span.trace_id), own_id, about, *times, "score"), scores)
    return rows


def check_span(span: RawSpan) -> None:
    """Raises `InputError` for a span whose ids or times no store can hold."""
    if not (0 < span.trace_id < 2**128 and 0 < span.span_id < 2**64):
        raise InputError(f"span {span.name[:80]!r} has no valid trace id and span id")
    if not (0 <= span.start_ns <= _LATEST_NS and span.end_ns <= _LATEST_NS):
        raise InputError(f"span {span.name[:80]!r} has a time outside the years 1970 to 2262")


def score_rows(given_by: Row, scores: list[Score]) -> list[Row]:
    """`given_by` has the trace, id, parent and times of the span that gave the scores."""
    return [
        given_by._replace(
            span_id=short_hash(f"{given_by.span_id}:score:{name!a}"),
            score_name=name,
            score_value=value,
            score_label=label,
        )
        for name, value, label in scores
    ]


def _span_rows(span: RawSpan, policy: Policy, previews: bool) -> list[Row]:
    attributes, columns = span.attributes, _NO_COLUMNS.copy()
    columns["trace_id"], columns["trace_key"] = trace_columns(span.trace_id)
    columns["span_id"] = signed(span.span_id)
    columns["parent_id"] = signed(span.parent_id) if span.parent_id else None
    columns["start_ns"] = span.start_ns
    columns["duration_ns"] = span.end_ns - span.start_ns if span.end_ns > span.start_ns else 0
    columns["service"] = text(span.resource.get("service.name"))
    columns["version"] = text(span.resource.get("service.version"))
    columns["environment"], columns["conversation_id"] = environment_of(span), conversation_of(attributes)
    origin, provisional = attributes.get(names.ORIGIN), attributes.get(names.PROVISIONAL)
    stamps = _stamps(span) if origin in ORIGINS and integer(attributes.get(names.RUN)) is not None else {}
    dialect = dialect_of(span.library, attributes)
    if stamps and type(provisional) is not bool:  # first-hand, so placing needs to know no more
        columns |= stamps | _stamped(span, stamps["role"], dialect, previews) | stamped_previews(attributes)
        return [Row._make(columns.values())]
    if origin in ORIGINS and type(provisional) is bool:
        columns["origin"], columns["provisional"] = origin, provisional

    role = columns["role"] = stamps["role"] if stamps else dialect.role(span.name, attributes)
    columns["output_has_calls"] = output_has_calls(span, role, span.parent_id is None) or None
    if role in ("other", "unknown"):
        if columns["output_has_calls"]:  # so that its trace is placed, even with no other span of an agent's
            columns["role"] = "unknown"
        # A trace with no agent span is a run all the same, and its root tells how that ended.
        columns |= _run_columns(span, dialect) if span.parent_id is None else {"outcome": _outcome(span)}
        if span.name == names.OUTCOME:  # given after its run had ended
            columns["run_key"], columns["scope_key"] = (
                integer(attributes.get(key)) for key in (names.RUN, names.SCOPE)
            )
        return [Row._make(columns.values())]

    hints = dialect.hints(span.name, attributes)
    policy = for_agent(policy, hints.agent)
    columns["library_key"], columns["agent"] = _library_key(span.library), hints.agent
    columns["scope_hint"], columns["turn_hint"] = hashed_name(hints.scope), hashed_name(hints.turn)
    columns |= policy_columns(policy) | ({"signals": stamps["signals"]} if stamps else {})
    in_messages: list[Row] = []
    if role == "tool":
        use = use_of(span, dialect)
        call = stamped_call(attributes) if stamps else call_of(use, span, policy)
        columns |= _mention_columns(mention_of(call, use.call_id, attributes), use, previews)
    elif role == "step":
        columns["failed"], columns["answer"] = span.failed, step_error(span, dialect)
    elif role == "model":
        in_messages = _read_model(span, dialect, policy, previews, columns)
        if span.parent_id is None:
            columns |= _run_columns(span, dialect) | {"link": columns["response_id"]}
    else:
        columns |= _stamped(span, role, dialect, previews)
    if stamps:
        columns |= stamps
        if span.name in (names.CALL_SPAN, names.SCOPE_SPAN):
            columns["recovered"] = "live"
        elif role == "agent" and dialect.role(span.name, attributes) != "agent":
            columns["recovered"] = "root"
    return [Row._make(columns.values()), *in_messages]


def message_row_id(model_id: int, source: str, place: int) -> int:
    """The `span_id` of a "request", a "reply" to one, or an "answer" in the messages of a model's span."""
    return short_hash(f"{model_id}:{source}:{place}")


def _stamps(span: RawSpan) -> dict[str, Any]:
    get = span.attributes.get
    scope, turn, seq = integer(get(names.SCOPE)), _ordinal(get(names.TURN)), _ordinal(get(names.SEQ))
    numbered = scope is not None and turn is not None and seq is not None
    role, placed_by, doubt = get(names.ROLE), get(names.PLACED_BY), text(get(names.DOUBT))
    return {
        "role": role if role in ("agent", "model", "verdict") else "tool",
        "origin": get(names.ORIGIN),
        "run_key": integer(get(names.RUN)),
        "scope_key": scope,
        "turn": turn if numbered else None,
        "seq": seq if numbered else None,
        "placed_by": placed_by if placed_by in ("conversation", "tree", "time", "copy") else None,
        "doubt": doubt if doubt in ADVICE else None,
        "agent": text(get(names.AGENT)),
        "max_stalls": _ordinal(get(names.MAX_STALLS)) or 2,
        "window_turns": _ordinal(get(names.WINDOW)) or USUAL_WINDOW,
        "nudge_at": _ordinal(get(names.NUDGE_AT)),
        "haltable": get(names.HALTABLE) is True,
        "signals": text(get(names.SIGNALS)),
        "policy_id": text(get(names.POLICY)),
    }


def _stamped(span: RawSpan, role: str, dialect: Dialect, previews: bool) -> dict[str, Any]:
    if role == "tool":
        use = use_of(span, dialect) if previews else None
        return call_columns(stamped_call(span.attributes)) | (preview_columns(use.args, use.result) if use else {})
    usage = _usage(dialect.model(span), dialect.tokens(span))
    if role == "model":
        return usage
    halted = span.attributes.get(names.HALTED) is True if names.RUN in span.attributes else None
    return usage | _run_columns(span, dialect) | {"halted": halted}


def _read_model(span: RawSpan, dialect: Dialect, policy: Policy, previews: bool, columns: dict[str, Any]) -> list[Row]:
    """Fills in the span's `columns`, and returns a row for each result and request that it shows."""
    reading, rows = read_model(span, dialect, policy, columns["signals"] or ""), []
    exchange = reading.exchange
    for source, mentions, uses in (
        ("reply", exchange.results, reading.results),
        ("request", exchange.requests, reading.requests),
        ("answer", [exchange.answer] if exchange.answer else [], [CallContent(REPLY)] if exchange.answer else []),
    ):
        for place, (mention, use) in enumerate(zip(mentions, uses, strict=True)):
            row = columns | _mention_columns(mention, use, previews)
            row["span_id"] = message_row_id(columns["span_id"], source, place)
            row["start_ns"], row["duration_ns"] = mention.source.start_ns, 0
            row["role"], row["recovered"], row["turn_hint"], row["output_has_calls"] = "tool", source, None, None
            rows.append(Row._make(row.values()))
    columns |= _usage(reading.model, reading.tokens)
    columns["failed"], columns["response_id"] = span.failed, exchange.response_id
    columns["model_input"], columns["model_output"] = exchange.input, exchange.output
    columns["message"] = exchange.message
    return rows


def _mention_columns(mention: Mention, use: CallContent, previews: bool) -> dict[str, Any]:
    columns = call_columns(mention.source)
    columns["call_id"], columns["link"] = mention.call_id, mention.link
    return columns | preview_columns(use.args, use.result) if previews else columns


def _run_columns(span: RawSpan, dialect: Dialect) -> dict[str, Any]:
    attributes = span.attributes
    labels = [
        (key.removeprefix(names.LABEL_PREFIX), text(str(value)) or "")
        for key, value in attributes.items()
        if key.startswith(names.LABEL_PREFIX)
    ]
    reason = attributes.get(names.REASON)
    return {
        "run_id": text(attributes.get(names.RUN_ID)),
        "labels": dict(labels[:_MAX_LABELS]) or None,
        "reason": str(reason if reason in _REASONS else dialect.ending(span)),
        "outcome": _outcome(span),
    }


def _outcome(span: RawSpan) -> str | None:
    outcome = span.attributes.get(names.OUTCOME)
    return outcome if outcome in ("success", "failure") else None


def _usage(model: str | None, tokens: Tokens) -> dict[str, Any]:
    return {
        "model": model,
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "cached_tokens": tokens.cached,
    }


def _ordinal(value: object) -> int | None:
    number = value if value is None or type(value) is int else integer(value)
    return number if number is not None and 0 < number < 2**31 else None
