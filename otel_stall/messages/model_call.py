"""What one model span says of the conversation: the end of its input, and its output."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from otel_stall.messages.lists import INPUT_KEYS, Message, find_items, joined, opened, own_calls_only, read_item
from otel_stall.messages.parts import Request, Result
from otel_stall.messages.sources import MessageSource, MessageSources
from otel_stall.messages.tokens import Tokens, tokens_in
from otel_stall.messages.values import Fields, content, decoded, fields, first, listed, looks_like_repr, name, word
from otel_stall.rule.fingerprint import UNKNOWN
from otel_stall.rule.patterns import LazyPattern

_ASKS_FOR_TOOLS = frozenset({"toolcalls", "toolcall", "tooluse", "functioncall", "functioncalls"})
_TEXT_KEYS = ("output", "output.value", "text", "completion", "Outputs")
_METADATA = ("responsemetadata", "meta", "llmoutput", "generationinfo")
_PRINTED_OBJECT = LazyPattern(r"(?:[a-z_]+=None ){3}")
"""What an instrumentation records for a part that it cannot read, such as a stream's empty last chunk."""


@dataclass(slots=True)
class ModelCall:
    has_input: bool = False
    """The end of the input was readable."""
    answered: list[Request] = field(default_factory=list)
    """The requests of the model's last message in the input."""
    results: list[Result] = field(default_factory=list)
    """The results after that message, or all results if the input has no such message."""
    user_spoke: bool = False
    """A user's own message follows the model's last and all results, or the conversation is fresh."""
    fresh: bool = False
    """The input has no message of the model's and no result."""
    user_messages: list[Message] = field(default_factory=list)
    """Those that `user_spoke` is about."""
    requests: list[Request] = field(default_factory=list)
    replied: bool = False
    """The output is text, and no request."""
    reply: str | None = None
    """That text, if it came as a message."""
    wants_tools: bool = False
    """The output has requests, or its finish reason says so."""
    response_id: str | None = None
    previous_response_id: str | None = None
    model: str | None = None
    usage: Tokens = field(default_factory=Tokens)


def read_model_call(
    attrs: Mapping[str, Any], events: Iterable[tuple[str, Mapping[str, Any]]] = (), limit: int | None = None
) -> ModelCall:
    """`events` are names with attributes. `limit` is the length at which values were cut, if that is known."""
    call, sources = ModelCall(), MessageSources(attrs, events, limit)
    _read_output(call, sources, limit)
    for source in sources.of("input"):
        if tail := _last_exchange(source.items):
            _read_input(call, source, tail)
            break
    return call


def read_input(messages: object) -> ModelCall:
    """The same for a list of messages that is about to be sent, or for one user's message as text."""
    call = ModelCall()
    items = (
        [{"role": "user", "content": messages}] if isinstance(messages, str) else find_items(messages, INPUT_KEYS)[0]
    )
    if tail := _last_exchange(items):
        _read_input(call, MessageSource(items), tail)
    return call


def _last_exchange(items: Sequence[Any]) -> list[Message]:
    """The model's last message and all that follows it. Nothing if a part of that is unreadable."""
    newest_first: list[Message] = []
    for item in reversed(items):
        messages = read_item(item)
        has_response = bool(newest_first) and newest_first[-1].role == "assistant"
        if messages is None:
            return joined(reversed(newest_first)) if has_response else []
        for message in reversed(list(own_calls_only(messages))):
            if newest_first and newest_first[-1].role == "assistant" and message.role != "assistant":
                return joined(reversed(newest_first))
            newest_first.append(message)
    return joined(reversed(newest_first))


def _read_input(call: ModelCall, source: MessageSource, tail: list[Message]) -> None:
    call.has_input, call.answered = True, tail[0].requests
    call.results = [result for message in tail for result in message.results]
    call.fresh = source.has_start and tail[0].role != "assistant" and not call.results
    # Where results are due, a user's message with its content hidden is most likely those results.
    are_due = bool(call.answered) and not call.results
    after = list(takewhile(lambda message: not message.results, reversed(tail)))[::-1]
    call.user_messages = [message for message in after if message.role == "user" and (message.text or not are_due)]
    call.user_spoke = call.fresh or bool(call.user_messages)
    for envelope in source.envelopes:
        call.previous_response_id = call.previous_response_id or name(envelope.get("previousresponseid"))
        call.model = call.model or name(first(envelope, "model", "modelid"))


def _read_output(call: ModelCall, sources: MessageSources, limit: int | None) -> None:
    call.wants_tools = any(_asks_for_tools(reason) for _, reason in sources.whole["finish"])
    for source in sources.of("output"):
        tail = _last_exchange(source.items)
        if not tail or tail[0].role != "assistant":
            continue
        _read_facts(call, [*source.envelopes, opened(decoded(source.items[-1]))])
        call.requests = tail[0].requests
        call.wants_tools = call.wants_tools or bool(call.requests)
        is_text = bool(tail[0].text.strip()) and not _PRINTED_OBJECT.compiled.match(tail[0].text, 0, 200)
        call.replied = is_text and not call.wants_tools
        call.reply = tail[0].text if call.replied else None
        if call.requests or call.replied:  # otherwise another source may have what this one left out
            return
    if not call.wants_tools and any(_is_reply(key, value, limit) for key, value in sources.whole["output"]):
        call.replied = True


def _is_reply(key: str, value: object, limit: int | None) -> bool:
    """Whether the output is recorded as bare text. LlamaIndex writes "assistant: " for a message without any."""
    text = decoded(value, reprs=False) if key.endswith(_TEXT_KEYS) else None
    if not isinstance(text, str) or content(text[:1000], 1001) is UNKNOWN:
        return False
    text = text.removeprefix("assistant:").strip()
    return text not in ("", "None", "null") and text[0] not in "[{<" and not looks_like_repr(text)


def _asks_for_tools(reasons: object) -> bool:
    return any(word(reason) in _ASKS_FOR_TOOLS for reason in listed(decoded(reasons)))


def _read_facts(call: ModelCall, holders: list[Fields]) -> None:
    """What a response says of itself, in its envelopes or on its message."""
    holders += [fields(holder[key]) for holder in holders for key in _METADATA if key in holder]
    for holder in holders:
        model = name(first(holder, "model", "modelname", "modelversion"))
        # Any other id is that of an item, or one that a framework made up.
        response_id = first(holder, "responseid", "providerresponseid") or (holder.get("id") if model else None)
        call.model, call.response_id = call.model or model, call.response_id or name(response_id)
        call.previous_response_id = call.previous_response_id or name(holder.get("previousresponseid"))
        call.wants_tools = call.wants_tools or _asks_for_tools(first(holder, "finishreason", "stopreason"))
    for holder in holders:
        if call.usage == Tokens() and (usage := first(holder, "usage", "usagemetadata", "tokenusage")) is not None:
            call.usage = tokens_in(usage, call.model)
