"""From a tool span to the rule's call record."""

import re

from otel_stall.dialects.base import Attributes, CallContent, Dialect
from otel_stall.dialects.run_details import conversation_of
from otel_stall.dialects.span import SpanView
from otel_stall.dialects.stamps import kind_in
from otel_stall.dialects.values import text
from otel_stall.messages import NO_LIMIT, content, unwrap_result
from otel_stall.messages.values import has_redacted_part
from otel_stall.placing.spans import Mention
from otel_stall.rule import names
from otel_stall.rule.call import NO_SNAPSHOT, Call, begin_call, finish_call
from otel_stall.rule.fingerprint import UNKNOWN, hashed_name, short_hash
from otel_stall.rule.notices import refuses
from otel_stall.rule.patterns import LazyPattern
from otel_stall.rule.policy import Kind, Policy, ToolRules, for_tool

_RANDOM_ID = LazyPattern(r"(?=[a-zA-Z]{0,19}\d)[a-zA-Z\d]{8}|[a-zA-Z]{20}")
"""Unlike `call_0` or `functions.search:1`, which every conversation has."""


def use_of(span: SpanView, dialect: Dialect) -> CallContent:
    """A tool span's call, its result out of any message that it was wrapped in."""
    use = dialect.use(span)
    result = unwrap_result(whole(use.result, dialect))
    use.args, use.result = whole(use.args, dialect), result.content
    use.failed, use.call_id = use.failed or bool(result.failed), use.call_id or result.call_id
    return use


def whole(value: object, dialect: Dialect) -> object:
    """`UNKNOWN` if the instrumentation left out a part of the value, or a scrubber replaced one."""
    is_left_out = dialect.left_out and isinstance(value, str) and re.search(dialect.left_out, value)
    return UNKNOWN if is_left_out or has_redacted_part(value) else value


def call_of(
    use: CallContent,
    span: SpanView,
    policy: Policy,
    state_fp: str | None = NO_SNAPSHOT,
    wrote: bool | None = None,
    pending: bool = False,
) -> Call:
    """The call of a tool span. Fingerprints that the application set on the span come before any computed here."""
    rules, attributes = for_tool(policy, use.tool), span.attributes
    call = _begin(use, rules, span.start_ns, kind_in(attributes))
    if names.CALL_FP in attributes:
        call.call_fp = _own_fingerprint(span, names.CALL_FP)
    if explicit := names.STATE_FP in attributes:
        state_fp = _own_fingerprint(span, names.STATE_FP)
    if names.RESULT_FP in attributes:
        call.result_fp = _own_fingerprint(span, names.RESULT_FP)
    if isinstance(attributes.get(names.WROTE), bool | int):
        wrote = bool(attributes[names.WROTE])
    pending = pending or attributes.get(names.PENDING) is True
    return finish_call(
        call,
        use.args,
        use.result,
        rules,
        failed=use.failed,
        generic_error=use.generic_error,
        state_fp=state_fp,
        wrote=wrote,
        pending=pending,
        explicit=explicit,
        end_ns=span.end_ns,
    )


def call_in_message(use: CallContent, at_ns: int, policy: Policy) -> Call:
    rules = for_tool(policy, use.tool)
    call = _begin(use, rules, at_ns)
    return finish_call(call, use.args, use.result, rules, failed=use.failed, end_ns=at_ns)


def mention_of(call: Call, call_id: str | None, attributes: Attributes) -> Mention:
    """`attributes` are those of the span that shows the call."""
    hashed, link = hashed_name(call_id), None
    if call_id and _RANDOM_ID.compiled.search(call_id):
        link = hashed
    elif session := conversation_of(attributes):
        link = short_hash(f"{session}:{call_id or call.call_fp}")
    return Mention(call.tool, call.call_fp, hashed, link, is_whole(call.call_fp, call.result_fp, call.key), call)


def is_whole(call_fp: str | None, result_fp: str | None, key: int | None) -> bool:
    return key is not None or (call_fp is not None and result_fp is not None)


def _begin(use: CallContent, rules: ToolRules, start_ns: int, kind: Kind | None = None) -> Call:
    call = begin_call(use.tool, use.args, rules, kind, start_ns)
    # It never ran. The refusal would look like a new answer, and one span cannot say which answer it stands for.
    if refuses(use.result, use.tool):
        call.kind = "ignore"
    return call


def _own_fingerprint(span: SpanView, name: str) -> str | None:
    value = span.attributes.get(name)
    # A limit of exactly 64 leaves a SHA-256 whole.
    limit = NO_LIMIT if span.value_limit in (None, 64) else span.value_limit
    return text(content(str(value) if type(value) is int else value, limit))
