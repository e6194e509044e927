"""Small text files, such as a query or a price list, however an editor encoded them."""

import os
from typing import IO

from otel_stall.errors import InputError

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
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        encodings = ["utf-16"]
    elif b"\x00" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
        except UnicodeDecodeError:
            continue
    raise InputError(f"{name}: the file is not text; save it as UTF-8")
