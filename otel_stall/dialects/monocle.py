"""Monocle, which keeps content and usage in span events."""

from otel_stall.dialects.base import Attributes, Dialect, Hints, Role, ToolUse, event_value, first_count, with_error
from otel_stall.dialects.span import SpanView
from otel_stall.dialects.values import content, text

VERSION = "monocle_apptrace.version"
_ROLES: dict[str, Role] = {
    "agentic.tool.invocation": "tool",
    "agentic.mcp.invocation": "tool",
    "agentic.invocation": "agent",
    "agentic.turn": "agent",
    "agentic.request": "agent",
    "inference": "model",
    "inference.framework": "model",
}


class Monocle(Dialect):
    def role(self, name: str, attributes: Attributes) -> Role:
        return _ROLES.get(text(attributes.get("span.type")) or "", "other")

    def hints(self, name: str, attributes: Attributes) -> Hints:
        is_agent = attributes.get("span.type") == "agentic.invocation"
        return Hints(text(attributes.get("entity.1.name")) if is_agent else None)

    def use(self, span: SpanView) -> ToolUse:
        args, result = event_value(span, "data.input", "input"), event_value(span, "data.output", "response")
        tool = text(span.attributes.get("entity.1.name") or span.name) or ""
        return with_error(ToolUse(tool, content(args, span.value_limit), content(result, span.value_limit)), span)

    def model(self, span: SpanView) -> str | None:
        is_model = self.role(span.name, span.attributes) == "model"
        return text(span.attributes.get("entity.2.name")) if is_model else None

    def tokens(self, span: SpanView) -> tuple[int | None, int | None]:
        usage = next((values for name, values in span.events if name == "metadata"), {})
        return first_count(usage, "prompt_tokens"), first_count(usage, "completion_tokens")
