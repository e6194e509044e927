"""Fingerprints: hex SHA-256 of canonical JSON.

They are a stored format. Other JSON libraries spell some floats and characters differently, so only
the standard library's encoder may be used here.
"""

import base64
import dataclasses
import datetime
import enum
import json
import math
import os
import sys
import uuid
from collections import deque
from collections.abc import Iterable, Mapping, Set
from hashlib import sha256
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any, Final, NamedTuple

MAX_DEPTH = 260
MAX_ITEMS = 1_000_000
MAX_CHARS = 16_000_000
MAX_BINARY_BYTES = 256_000_000
MAX_FIELDS = 64
"""How many fields `spell_fields` spells one by one."""
_FEW_ITEMS = 16
_SPELLED_BYTES = 65_536
"""Longer binary data is hashed as it is: as JSON, an array of bytes takes 40 times its own memory."""

_TEXT_MODULES = ("decimal", "fractions", "ipaddress", "pydantic.networks")
_FIXED_SIZE = frozenset({int, float, bool, type(None)})
_ONLY_TEXT = frozenset({str})
_JSON_STARTS = frozenset('{["-0123456789tfnNI')
_TOO_DEEP = "a value is too deeply nested or too large a number"
_dumps = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


class _Unknown:
    __slots__ = ()

    def __repr__(self) -> str:
        return "UNKNOWN"

    def __reduce__(self) -> str:  # so that it is still the one `UNKNOWN` after pickling
        return "UNKNOWN"


UNKNOWN: Final = _Unknown()
"""Content that is missing, redacted or perhaps truncated. `None` is a value like any other; this is not."""


class UnstableValueError(TypeError):
    """A value has no form that is the same in every process, or is past a limit."""


class Spelling(NamedTuple):
    """A value as text. Two values are the same if both parts are."""

    json: str
    rest: str = ""
    """What JSON cannot tell: the classes of objects, and the hashes of large binary data. Empty for plain JSON."""


def spell(value: object, ignored: Set[str] = frozenset(), any_size: bool = False) -> Spelling:
    """Spell a value without its `ignored` top-level fields. Raises `UnstableValueError`; never falls back on `repr`."""
    try:
        return _spelling(*_converted(value, ignored, any_size))
    except (RecursionError, OverflowError, ValueError) as error:
        raise UnstableValueError(_TOO_DEEP) from error


def spell_fields(value: object, ignored: Set[str]) -> tuple[Spelling, dict[str, Spelling] | None]:
    """What `spell` gives, and each field's own spelling if the value is a mapping of a few names.

    The whole is put together from the fields, so that nothing large is encoded twice.
    """
    try:
        plain, rest = _converted(value, ignored)
        is_mapping = type(plain) is dict and not isinstance(rest, list)
        if not (is_mapping and len(plain) <= MAX_FIELDS and _ONLY_TEXT.issuperset(map(type, plain))):
            return _spelling(plain, rest), None
        fields, parts = {}, []
        for name in sorted(plain):
            field = fields[name] = _spelling(plain[name], rest and rest.get(name))
            parts.append(f"{_quoted(name)}:{field.json}")
        return Spelling(f"{{{','.join(parts)}}}", _dumps(rest) if rest else ""), fields
    except (RecursionError, OverflowError, ValueError) as error:
        raise UnstableValueError(_TOO_DEEP) from error


def _converted(value: object, ignored: Set[str], any_size: bool = False) -> tuple[Any, Any]:
    return (value, None) if _is_plain(value, ignored) else _Walk(ignored, any_size).convert(value, 0)


def _spelling(plain: object, rest: object) -> Spelling:
    kind = type(plain)
    text = _quoted(plain) if kind is str else repr(plain) if kind is int else _dumps(plain)  # type: ignore[arg-type]
    return Spelling(text, _dumps(rest) if rest else "")


def _is_plain(value: Any, ignored: Set[str]) -> bool:
    """Whether there is nothing to convert, leave out or count, as in most arguments: a text, or a few simple fields."""
    if type(value) is not dict or len(value) > _FEW_ITEMS:
        return type(value) is str and len(value) <= MAX_CHARS
    chars = 0
    for key, item in value.items():
        if type(key) is not str or key in ignored or (type(item) is not str and type(item) not in _FIXED_SIZE):
            return False
        chars += len(key) + (len(item) if type(item) is str else 0)
    return chars <= MAX_CHARS


def canonical(value: object) -> str:
    """JSON with sorted keys and no spaces, of a value whose size is bounded already, as one from a file is."""
    return spell(value, any_size=True).json


_Converted = tuple[object, object]
"""A value made of JSON's own types, and the `rest` of it, which is `None` if there is none."""


