"""One call, or one model call, may be seen several times. This tells which mentions belong together."""

import re
from collections.abc import Iterable, Sequence

from otel_stall.placing.places import PlacedCall, Tree, Turn
from otel_stall.placing.spans import Exchange, Mention, Span

_MAX_UNPAIRED = 16


def is_under_adapter(span: Span) -> bool:
    start_ns, adapters = span.start_ns, span.tree.adapters
    return bool(adapters) and any(other.start_ns <= start_ns <= (other.end_ns or start_ns) for other in adapters)


def is_copy(span: Span, call: Mention, holder: Span) -> bool:
    """Whether another span shows this tool span's call: one around it, a guard's, or a second library's."""
    if holder is not span and holder.role == "tool":
        outer = holder.tool_name()
        # An MCP client may put its server's name before the tool's.
        is_renamed = (holder.library != span.library or not call.is_whole) and _is_named_in(call.tool, outer)
        if outer == call.tool or is_renamed:
            return True
    for other in reversed(span.tree.tools or ()):
        if (other.end_ns or 0) < span.start_ns:
            break
        if other.call is None or other.call.tool != call.tool or not other.overlaps(span):
            continue
        if other.first_hand:
            return True
        if other.library != span.library:
            has_ids = call.call_id is not None and other.call.call_id is not None
            if call.call_id == other.call.call_id if has_ids else _has_same_call_fp(call, other.call):
                return True
    return False


def duplicate_of(span: Span, exchange: Exchange) -> Span | None:
    """An earlier span of the same model call, which is not around this one."""
    tree = span.tree
    for other in reversed(tree.models or ()):
        seen, turn = other.exchange, other.turn
        if seen is None or turn is None or turn is span.turn:
            continue
        if exchange.response_id is not None and seen.response_id == exchange.response_id and not tree.repeats_ids:
            # A cache or a test double gives one id again and again. But then the conversation has moved on.
            has_moved_on = turn.running or any(call.span or call.result for call in turn.calls)
            is_other_input = seen.input and exchange.input and _told(seen.results) != _told(exchange.results)
            if not (is_other_input or (has_moved_on and not other.overlaps(span))):
                return other
            tree.repeats_ids = True
        if (
            other.library != span.library
            and other.overlaps(span)
            and not (_is_in_another(span, other) or _is_in_another(other, span))
            and _may_be_one(seen, exchange, other.branch is span.branch)
        ):
            return other
    return None


def repeats_usage(tree: Tree, output_tokens: int | None, first_hand: bool) -> bool:
    """Whether `run.record_usage` and an instrumentor have now both shown a model call. The later one is the copy."""
    if not tree.is_guarded or output_tokens is None:
        return False
    unpaired = list(tree.unpaired_usage)
    if is_paired := (not first_hand, output_tokens) in unpaired:
        unpaired.remove((not first_hand, output_tokens))
    else:
        unpaired.append((first_hand, output_tokens))
    tree.unpaired_usage = tuple(unpaired[-_MAX_UNPAIRED:])
    return is_paired


def keep_one(first: Turn, second: Turn) -> None:
    """Of two branches' turns for one response, only one takes calls from the messages: an agent's, else the second."""
    for call in (second if first.branch.has_agent and not second.branch.has_agent else first).calls:
        call.is_counted = call.is_counted or call.span is None


def _told(results: list[Mention]) -> list[object]:
    return [result.call_id or result.call_fp for result in results]


def _is_in_another(span: Span, other: Span) -> bool:
    """Whether `other`'s library has put a different span around this one, whose call it then is."""
    outer = span.outer_model
    return (
        outer is not None and outer is not other and outer is not other.outer_model and outer.library == other.library
    )


def _may_be_one(one: Exchange, other: Exchange, in_one_branch: bool) -> bool:
    if one.requests and other.requests:
        return one.requests[0].call_id == other.requests[0].call_id and _has_same_call_fp(
            one.requests[0], other.requests[0], unknown=True
        )
    if one.response_id != other.response_id and None not in (one.response_id, other.response_id):
        return False
    if one.tokens and other.tokens:
        return one.tokens == other.tokens or (in_one_branch and None in (one.output, other.output))
    return in_one_branch


def same_call(mention: Mention, calls: Sequence[PlacedCall]) -> PlacedCall | None:
    """The first of these calls with the mention's id, else with its fingerprint, else with its tool's name."""
    known = [(call, seen) for call in calls if (seen := call.request or (call.span and call.span.call))]
    if mention.call_id is not None:
        with_id = [pair for pair in known if pair[1].call_id == mention.call_id]
        # Some models give one id to every call, and some frameworks make up ids of their own.
        known = with_id or known
        if len(with_id) == 1:
            return with_id[0][0]
    for call, seen in known:
        if _has_same_call_fp(mention, seen):
            return call
    for call, seen in known:
        if seen.tool == mention.tool:
            return call
    return next((call for call, seen in known if has_same_tool(seen, mention)), None)


def has_same_tool(one: Mention, other: Mention) -> bool:
    """A span may be named `search.__call__` or `Shop-search` where the model asked for `search`."""
    return one.tool == other.tool or _is_named_in(one.tool, other.tool) or _is_named_in(other.tool, one.tool)


def ids_of(mentions: Iterable[Mention | None]) -> set[int]:
    return {seen.call_id for seen in mentions if seen and seen.call_id is not None}


def _has_same_call_fp(one: Mention, other: Mention, unknown: bool = False) -> bool:
    return unknown if one.call_fp is None or other.call_fp is None else one.call_fp == other.call_fp


def _is_named_in(name: str, longer: str) -> bool:
    pattern = rf"(?:^|[^a-zA-Z0-9]){re.escape(name)}(?:$|[^\w])"
    return bool(name) and name in longer and re.search(pattern, longer) is not None
