"""Small text files, such as a query or a price list, however an editor encoded them."""

import os
from typing import IO

from otel_stall.errors import InputError
from otel_stall.intake.decoding import encoding_of

MAX_BYTES = 1 << 20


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
