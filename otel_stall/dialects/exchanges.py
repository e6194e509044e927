"""From a model span's messages to what the placer needs of them. Only the last exchange is fingerprinted."""

from dataclasses import replace
from typing import NamedTuple

from otel_stall.dialects import any_library
from otel_stall.dialects.base import CallContent, Dialect, error_text, first_text, provider_of
from otel_stall.dialects.calls import call_in_message, mention_of, whole
from otel_stall.dialects.span import SpanView
from otel_stall.dialects.values import text
from otel_stall.messages import ModelCall, Request, Result, Tokens, looks_failed, read_model_call
from otel_stall.placing.placer import MAX_TURN_CALLS
from otel_stall.placing.shared_counts import opening_of
from otel_stall.placing.spans import Exchange, Mention
from otel_stall.rule.call import Call, reply_call
from otel_stall.rule.fingerprint import UNKNOWN, hashed_name, short_hash
from otel_stall.rule.masking import masked
from otel_stall.rule.patterns import LazyPattern
from otel_stall.rule.policy import Policy

_REQUEST = LazyPattern(
    r"""tool_calls\\?["']: ?\[\{|function_call\\?["']: ?\{|["']tool_(?:use|call)\\?["']|ToolCall\("""
)
_HISTORY = LazyPattern(r"""function_calling_history\\?["']: ?\[\{""")
_JOIN_USER_MESSAGES = ("anthropic", "aws", "bedrock")
"""Providers whose results are part of a user's message. Instrumentations may split the text beside them off."""


class ModelReading(NamedTuple):
    exchange: Exchange
    model: str | None
    tokens: Tokens
    results: list[CallContent]
    requests: list[CallContent]
    """The content of the exchange's mentions."""


def read_model(span: SpanView, dialect: Dialect, policy: Policy, signals: str) -> ModelReading:
    attributes = span.attributes
    found = read_model_call(attributes, span.events, span.value_limit)
    tokens = dialect.tokens(span)
    tokens = found.usage if tokens == Tokens() else tokens
    # A failed model call is tried again with the same input, and only an id could show that its results are the same.
    results = [use for use in _results(found, dialect) if use.call_id or not span.failed]
    # A request is finished as if it were refused. `joined` puts its real result in.
    requests = [
        CallContent(text(asked.tool) or "", whole(asked.args, dialect), "rejected", True, call_id=asked.call_id)
        for asked in found.requests[:MAX_TURN_CALLS]
        if asked.tool != dialect.answer_tool
    ]
    wants_tools = found.wants_tools and (requests or not found.requests)
    opening, message = opening_of(found, signals)
    if opening == "user" and found.results and (provider_of(attributes) or "").lower().startswith(_JOIN_USER_MESSAGES):
        opening = "other"
    exchange = Exchange(
        input=opening if found.has_input else None,
        signals=signals,
        message=hashed_name(message),
        output="tools" if wants_tools else "answer" if found.replied else None,
        response_id=hashed_name(first_text(attributes, "gen_ai.response.id") or found.response_id),
        tokens=None if tokens.input is None and tokens.output is None else (tokens.input, tokens.output),
    )
    for mentions, uses, at_ns in (
        (exchange.results, results, max(0, span.start_ns - 1)),
        (exchange.requests, requests, max(span.start_ns, span.end_ns)),
    ):
        mentions += [mention_of(call_in_message(use, at_ns, policy), use.call_id, attributes) for use in uses]
    if signals and found.reply and not span.failed:
        call = reply_call(message, found.reply, policy, max(span.start_ns, span.end_ns), bool(found.results))
        exchange.answer = Mention(call.tool, call.call_fp, None, None, True, call)
    return ModelReading(exchange, dialect.model(span) or text(found.model), tokens, results, requests)


def step_error(span: SpanView, dialect: Dialect) -> int | None:
    """A hash of the error with which a step refused its calls."""
    error = error_text(span) if span.failed and dialect.fails_steps else UNKNOWN
    return short_hash(masked(error).decode(errors="replace")) if isinstance(error, str) else None


def refusal(error: int, at_ns: int) -> Mention:
    """The result that a step's error is for each of its calls."""
    call = Call("", None, 0, 0, at_ns, result_fp=f"{error % 2**64:016x}", failed=True, end_ns=at_ns)
    return Mention("", None, None, None, False, call)


def output_has_calls(span: SpanView, role: str, is_root: bool) -> bool:
    """Whether the output of an agent, a root or a model's client is the record of a whole loop with calls in it."""
    is_model = role == "model"
    if not (is_model or role == "agent" or (is_root and role != "tool")):
        return False
    output = span.attributes.get("output.value") or (None if is_model else any_library.value(span.attributes, "output"))
    return isinstance(output, str) and (_HISTORY if is_model else _REQUEST).compiled.search(output) is not None


def _results(found: ModelCall, dialect: Dialect) -> list[CallContent]:
    """Each result with its request, where the input has that too."""
    unanswered, uses = found.answered[:MAX_TURN_CALLS], []
    results, asked_ids = found.results[:MAX_TURN_CALLS], {request.call_id for request in found.answered}
    # A call of the Responses API has two ids. Some instrumentations give its request one, and its result the other.
    if len(results) == len(unanswered) and None not in asked_ids and asked_ids.isdisjoint(r.call_id for r in results):
        results = [replace(result, call_id=None) for result in results]
    for result in results:
        asked = _request_of(result, unanswered, len(found.results) == len(found.answered))
        if asked is not None:
            unanswered.remove(asked)
        tool, args = (asked.tool, whole(asked.args, dialect)) if asked else ("", UNKNOWN)
        call_id = result.call_id or (asked.call_id if asked else None)
        if tool != dialect.answer_tool and (asked or not found.answered):
            body = whole(result.content, dialect)
            uses.append(CallContent(text(tool) or "", args, body, looks_failed(result), call_id=call_id))
    return uses


def _request_of(result: Result, requests: list[Request], may_go_by_order: bool) -> Request | None:
    for request in requests:
        if result.call_id is not None and request.call_id == result.call_id:
            return request
    for request in requests:
        if None in (result.call_id, request.call_id) and result.tool == request.tool:
            return request
    return next((one for one in requests[:1] if may_go_by_order and None in (result.call_id, one.call_id)), None)
