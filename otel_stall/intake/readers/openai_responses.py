"""The items of OpenAI's Responses API, where each call and each result is an item of its own."""

from typing import Any

from otel_stall.intake.readers.conversation import Conversation
from otel_stall.intake.readers.shapes import text

_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code", "queries")
_RESULTS = ("error", "output", "outputs", "results", "result")
_RUN_BY_THE_SERVER = ("mcp", "web_search", "file_search", "code_interpreter", "image_generation")
_CALLS_SO_FAR = object()


def recognises(item: dict[str, Any]) -> bool:
    kind = text(item.get("type"))
    return kind == "reasoning" or (kind.endswith(("_call", "_call_output")) and kind != "tool_call")


def read(item: dict[str, Any], conversation: Conversation) -> None:
    kind = item["type"]
    call_id = item.get("call_id") or item.get("id")
    failed = True if item.get("status") == "failed" or item.get("error") else None
    if kind.endswith("_output"):
        conversation.answer(call_id, item.get("output"), failed)
        conversation.end_response()
    elif kind.endswith("_call"):
        # Nothing marks a response in a list of items, but its calls follow each other with no result between them.
        conversation.model_responds(_CALLS_SO_FAR)
        tool = kind.removesuffix("_call")
        conversation.call(call_id, item.get("name") or (None if tool == "function" else tool), _first(item, _ARGUMENTS))
        if tool in _RUN_BY_THE_SERVER:
            conversation.answer(call_id, _first(item, _RESULTS), failed)
            conversation.end_response()


def _first(item: dict[str, Any], keys: tuple[str, ...]) -> object:
    return next((item[key] for key in keys if item.get(key) is not None), None)
