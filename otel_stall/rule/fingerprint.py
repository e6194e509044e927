"""Fingerprints: hex SHA-256 of canonical JSON.

They are a stored format. Other JSON libraries spell some floats and characters differently, so only
the standard library's encoder may be used here.
"""

import base64
import contextlib
import dataclasses
import datetime
import enum
import json
import os
import struct
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set
from hashlib import sha256
from typing import Any, Final

try:  # Python 3.11's own SHA-256 is done with a short text before OpenSSL's has started. Its successor is not.
    from _sha256 import sha256 as _short_sha256  # type: ignore[import-not-found]
except ImportError:
    _short_sha256 = sha256
_SHORT_BYTES = 248


class _Unknown:
    __slots__ = ()

    def __repr__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Final = _Unknown()
"""Content that is missing, redacted or perhaps truncated. `None` is a value like any other; this is not."""


class UnstableValueError(TypeError):
    """A value has no form that is the same in every process."""


def _plain(value: Any) -> object:
    """One step from a value that JSON lacks towards one that it has."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=canonical)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, deque | range):
        return list(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    kind = type(value)
    if isinstance(value, uuid.UUID) or kind.__module__ in ("decimal", "fractions", "ipaddress", "pydantic.networks"):
        return str(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(kind, "model_fields"):
        return _model_fields(value)
    if kind.__module__ == "numpy":
        return value.tolist()
    raise UnstableValueError(f"a value of type {kind.__qualname__} has no stable form")


def _model_fields(model: Any) -> dict[str, object]:
    """A Pydantic model's fields.

    Not model_dump(), which leaves out excluded fields: a change to one of them is still a change. Nor dict(),
    which runs the model's own `__iter__`: that of an API client's page fetches every later page.
    """
    fields = {name: value for name, value in vars(model).items() if not name.startswith("_")}
    if not fields.keys() >= type(model).model_fields.keys():  # an ORM empties its rows on commit
        raise UnstableValueError(f"a value of type {type(model).__qualname__} has fields that are not loaded")
    return fields | (getattr(model, "__pydantic_extra__", None) or {})


def _encoder() -> Callable[[object, int], Iterable[str]]:
    """The encoder behind `json.dumps`, made once: making it costs as much as encoding a small call."""
    make = getattr(json.encoder, "c_make_encoder", None)
    with contextlib.suppress(TypeError):
        if make is not None:
            fast: Callable[[object, int], Iterable[str]] = make(
                None, _plain, json.encoder.encode_basestring_ascii, None, ":", ",", True, False, True
            )
            return fast
    plain = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_plain, check_circular=False)
    return lambda value, _: plain.iterencode(value)


_encode = _encoder()
_scan: Callable[[str, int], tuple[object, int]] = vars(json.JSONDecoder())["scan_once"]
_first_64_bits = struct.Struct(">q").unpack_from


def _with_text_keys(value: object) -> object:
    """The value with every mapping's keys as text, for keys that JSON cannot sort or spell."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_with_text_keys(item) for item in value]
    if isinstance(value, dict):
        renamed = {key if isinstance(key, str) else canonical(key): _with_text_keys(v) for key, v in value.items()}
        if len(renamed) < len(value):
            raise UnstableValueError("two keys of a mapping have the same spelling in JSON")
        return renamed
    return _with_text_keys(_plain(value))


def canonical(value: object) -> str:
    """JSON with sorted keys and no spaces. Raises `UnstableValueError`; never falls back on `repr`."""
    try:
        try:
            return "".join(_encode(value, 0))
        except UnstableValueError:
            raise
        except TypeError:
            return "".join(_encode(_with_text_keys(value), 0))
    except (RecursionError, ValueError) as error:
        raise UnstableValueError("a value is circular, too deeply nested or too large a number") from error


def parsed(value: object) -> object:
    """The value that JSON text stands for. Any other text, and anything that is not text, is returned as it is."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    try:
        found, end = _scan(text, 0)
    except (StopIteration, ValueError, RecursionError):
        return value
    return found if end == len(text) else value


def utf8(text: str) -> bytes:
    """Also of a text with lone surrogates."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def digest(data: bytes) -> str:
    return (_short_sha256 if len(data) < _SHORT_BYTES else sha256)(data).hexdigest()


def short_hash(text: str) -> int:
    """A signed 64-bit hash, for values that are only ever compared with a few neighbours."""
    number: int = _first_64_bits(_short_sha256(utf8(text)).digest())[0]
    return number
