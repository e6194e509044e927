"""The `stall.*` attributes of a call that was judged live: how they are written, and read back."""

from collections.abc import Mapping
from typing import Any, cast

from otel_stall.dialects.base import first_text
from otel_stall.dialects.genai import TOOL
from otel_stall.dialects.values import integer, text
from otel_stall.messages import NO_LIMIT, content
from otel_stall.rule import arguments, names
from otel_stall.rule.call import Call, Evidence
from otel_stall.rule.policy import KINDS, Kind

ORIGINS = ("guard", "adapter", "processor")
PREVIEW_CHARS = 200

# An attribute is left out when it has one of these values. They belong to the format, and stay
# as they are even if a policy's defaults change.
USUAL_WINDOW = 16
USUAL_MAX_POLLS = 100
USUAL_PENDING_TIMEOUT_S = 1800.0


def add_call_stamps(stamps: dict[str, Any], call: Call) -> None:
    stamps[names.TOOL] = call.tool
    stamps[names.EVIDENCE] = call.evidence
    if call.call_fp:
        stamps[names.CALL_FP] = call.call_fp
    if call.state_fp:
        stamps[names.STATE_FP] = call.state_fp
    if call.result_fp:
        stamps[names.RESULT_FP] = call.result_fp
    if call.wrote is not None:
        stamps[names.WROTE] = call.wrote
    if call.key is not None:
        stamps[names.KEY] = call.key
    if call.answer is not None:
        stamps[names.ANSWER] = call.answer
    if call.kind:
        stamps[names.KIND] = call.kind
    if call.failed:
        stamps[names.FAILED] = True
    if call.empty:
        stamps[names.EMPTY] = True
    if call.pending:
        stamps[names.PENDING] = True
    if call.sleeps:
        stamps[names.SLEEP] = "only" if call.only_sleeps else "holds"
    if call.max_polls != USUAL_MAX_POLLS:
        stamps[names.MAX_POLLS] = call.max_polls
    if call.pending_timeout_s != USUAL_PENDING_TIMEOUT_S:
        stamps[names.PENDING_TIMEOUT_S] = call.pending_timeout_s
    if call.facts:
        stamps[names.FACTS] = call.facts
        if call.arg_hashes:
            stamps[names.ARG_HASHES] = call.arg_hashes
        if call.other_result_fp:
            stamps[names.OTHER_RESULT_FP] = call.other_result_fp
        if call.error_fps:
            stamps[names.ERROR_FPS] = call.error_fps
        if call.gist_fp:
            stamps[names.GIST_FP] = call.gist_fp


def stamped_previews(attributes: Mapping[str, Any]) -> dict[str, str]:
    """By column. The agent has asked for these, so they are stored whether or not the store takes previews."""
    found = {"args_preview": attributes.get(names.ARGS_PREVIEW), "result_preview": attributes.get(names.RESULT_PREVIEW)}
    return {name: value[:PREVIEW_CHARS] for name, value in found.items() if isinstance(value, str)}


def kind_in(attributes: Mapping[str, Any]) -> Kind | None:
    kind = attributes.get(names.KIND)
    return cast(Kind, kind) if kind in KINDS else None


def stamped_call(attributes: Mapping[str, Any]) -> Call:
    get = attributes.get
    key, evidence, wrote = integer(get(names.KEY)), get(names.EVIDENCE), get(names.WROTE)
    max_polls, timeout_s = integer(get(names.MAX_POLLS)), get(names.PENDING_TIMEOUT_S)
    arg_hashes = get(names.ARG_HASHES)
    # A list that was cut or removed on its way would make different calls look alike.
    is_whole = _is_whole(arg_hashes) or names.CALL_FP not in attributes
    return Call(
        # Logfire scrubs a name such as "get_session", but only from attributes that it does not know.
        tool=text(content(get(names.TOOL), NO_LIMIT)) or first_text(attributes, TOOL, names.TOOL) or "",
        kind=kind_in(attributes),
        max_polls=USUAL_MAX_POLLS if max_polls is None else max_polls,
        pending_timeout_s=timeout_s
        if type(timeout_s) is float
        else float(integer(timeout_s) or USUAL_PENDING_TIMEOUT_S),
        call_fp=text(get(names.CALL_FP)),
        state_fp=text(get(names.STATE_FP)),
        result_fp=text(get(names.RESULT_FP)),
        wrote=wrote if type(wrote) is bool else None,
        failed=get(names.FAILED) is True,
        evidence=cast(Evidence, evidence) if key is not None and evidence in ("state", "result") else "none",
        key=key,
        answer=integer(get(names.ANSWER)),
        empty=get(names.EMPTY) is True,
        pending=get(names.PENDING) is True,
        sleeps=names.SLEEP in attributes,
        only_sleeps=get(names.SLEEP) == "only",
        facts=text(get(names.FACTS)) if is_whole else None,
        arg_hashes=arg_hashes if _is_whole(arg_hashes) else None,
        other_result_fp=text(get(names.OTHER_RESULT_FP)),
        error_fps=text(get(names.ERROR_FPS)),
        gist_fp=text(get(names.GIST_FP)),
    )


def _is_whole(arg_hashes: object) -> bool:
    return isinstance(arg_hashes, str) and len(arg_hashes) <= arguments.MAX_CHARS and arg_hashes.endswith((".", "*"))
