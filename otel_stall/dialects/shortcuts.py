"""Quick answers for the usual span: one with no stamps, in the plain GenAI conventions or its library's dialect.

Each is the answer that its dialect would give, or `None`, and then the dialect must be asked.
"""

from otel_stall.dialects.base import Attributes, Dialect, Role, ToolUse
from otel_stall.dialects.calls import OWN_STAMPS
from otel_stall.dialects.genai import ARGUMENTS, CALL_ID, OPERATION, RESULT, ROLES, TOOL
from otel_stall.dialects.registry import PROVIDER, STRANDS_PROVIDER, SYSTEM, TELLING
from otel_stall.dialects.span import SpanView
from otel_stall.dialects.values import content, text
from otel_stall.rule import names
from otel_stall.rule.fingerprint import UNKNOWN

_STAMPS = OWN_STAMPS | {names.ORIGIN}
_UNUSUAL = TELLING | _STAMPS | {"error.type"}
is_unstamped = _STAMPS.isdisjoint
nothing_unusual_in, _nothing_to_check_in = _UNUSUAL.isdisjoint, (_UNUSUAL | {SYSTEM, PROVIDER}).isdisjoint
_ROLES = {operation: role for operation, role in ROLES.items() if role in ("model", "tool")}


def usual_role(attributes: Attributes) -> Role | None:
    """The role of a model's or a tool's span that has no stamps."""
    if not nothing_unusual_in(attributes) or (attributes.get(SYSTEM) or attributes.get(PROVIDER)) == STRANDS_PROVIDER:
        return None
    try:
        return _ROLES.get(attributes[OPERATION])
    except (KeyError, TypeError):
        return None


def usual_use(span: SpanView, dialect: Dialect | None) -> ToolUse | None:
    """The call of a tool's span that has no stamps, if it succeeded and nothing of it is unknown.

    `dialect` is that of the span's library, if it has one.
    """
    attributes = span.attributes
    if span.failed:
        return None
    if dialect is not None:
        use = dialect.use(span) if is_unstamped(attributes) else None
        return None if use is None or use.failed or use.args is UNKNOWN or use.result is UNKNOWN else use
    if not _nothing_to_check_in(attributes) and usual_role(attributes) is None:
        return None
    tool = text(attributes.get(TOOL))
    args = content(attributes.get(ARGUMENTS), span.value_limit)
    result = content(attributes.get(RESULT), span.value_limit)
    if tool is None or args is UNKNOWN or result is UNKNOWN:
        return None
    return ToolUse(tool, args, result, False, False, text(attributes.get(CALL_ID)))
