"""smolagents under OpenInference."""

from otel_stall.dialects.base import Attributes, Hints, Role, ToolUse
from otel_stall.dialects.openinference import OpenInference, newest_messages
from otel_stall.dialects.span import SpanView
from otel_stall.dialects.values import content, mapping, text

_FINAL_ANSWER = "final_answer"
"""The framework has the model give its answer as a call. It is no work, and ends the run."""


class OpenInferenceSmolagents(OpenInference):
    fails_steps = True

    def role(self, name: str, attributes: Attributes) -> Role:
        if name.startswith("Step "):
            return "step"
        return "other" if attributes.get("tool.name") == _FINAL_ANSWER else super().role(name, attributes)

    def hints(self, name: str, attributes: Attributes) -> Hints:
        return Hints(text(name.removesuffix(".run")) if name.endswith(".run") else None)

    def use(self, span: SpanView) -> ToolUse:
        use = super().use(span)
        match mapping(use.args):
            case {"args": positional, "kwargs": named}:
                use.args = {"args": positional, "kwargs": named} if positional else named
        return use

    def replies(self, span: SpanView) -> list[ToolUse]:
        return []  # earlier calls reach the model as prose

    def requests(self, attributes: Attributes, limit: int | None) -> list[ToolUse]:
        uses = [use for message in newest_messages(attributes, "output", limit) for use in message.requests]
        # Only the whole response has the arguments.
        whole = mapping(content(attributes.get("output.value"), limit)).get("tool_calls")
        calls = whole if isinstance(whole, list) and len(whole) == len(uses) else [None] * len(uses)
        for use, call in zip(uses, calls, strict=True):
            use.args = content(mapping(mapping(call).get("function")).get("arguments"), limit)
        return [use for use in uses if use.tool != _FINAL_ANSWER]
