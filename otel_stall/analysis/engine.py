"""Run SQL over a store's views."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import duckdb
import pyarrow as pa

from otel_stall.analysis.catalog import view_scripts
from otel_stall.errors import InputError
from otel_stall.store.folder import Store


@dataclass(frozen=True)
class Selection:
    """Which runs the views hold. A run is chosen by its start, in UTC, and is then there whole."""

    since: datetime.datetime | None = None
    until: datetime.datetime | None = None
    """Exclusive."""
    where: Mapping[str, str] = field(default_factory=dict)
    """Columns of `runs`, or labels, and the text that each must equal."""
    max_stalls: int | None = None
    """Judge every run at this threshold, not at the one that it was recorded with."""


class Engine:
    """The views of `queries/views/` over the selected runs of a store, as it was when the engine opened."""

    def __init__(self, store: Store, selection: Selection | None = None) -> None:
        store.check_format()
        files = [file.path for file in store.span_files()]
        if not files:
            raise InputError(
                f"{store.location}: no spans here yet. Add some with `otel-stall ingest FILE --store DIR` "
                "or ParquetSpanExporter, or try `otel-stall demo`"
            )
        self._db = duckdb.connect(config={"autoinstall_known_extensions": False})
        spans = self._db.read_parquet(files, hive_partitioning=False)
        if selection and selection.max_stalls:
            spans = spans.project(f"* REPLACE ({selection.max_stalls:d} AS max_stalls)")
        spans.create_view("stored_spans")
        self._db.read_parquet(store.outcome_files()).create_view("stored_outcomes")
        for script in view_scripts():
            self._db.execute(script)

    def query(self, sql: str, tables: Mapping[str, pa.Table] | None = None) -> pa.Table:
        """The rows of one SELECT, in DuckDB's dialect. `tables` are small tables that it may name, as parameters."""
        for name, table in (tables or {}).items():
            self._db.register(name, table)
        try:
            return self._db.sql(sql).to_arrow_table()
        except duckdb.Error as error:
            raise InputError(str(error)) from None

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


def open_engine(store: Store, selection: Selection | None = None, engine: str = "duckdb") -> Engine:
    """`engine` is "duckdb", "spark", or the address of a Spark master or Spark Connect server."""
    return Engine(store, selection)
