"""Text however an editor encoded it, and small files of it, such as a policy, a query or a price list."""

import codecs
import os
from typing import IO

from otel_stall.errors import InputError

MAX_BYTES = 1 << 20
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def encoding_of(head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    # Every format begins mostly in ASCII, which in UTF-16 has a zero in every other byte.
    even, odd = head[0:400:2], head[1:400:2]
    if odd.count(0) > len(odd) / 2 > even.count(0) * 4:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 > odd.count(0) * 4:
        return "utf-16-be"
    return "utf-8"


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            return text_from(file, os.fspath(path))
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}") from None


def text_from(file: IO[bytes], name: str) -> str:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{name}: the file may have at most {MAX_BYTES:,} bytes")
    for encoding in (encoding_of(data), "cp1252"):
        try:
            return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
        except UnicodeDecodeError:
            continue
    raise InputError(f"{name}: the file is not text; save it as UTF-8")
