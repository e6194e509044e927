"""Just enough of protobuf's wire format to cut a message into its parts without building them."""

from google.protobuf.descriptor import Descriptor

from otel_stall.errors import InputError

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class TooManyFieldsError(InputError):
    pass


class Splitter:
    """Splits messages until it has seen `max_fields` fields in all, which bounds both its time and its memory."""

    def __init__(self, max_fields: int) -> None:
        self._max_fields = max_fields
        self._fields = 0

    def split(self, message: memoryview) -> dict[int, list[memoryview]]:
        """The length-delimited fields, by number."""
        parts: dict[int, list[memoryview]] = {}
        at, size, fields = 0, len(message), self._fields
        while at < size:
            tag, at = _varint(message, at)
            kind = tag & 7
            if tag < 8 or not (kind in (_VARINT, _LENGTH_DELIMITED) or kind in _FIXED_BYTES):
                raise InputError("not OTLP protobuf: a field has an impossible tag")
            if kind == _LENGTH_DELIMITED:
                length, start = _varint(message, at)
                at = start + length
                parts.setdefault(tag >> 3, []).append(message[start:at])
            else:
                at = _varint(message, at)[1] if kind == _VARINT else at + _FIXED_BYTES[kind]
            fields += 1
            if fields > self._max_fields:
                raise TooManyFieldsError(f"it has over {self._max_fields:,} fields")
        if at > size:
            raise InputError("not OTLP protobuf, or cut short: a field runs past the end")
        self._fields = fields
        return parts

    def walk(self, message: memoryview, shape: Descriptor) -> None:
        """Counts the fields of a message at every depth."""
        pending = [(message, shape)]
        while pending:
            message, shape = pending.pop()
            for number, parts in self.split(message).items():
                if (field := shape.fields_by_number.get(number)) and (inner := field.message_type):
                    pending += [(part, inner) for part in parts]


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    try:
        value = message[at]
        if value < 0x80:
            return value, at + 1
        value &= 0x7F
        for shift in (7, 14, 21, 28, 35, 42, 49, 56, 63):
            at += 1
            byte = message[at]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, at + 1
    except IndexError:
        pass
    raise InputError("not OTLP protobuf, or cut short: a number has no end")
