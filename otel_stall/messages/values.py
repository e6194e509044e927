"""Values as they were recorded: SDK objects, JSON or Python reprs, perhaps redacted or cut."""

import ast
import dataclasses
import enum
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from otel_stall.rule.fingerprint import UNKNOWN, parsed
from otel_stall.rule.notices import without_notices
from otel_stall.rule.patterns import LazyPattern
from otel_stall.rule.waiting import leaves

Fields = dict[str, Any]
"""A message or a part of one, as `fields` gives it."""

NO_LIMIT = 2**62
"""The `limit` of values that are known to be whole."""
MAX_NAME_CHARS = 1000
MAX_REPR_CHARS = 500_000
"""Python's parser takes about a hundred times a text's size in memory."""

_HIDDEN = r"(?:redacted|masked|hidden|omitted|scrubbed|filtered|elided|not (?:specified|serializable|captured))"
_OPENING = r"[\[<](?:[a-z]++[ _]){0,2}?"
# The whole value is a placeholder, such as `__REDACTED__`, `[Scrubbed due to 'auth']` or `<fully masked>`, or its JSON.
_REDACTED = LazyPattern(
    rf"""(?i)(?:\[\{{"text": ?)?"?"""
    rf"""(?:{_OPENING}{_HIDDEN}[^\]>]*[\]>]|[_*]+{_HIDDEN}[_*]+|redacted|\*{{3,}})"?(?:\}}\])?"""
)
# Fewer words count inside a value, where "[3 lines omitted]" and `rows[filtered]` are a tool's own.
_REDACTED_PART = LazyPattern(
    rf"(?:(?<![\w)\]])|(?=.[A-Z]))(?i:{_OPENING}(?:redacted|masked|scrubbed|filtered))\b[^\]>\n]{{0,60}}[\]>]"
)
_BRACKET = LazyPattern(r"[\[<][A-Za-z]")
_MAX_SEARCHED_CHARS = 10_000
_MAX_PLACEHOLDER_CHARS = 80
_CUT_MARK = LazyPattern(r"truncated\b[^\n]{0,40}[\]>)]\W{0,4}$|\.\.\. ?truncated\W{0,4}$")
_TAIL = slice(-60, None)
_USUAL_LIMITS = frozenset({100, 200, 250, 255, 500, 4095, *(2**n for n in range(7, 25))})

_REPR_START = LazyPattern(r"""[\[(\s]*+(?:\{\s*+['"]|[A-Za-z_][\w.]*+\(|(?<=\()')""")
_NOT_FROM_REPR = LazyPattern(r"""\\[^'"nrtxuU\n]""")
_STRING_OR_ANGLES = LazyPattern(
    r"""(?s)("{3}.*?(?:"{3}|$)|'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?)"""
    r"""|<[\w.]++: ('\w[\w-]*+'|\d++)>|<(?:[^<>]++|<[^<>]*+>)*+>"""
)


@lru_cache(maxsize=2048)
def _folded(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


def word(value: object) -> str:
    """A key, type or role in one spelling: `tool_call`, `tool-call` and `toolCall` all give "toolcall"."""
    if type(value) is not str and isinstance(value, enum.Enum):
        value = value.value
    return _folded(value) if isinstance(value, str) and len(value) < 100 else ""


def name(value: object) -> str | None:
    """A tool's name or an id."""
    if type(value) is int and value.bit_length() <= 64:
        return str(value)
    if isinstance(value, str) and content(value, NO_LIMIT) is not UNKNOWN:
        return value[:MAX_NAME_CHARS] or None
    return None


def fields(value: Any) -> Fields:
    """The fields of a mapping or an object that are not `None`, each under its `word`, and an object's "@class"."""
    if type(value) is not dict:
        if value is None or isinstance(value, (str, list, tuple, int, float)):
            return {}
        given, value = value, {}
        with suppress(Exception):  # the host's own classes may do anything
            value = _attributes(given)
    return {
        _folded(key) if type(key) is str and len(key) < 100 else word(key): item
        for key, item in value.items()
        if item is not None
    }


def _attributes(value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value):
        found = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        found = vars(value) | (getattr(value, "__pydantic_extra__", None) or {})
    return found | {"@class": type(value).__name__}


def first(found: Fields, *keys: str) -> Any:
    for key in keys:
        if key in found:
            return found[key]
    return None


def type_of(part: Fields) -> str:
    """A repr may leave the type out, and then `ToolReturnPart(...)` is a "toolreturn"."""
    kind = first(part, "partkind", "type", "blocktype", "contenttype")
    if kind is None and (named := word(part.get("@class"))).endswith(("part", "block", "content")):
        return named.removesuffix("part").removesuffix("block").removesuffix("content")
    return word(kind)


def listed(value: object) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, (list, tuple)) else () if value is None else (value,)


