"""The engine for one machine. Tables come from slices, and views read the store's own files."""

import contextlib
import datetime
import functools
import shutil
import tempfile
import weakref
from collections.abc import Collection, Mapping

import duckdb
import pyarrow as pa

from otel_stall.analysis.catalog import SOURCES
from otel_stall.analysis.engine.base import Engine
from otel_stall.analysis.engine.listing import extent_query
from otel_stall.analysis.engine.selection import Selection
from otel_stall.analysis.engine.session import MEMORY_VARIABLE, Session, judged_at
from otel_stall.analysis.engine.slices import Slicer
from otel_stall.store.folder import Store
from otel_stall.store.schema import OUTCOMES

SMALL_BYTES = 2 << 20
"""A store under this is read into memory at once, and gets no slices and no cache."""


class DuckEngine(Engine):
    _errors = (duckdb.Error,)

    def __init__(self, store: Store, selection: Selection) -> None:
        self._scratch = tempfile.mkdtemp(prefix="otel-stall-")
        self._remove_scratch = weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)
        self._session = Session.connect(f"{self._scratch}/spill")
        self._session.execute("CREATE SCHEMA engine")
        self._slicer: Slicer | None = None
        super().__init__(store, selection)

    def close(self) -> None:
        self._session.close()
        self._remove_scratch()

    def _start(self) -> None:
        self._provided: set[str] = set()
        listing, period = self._listing, self._selection.period_ns
        days = set(listing.days) if period is None or listing.days_of(period) else set()
        self._slicer = None
        if days and sum(file.size_bytes for file in listing.files(days)) >= SMALL_BYTES:
            self._slicer = Slicer(self._session, self._store, listing, self._selection, self._scratch)
            days = self._slicer.days
        elif period is not None:
            days = listing.days_in_reach(period, functools.partial(self._extent_ns, period))
        if self._slicer is None or not self._slicer.has_traces():
            self._slicer = None
            self._builder = self._session.sibling()
            self._hold(self._builder, "stored_spans", self._spans(self._builder, days))
            self._builder.execute("CREATE TEMP VIEW stored_spans AS SELECT * FROM engine.stored_spans")

    def _extent_ns(self, period: range, days: Collection[datetime.date]) -> tuple[int, int]:
        [(first_ns, last_ns)] = self._session.rows(extent_query(f"({self._spans(self._session, days)})", period))
        return first_ns, last_ns

    def _spans(self, session: Session, days: Collection[datetime.date]) -> str:
        scan = session.scan(self._store, [file.path for file in self._listing.files(days)])
        return f"SELECT {judged_at(self._selection.max_stalls)} FROM {scan}"

    def _provide(self, names: Collection[str]) -> None:
        tables = [name for name in names if name not in SOURCES and name not in self._provided]
        if self._slicer is not None:
            for name, scan in self._slicer.scans(tables).items():
                self._create(f"all_{name}", f"SELECT * FROM {scan}")
        else:
            self._builder.build(tables)
            for name in tables:
                self._hold(self._builder, name, f"SELECT * FROM {name}")
        self._provided.update(tables)
        if "stored_outcomes" in names and "stored_outcomes" not in self._provided:
            scan = self._session.scan(self._store, self._listing.outcomes, OUTCOMES)
            self._hold(self._session, "stored_outcomes", f"SELECT * FROM {scan}")
            self._provided.add("stored_outcomes")
        if "stored_spans" in names and self._slicer is not None:
            days = self._slicer.days_of("selected_runs") if self._narrowed else self._slicer.days
            self._create("all_stored_spans", self._spans(self._session, days))

    def _hold(self, session: Session, name: str, select: str) -> None:
        session.execute(f"CREATE OR REPLACE TABLE engine.{name} AS {select}")
        self._create(f"all_{name}", f"SELECT * FROM engine.{name}")

    def _create(self, name: str, select: str, *, is_table: bool = False) -> None:
        self._session.execute(f"CREATE OR REPLACE TEMP {'TABLE' if is_table else 'VIEW'} {name} AS {select}")

    def _given(self, tables: Mapping[str, pa.Table]) -> contextlib.AbstractContextManager[None]:
        return self._session.given(tables)

    def _run(self, sql: str) -> pa.Table:
        return self._session.table(sql)

    def _columns(self, name: str) -> list[str]:
        return [row[0] for row in self._session.rows(f"DESCRIBE {name}")]

    def _explain(self, error: Exception) -> str:
        if isinstance(error, duckdb.OutOfMemoryException):
            return f"{str(error).splitlines()[0]}\nAsk about fewer runs, or allow more memory: {MEMORY_VARIABLE}=8GB"
        return str(error)
