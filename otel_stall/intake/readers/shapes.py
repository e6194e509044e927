"""Take the parts of a parsed record, with a message for a part of the wrong kind. An absent part is empty."""

import re
from typing import Any

from otel_stall.errors import InputError
from otel_stall.intake.json_records import LIST_KEYS

_WRAPPED = (*LIST_KEYS, "spans")


def mapping(value: object, what: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InputError(f"{what} must be an object, not {value!r:.60}")
    return value


def objects(value: object, what: str) -> list[dict[str, Any]]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"{what} must be a list of objects, not {value!r:.60}")
    return value


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def hex_id(value: object, digits: int, what: str) -> int:
    if not isinstance(value, str) or not re.fullmatch(rf"(?:0x)?[0-9a-fA-F]{{1,{digits}}}", value):
        raise InputError(f"{what} must be up to {digits} hex digits, not {value!r:.60}")
    return int(value, 16)


def contents(value: object) -> list[object] | None:
    """The records inside a list, or inside an object that only wraps one."""
    if isinstance(value, list):
        return value if all(isinstance(item, dict | list) for item in value) else None
    if isinstance(value, dict):
        lists = [key for key, item in value.items() if isinstance(item, list) and (item or key in _WRAPPED)]
        lists = [key for key in lists if key in _WRAPPED] or (lists if len(value) == 1 else [])
        if len(lists) == 1:
            return contents(value[lists[0]])
    return None