def decoded(value: object, reprs: bool = True) -> Any:
    """What a text spells as JSON or as a Python repr. Any other text or value comes back as it is."""
    if not isinstance(value, str):
        return value
    if value[:20].lstrip().startswith(("{", "[", '"')):
        value = parsed(value)
    if not (reprs and isinstance(value, str) and len(value) <= MAX_REPR_CHARS and looks_like_repr(value)):
        return value
    if _NOT_FROM_REPR.compiled.search(value.replace("\\\\", "")):  # the parser would print a warning
        return value
    try:
        return _literal(ast.parse(_STRING_OR_ANGLES.compiled.sub(_as_python, value.strip()), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, SystemError):
        return value


def looks_like_repr(text: str) -> bool:
    return _REPR_START.compiled.match(text) is not None


def _as_python(found: re.Match[str]) -> str:
    """A string stays, `<Role.USER: 'user'>` becomes its value, and `<Client object>` is unknown."""
    return found[1] or found[2] or "..."


def _literal(node: ast.expr | None) -> object:
    """Nothing is evaluated: `ToolCall(id='x')` gives `{"@class": "ToolCall", "id": "x"}`."""
    match node:
        case ast.Constant(value):
            return UNKNOWN if value is ... else value
        case ast.List(items) | ast.Tuple(items):
            return [_literal(item) for item in items]
        case ast.Dict(keys, values):
            return {_literal(key): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(ast.Name(kind) | ast.Attribute(attr=kind), args, keywords):
            named = {str(keyword.arg): _literal(keyword.value) for keyword in keywords}
            return {"@class": kind, **{str(place): _literal(arg) for place, arg in enumerate(args)}, **named}
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    return UNKNOWN


def content(value: object, limit: int | None) -> object:
    """Arguments or a result, or `UNKNOWN` if they are missing, redacted or perhaps truncated.

    Truncation leaves no mark, and makes different values with a common start look equal. `limit` is the
    length at which values were cut. Where that is not known, a value that looks cut is taken to be.
    """
    if not isinstance(value, str):
        return UNKNOWN if value is None or (limit and limit != NO_LIMIT and _reaches(value, limit)) else value
    size = len(value)
    if size < _MAX_PLACEHOLDER_CHARS and is_redacted(value):
        return UNKNOWN
    if _looks_cut(value) if limit is None else size >= limit:
        return UNKNOWN
    if "truncated" in value[_TAIL].lower() and _CUT_MARK.compiled.search(value[_TAIL].lower()):
        return UNKNOWN
    return value


def is_redacted(text: str) -> bool:
    return len(text) < _MAX_PLACEHOLDER_CHARS and text[:1] in '[<_*"rR' and bool(_REDACTED.compiled.fullmatch(text))


def has_redacted_part(value: object) -> bool:
    """Such as `{"q": "[Scrubbed due to 'password']"}`. That part may be all in which two calls differ."""
    for _, text in leaves(value):
        if not isinstance(text, str) or len(text) > _MAX_SEARCHED_CHARS:
            continue
        if any(_REDACTED_PART.compiled.match(text, one.start()) for one in _BRACKET.compiled.finditer(text)):
            return True
    return False


def _looks_cut(value: str) -> bool:
    size = len(value)
    unclosed = (
        value.startswith(('{"', '[{"', '["')) and not _is_closed(value) and not _is_closed(without_notices(value))
    )
    return unclosed or size in _USUAL_LIMITS or (size > 0 and size % 1000 == 0)


def _is_closed(value: str) -> bool:
    return value.rstrip().endswith(("}", "]"))


def _reaches(value: object, limit: int) -> bool:
    if isinstance(value, (str, bytes)):
        return len(value) >= limit
    if isinstance(value, Mapping):
        value = list(value.values())
    return isinstance(value, (list, tuple)) and any(_reaches(item, limit) for item in value)
