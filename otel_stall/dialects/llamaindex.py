"""LlamaIndex's own OpenTelemetry package. Its spans are named for methods, and a model's messages are in an event."""

from otel_stall.dialects.any_library import AnyLibrary
from otel_stall.dialects.base import Attributes, Role


class LlamaIndex(AnyLibrary):
    def role(self, name: str, attributes: Attributes) -> Role:
        owner, _, method = name.rpartition(".")
        if method == "run" and owner.endswith(("Agent", "AgentWorkflow")):
            return "agent"
        is_model = method in ("chat", "achat", "stream_chat", "astream_chat") and not owner.endswith("Engine")
        return "model" if is_model else super().role(name, attributes)
