"""Arrow tables from a few Python values.

Handed any Python value, even by `empty_table`, Arrow loads pandas if that is installed, which takes a third as long as
a whole report. So each column is put together as text, and then cast.
"""

import array
import datetime
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
}


def table_of(rows: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.Table:
    """A column that a row lacks is null. Text is spelt as the store spells what Parquet cannot hold."""
    if not rows:
        return pa.Table.from_batches([], schema)
    columns = [_texts([row.get(field.name) for row in rows]).cast(field.type) for field in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def column_of(values: Sequence[object]) -> pa.Array:
    """The values are of one type, or `None`."""
    known = next((value for value in values if value is not None), None)
    return pa.nulls(len(values)) if known is None else _texts(values).cast(_TYPES[type(known)])


def _texts(values: Sequence[object]) -> pa.Array:
    texts = [b"" if value is None else str(value).encode("utf-8", "replace") for value in values]
    offsets = array.array("i", itertools.accumulate(map(len, texts), initial=0))
    bits = "".join("0" if value is None else "1" for value in reversed(values))
    known = int(bits, 2).to_bytes(len(values) // 8 + 1, "little")
    return pa.Array.from_buffers(pa.string(), len(values), list(map(pa.py_buffer, (known, offsets, b"".join(texts)))))
