"""The dialect of every library that has none: the GenAI conventions, and else what the attributes' names suggest.

Tracing platforms name things alike. `langfuse.observation.type`, `langsmith.span.kind` and `mlflow.spanType` all label
a span, and `haystack.tool.name` and `ai.toolCall.name` both name a tool. No library is known here by name.
"""

import functools
import re
from typing import Literal

from otel_stall.dialects.base import Attributes, Hints, Role, by_name
from otel_stall.dialects.genai import ARGUMENTS, OPERATION, RESULT, GenAI
from otel_stall.dialects.span import SpanView
from otel_stall.dialects.values import text
from otel_stall.messages import Tokens, content, may_hold_messages, tokens_in
from otel_stall.messages.values import decoded
from otel_stall.rule.patterns import LazyPattern

Meaning = Literal[
    "label", "tool name", "call id", "tool input", "tool output", "model", "usage", "input", "output", "messages"
]

_TOOL = r"(?:^| )(?:tool|tool call|function call)"
_MEANINGS: dict[Meaning, str] = {
    "label": r"(?:span|observation|run) (?:kind|type)$",
    "tool name": _TOOL + r" name$",
    "call id": r"tool call id$",
    "tool input": _TOOL + r" (?:inputs?|args|arguments)$",
    "tool output": _TOOL + r" (?:outputs?|result|response)$",
    "model": r"(?:llm|observation) model(?: name)?$",
    "usage": r"(?:usage details|token usage|^llm \w+ usage)$",
    "input": r"(?:^|span |observation |entity |^\w+ )(?:inputs?|input value)$|^gen ai prompt$",
    "output": r"(?:^|span |observation |entity |^\w+ )(?:outputs?|output value)$|^gen ai completion$",
    "messages": r"\b(?:llm|gen ai|chat)\b.*\b(?:messages|input|output|prompt|completion|choices)\b",
}
"""Patterns for a key's words. The first that fits is its meaning."""
_WORD = LazyPattern(r"[A-Z]?[a-z]+")
_TOOL_SPAN_NAME = LazyPattern(
    r"(?i)(?:execute[_ ]?tool|call[_ ]?tool|tool(?:[_ ]?call)?)[ :./]|(?:\w+\.)?(?:execute|call|run|invoke)_?tool$"
)
"""Such as `tool.search`, or a method such as `Agent.call_tool`."""
_LABELS: dict[str, Role] = {
    "tool": "tool",
    "llm": "model",
    "generation": "model",
    "chat_model": "model",
    "agent": "agent",
}
_MAX_KEYS = 256
_NO_LABELS = ("span", "default", "internal", "client", "server")
_NO_PART_OF_A_LOOP = ("embeddings", "create_agent", "retrieval", "evaluate")


class AnyLibrary(GenAI):
    def role(self, name: str, attributes: Attributes) -> Role:
        role = super().role(name, attributes)
        is_known = role != "other" or attributes.get(OPERATION) in _NO_PART_OF_A_LOOP
        return role if is_known else _likely_role(name, attributes)

    def hints(self, name: str, attributes: Attributes) -> Hints:
        hints = super().hints(name, attributes)
        is_unnamed = hints.agent is None and OPERATION not in attributes and _labelled_role(attributes) == "agent"
        return Hints(text(name)) if is_unnamed else hints

    def tool(self, span: SpanView) -> str | None:
        return super().tool(span) or text(value(span.attributes, "tool name"))

    def payloads(self, span: SpanView) -> tuple[object, object]:
        attributes, limit = span.attributes, span.value_limit
        if ARGUMENTS in attributes or RESULT in attributes:
            return super().payloads(span)
        args, result = value(attributes, "tool input", "input"), value(attributes, "tool output", "output")
        return by_name(content(args, limit)), content(result, limit)

    def call_id(self, span: SpanView) -> str | None:
        return super().call_id(span) or text(value(span.attributes, "call id"))

    def model(self, span: SpanView) -> str | None:
        return super().model(span) or (text(value(span.attributes, "model")) or "").strip('"') or None

    def tokens(self, span: SpanView) -> Tokens:
        tokens = super().tokens(span)
        usage = value(span.attributes, "usage") if tokens == Tokens() else None
        return tokens if usage is None else tokens_in(decoded(usage), self.model(span))


@functools.lru_cache(maxsize=4096)
def _meaning(key: str) -> Meaning | None:
    words = " ".join(_WORD.compiled.findall(key[:200])).lower()
    return next((meaning for meaning, pattern in _MEANINGS.items() if re.search(pattern, words)), None)


def _keys(attributes: Attributes) -> dict[Meaning | None, str]:
    return _meanings(tuple(attributes)[:_MAX_KEYS])


@functools.lru_cache(maxsize=256)
def _meanings(keys: tuple[str, ...]) -> dict[Meaning | None, str]:
    return dict(zip(map(_meaning, keys), keys, strict=True))


def value(attributes: Attributes, *meanings: Meaning) -> object:
    """The value of the attribute that has the first of these meanings."""
    keys = _keys(attributes)
    return next((attributes.get(keys[meaning]) for meaning in meanings if meaning in keys), None)


def _labelled_role(attributes: Attributes) -> Role | None:
    label = value(attributes, "label")
    label = label[:40].strip('"').lower() if isinstance(label, str) else None
    return None if label is None or label in _NO_LABELS else _LABELS.get(label, "other")


def _likely_role(name: str, attributes: Attributes) -> Role:
    keys = _keys(attributes)
    if "label" in keys and (labelled := _labelled_role(attributes)):
        return labelled
    if "tool name" in keys and not keys.keys().isdisjoint(("tool input", "tool output", "input", "output")):
        return "tool"
    if ("messages" in keys or "gen_ai.prompt" in attributes) and may_hold_messages(attributes):
        return "model"
    if "gen_ai.response.finish_reasons" in attributes:  # a sampler may drop the attributes that a span starts with
        return "model"
    looks_like_tool = "tool name" in keys or "tool input" in keys or _TOOL_SPAN_NAME.compiled.match(name)
    return "unknown" if looks_like_tool else "other"