class _Walk:
    """One pass over a value, which stops as soon as its JSON would be past a limit."""

    def __init__(self, ignored: Set[str], any_size: bool) -> None:
        self._ignored, self._any_size = ignored, any_size
        self._items = self._chars = self._bytes = 0
        self._ancestors: set[int] = set()
        # A large part that is referred to twice is spelled twice, but converted once. Holding it keeps its id its own.
        self._done: dict[tuple[int, int], tuple[object, _Converted, int, int]] = {}

    def convert(self, value: object, depth: int) -> _Converted:
        identity = id(value)
        if known := self._done.get((identity, depth)):
            self._count(known[2], known[3])
            return known[1]
        if identity in self._ancestors:
            raise UnstableValueError("a value contains itself")
        if depth > MAX_DEPTH:
            raise UnstableValueError(f"a value is nested more than {MAX_DEPTH} deep")
        items, chars, kind = self._items, self._chars, type(value)
        self._ancestors.add(identity)
        # Mappings are told apart here, so that a level takes three frames and the deepest value fits the stack.
        converted = self._mapping(value, depth) if isinstance(value, dict) else self._content(value, depth)
        self._ancestors.remove(identity)
        if kind is not dict and kind is not list and _has_meaning(kind):
            converted = converted[0], [f"{kind.__module__}.{kind.__qualname__}", converted[1]]
        if self._items - items > _FEW_ITEMS:
            self._done[identity, depth] = value, converted, self._items - items, self._chars - chars
        return converted

    def _content(self, value: Any, depth: int) -> _Converted:
        kind = type(value)
        if isinstance(value, (list, tuple, deque, range)):
            self._count(len(value))
            plain = list(value)
            return plain, self._convert_in_place(plain, enumerate(plain), depth)
        if isinstance(value, enum.Enum):
            return self.convert(value.value, depth)
        if value is None or isinstance(value, (str, int, float)):
            self._count(0, len(value) if isinstance(value, str) else 0)
            return value, None
        if isinstance(value, Mapping):
            return self._mapping(value, depth)
        if isinstance(value, Set):
            self._count(len(value))
            members = [self.convert(member, depth + 1) for member in value]
            members.sort(key=lambda member: (_dumps(member[0]), _dumps(member[1])))
            rests = [rest for _, rest in members]
            return [plain for plain, _ in members], rests if any(rests) else None
        if isinstance(value, (bytes, bytearray, memoryview)):
            if (size := memoryview(value).nbytes) > _SPELLED_BYTES:
                self._count_bytes(size)
                return f"{size} bytes", digest(bytes(value))
            return self.convert(base64.b64encode(bytes(value)).decode(), depth)
        if kind.__module__ == "numpy" and hasattr(value, "tolist"):
            if value.nbytes > _SPELLED_BYTES and not value.dtype.hasobject:
                self._count_bytes(value.nbytes)
                return f"{value.shape} array of {value.dtype}", digest(value.tobytes())
            if math.prod(length or 1 for length in value.shape) > MAX_ITEMS:
                raise UnstableValueError(f"a value has more than {MAX_ITEMS:,} items")
            return self.convert(value.tolist(), depth)
        return self.convert(_simpler(value), depth)

    def _mapping(self, value: Mapping[Any, object], depth: int) -> _Converted:
        self._count(len(value))
        plain, keys_rest = dict(value.items()), None
        if depth == 0:
            for name in self._ignored:
                plain.pop(name, None)
        if _ONLY_TEXT.issuperset(map(type, plain)):
            self._chars += sum(map(len, plain))
        else:
            plain, keys_rest = self._with_json_keys(plain, depth)
        rest = self._convert_in_place(plain, plain.items(), depth)
        return plain, [keys_rest, rest] if keys_rest else rest

    def _with_json_keys(self, mapping: dict[Any, object], depth: int) -> tuple[dict[Any, object], object]:
        """Keys that JSON can sort and spell: all numbers, or else all text."""
        keys = [self.convert(key, depth + 1) for key in mapping]
        if not all(isinstance(key, (int, float)) for key, _ in keys):
            keys = [(key if isinstance(key, str) else _dumps(key), rest) for key, rest in keys]
        renamed = {key: item for (key, _), item in zip(keys, mapping.values(), strict=True)}
        if len(renamed) < len(mapping):
            raise UnstableValueError("two keys of a mapping have the same spelling in JSON")
        return renamed, {key: rest for key, rest in keys if rest}

    def _convert_in_place(self, container: Any, items: Iterable[tuple[Any, object]], depth: int) -> object:
        """Convert a container's items, and return the rest of each that has one, by its place."""
        rests = {}
        for place, item in items:
            if type(item) is str:
                self._chars += len(item)
            elif type(item) not in _FIXED_SIZE:
                container[place], rest = self.convert(item, depth + 1)
                if rest:
                    rests[place] = rest
        self._count(0)
        return rests or None

    def _count(self, items: int, chars: int = 0) -> None:
        self._items += items
        self._chars += chars
        if self._any_size:
            return
        if self._items > MAX_ITEMS:
            raise UnstableValueError(f"a value has more than {MAX_ITEMS:,} items")
        if self._chars > MAX_CHARS:
            raise UnstableValueError(f"a value has more than {MAX_CHARS:,} characters")

    def _count_bytes(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_BINARY_BYTES:
            raise UnstableValueError(f"a value has more than {MAX_BINARY_BYTES:,} bytes of binary data")


def _has_meaning(kind: type) -> bool:
    """Whether the class says something that its content does not: `Stop("db")` is not `Start("db")`."""
    package = kind.__module__.partition(".")[0]
    if package not in sys.stdlib_module_names and package != "numpy":
        return True
    # Classes that a function of the standard library made may carry its module's name.
    return issubclass(kind, enum.Enum) or dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


def _simpler(value: Any) -> object:
    """One step from a value that JSON lacks towards one that it has."""
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    kind = type(value)
    if isinstance(value, uuid.UUID) or kind.__module__ in _TEXT_MODULES:
        return str(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(kind, "model_fields"):
        return _model_fields(value)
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


def parsed(value: object) -> object:
    """The value that JSON text stands for. Any other text, and anything that is not text, is returned as it is."""
    if not isinstance(value, str) or (text := value.strip())[:1] not in _JSON_STARTS:
        return value
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return value


def utf8(text: str) -> bytes:
    """Also of a text with lone surrogates."""
    return text.encode("utf-8", "surrogatepass")


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def short_hash(text: str) -> int:
    """A signed 64-bit hash, for values that are only ever compared with a few neighbours."""
    return int.from_bytes(sha256(utf8(text)).digest()[:8], signed=True)


def hashed_name(name: str | None) -> int | None:
    """For an id, a hint or a message, which may be missing."""
    return None if name is None else short_hash(name)
