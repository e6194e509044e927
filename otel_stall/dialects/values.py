"""Attribute values, taken only if they are what they should be. Anyone can send a span."""

import re
from collections.abc import Mapping
from typing import Any

from otel_stall.rule.fingerprint import UNKNOWN, parsed

MAX_TEXT_CHARS = 1000
"""Names, ids and labels are cut here."""
NO_LIMIT = 2**62
"""The `value_limit` of a span whose values are known to be whole."""

_HIDDEN = r"(?:redacted|masked|hidden|omitted|scrubbed|filtered|elided|not (?:specified|serializable|captured))"
# The whole value is a placeholder, such as `__REDACTED__` or `[Scrubbed due to 'auth']`, perhaps in JSON.
_REDACTED = (
    rf"""(?i)(?:\[\{{"text": ?)?"?(?:[\[<]{_HIDDEN}[^\]>]*[\]>]|[_*]+{_HIDDEN}[_*]+|redacted|\*{{3,}})"?(?:\}}\])?"""
)
_CUT_MARK = r"truncated\b[^\n]{0,40}[\]>)]\W{0,4}$|\.\.\. ?truncated\W{0,4}$"
_USUAL_LIMITS = frozenset({100, 200, 250, 255, 500, 4095, *(2**n for n in range(7, 25))})


def text(value: object) -> str | None:
    return value[:MAX_TEXT_CHARS] if isinstance(value, str) and value else None


def integer(value: object) -> int | None:
    """A number that fits 64 bits. Some exporters write every number as a float, or as text."""
    if type(value) is not int:
        if (isinstance(value, str) and len(value) <= 20 and value.isascii() and value.removeprefix("-").isdigit()) or (
            isinstance(value, float) and value.is_integer()
        ):
            value = int(value)
        else:
            return None
    return value if -(2**63) <= value < 2**63 else None


def mapping(value: object) -> Mapping[str, Any]:
    """The object that a value is, or that its JSON text spells; else an empty one."""
    value = parsed(value)
    return value if isinstance(value, Mapping) else {}


def dig(value: object, *path: str) -> object:
    """What lies inside an envelope, or `UNKNOWN` if the envelope is not as expected."""
    for key in path:
        value = mapping(value).get(key, UNKNOWN)
    return value


def content(value: object, limit: int | None) -> object:
    """Arguments or a result, or `UNKNOWN` if they are missing, redacted or perhaps truncated.

    Truncation leaves no mark, and makes different values with a common start look equal. `limit` is the
    length at which values were cut. Where that is not known, a value that looks cut is taken to be.
    """
    if not isinstance(value, str):
        return UNKNOWN if value is None or (limit and limit != NO_LIMIT and _reaches(value, limit)) else value
    size = len(value)
    if 0 < size < 80 and value[0] in '[<_*"rR' and re.fullmatch(_REDACTED, value):
        return UNKNOWN
    if limit is not None:
        cut = size >= limit
    else:
        unclosed = value.startswith(('{"', '[{"', '["')) and not value.rstrip().endswith(("}", "]"))
        cut = unclosed or size in _USUAL_LIMITS or (size > 0 and size % 1000 == 0)
    tail = value[-60:].lower()
    return UNKNOWN if cut or ("truncated" in tail and re.search(_CUT_MARK, tail)) else value


def _reaches(value: object, limit: int) -> bool:
    if isinstance(value, str | bytes):
        return len(value) >= limit
    if isinstance(value, Mapping):
        value = list(value.values())
    return isinstance(value, list | tuple) and any(_reaches(item, limit) for item in value)
