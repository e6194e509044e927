"""Parquet, as a warehouse or a data frame writes it."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from otel_stall.intake import limits
from otel_stall.intake.decoding import CHUNK_BYTES, Stream
from otel_stall.intake.reading import Reading, Record, UnknownFormatError

MAGIC = b"PAR1"
_BATCH_ROWS = 128


def records(file: BinaryIO | Stream, reading: Reading, on_read: Callable[[int], None] | None) -> Iterator[Record]:
    with contextlib.ExitStack() as stack:
        source: Any = file
        if isinstance(file, Stream):  # Parquet is read from its end, which a pipe does not allow
            source, on_read = stack.enter_context(tempfile.TemporaryFile()), None
            shutil.copyfileobj(file, source, CHUNK_BYTES)
        size_bytes = source.seek(0, 2)
        number = 0
        for rows in _batches(source, size_bytes, reading, on_read):
            for row in rows:
                number += 1
                yield Record(row, f"row {number}")


def _batches(
    source: BinaryIO, size_bytes: int, reading: Reading, on_read: Callable[[int], None] | None
) -> Iterator[list[dict[str, Any]]]:
    try:
        file = pq.ParquetFile(source, buffer_size=CHUNK_BYTES, pre_buffer=False)
        if {"trace_key", "call_key"} <= set(file.schema_arrow.names):
            cause = "this is a file of an otel-stall store; give the store's folder to --store"
            raise UnknownFormatError(reading.located(None, cause))
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        if limits.expands_too_far(size_bytes, sum(group.total_byte_size for group in groups)):
            reading.broken(None, limits.EXPANDS_TOO_FAR)
            return
        unpacked_bytes = 0
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            # A dictionary stores a repeated value once, so the sizes that the file declares are not the whole truth.
            unpacked_bytes += batch.nbytes
            if limits.expands_too_far(size_bytes, unpacked_bytes):
                reading.broken(None, limits.EXPANDS_TOO_FAR)
                return
            batch.validate(full=True)
            columns = [_values(column) for column in batch.columns]
            names = batch.schema.names
            yield [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
            if on_read:
                on_read(size_bytes * len(batch) // max(file.metadata.num_rows, 1))
    except (pa.ArrowException, OSError, UnicodeError, OverflowError, KeyError) as error:
        reading.broken(None, f"the Parquet file is cut off or damaged ({str(error).strip():.200}); export it again")


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type):  # as text, since Python's own times have no nanoseconds
        column = column.cast(pa.timestamp(column.type.unit)).cast(pa.string())
    elif pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        with contextlib.suppress(pa.ArrowInvalid):  # some writers do not mark text as text
            column = column.cast(pa.large_string())
    values: list[Any] = column.to_pylist(maps_as_pydicts="strict")
    return values
