"""Builds the tables of `queries/views/` in slices of whole traces, so that time is linear and memory flat.

An index says on which days each trace has spans. The traces that lie within a day make that day's slice. Those that
go on to the next day, and those that go further, make a slice each, so that today's spans never disturb the bulk of
yesterday. A large slice is cut into ranges of `trace_key`, by which compacted files are sorted. Every slice is
cached under the names of its files, its traces and the text of the SQL.
"""

import datetime
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from otel_stall.analysis.catalog import definitions, required
from otel_stall.analysis.engine.cache import Cache, Key, digest
from otel_stall.analysis.engine.listing import Listing
from otel_stall.analysis.engine.selection import Selection
from otel_stall.analysis.engine.session import Session, judged_at, local_scan
from otel_stall.store.folder import Store

SLICE_SPANS = 500_000
_KINDS = ("within", "overnight", "longer")
_LAYOUT = 1
"""Raise this when a change in this file changes what an entry holds."""

_INDEX = """
    SELECT
        trace_key, DATE '{day}' AS day,
        count(*) AS spans, min(start_ns) AS first_ns, max(start_ns + duration_ns) AS last_ns
    FROM {scan}
    GROUP BY trace_key
"""
_HOMES = """
    SELECT
        trace_key, min(day) AS first_day, max(day) AS last_day, least(max(day) - min(day), 2) AS kind,
        sum(spans) AS spans, min(first_ns) AS first_ns, max(last_ns) AS last_ns
    FROM {scan}
    GROUP BY trace_key
    HAVING bool_or(day BETWEEN DATE '{first}' AND DATE '{last}')
"""


class Slice(NamedTuple):
    key: Key
    days: frozenset[datetime.date]
    lowest: int
    highest: int
    """The range of `trace_key`, inclusive."""
    spans: int


class Slicer:
    """The slices of one listing. What it hands out are its own copies, which no other process removes."""

    def __init__(self, session: Session, store: Store, listing: Listing, selection: Selection, scratch: str) -> None:
        self._session = session
        self._store = store
        self._listing = listing
        self._max_stalls = selection.max_stalls
        self._scratch = tempfile.mkdtemp(dir=scratch)
        self._cache = Cache.of(store)
        self._copies: dict[tuple[Key, str], str] = {}
        self._index_keys: dict[datetime.date, Key] = {}
        self._has_homes = False
        period = selection.period_ns
        self._own_days = set(listing.days) if period is None else listing.days_of(period)
        self.days = self._own_days if period is None else listing.days_in_reach(period, self._extent_ns)
        """Those that the selected traces may have spans on."""
        self._slices = list(self._plan())
        current = [*self._index_keys.values(), *(piece.key for piece in self._slices)]
        self._cache.tidy(current, self._own_days, listing.days)

    def has_traces(self) -> bool:
        return bool(self._slices)

    def days_of(self, traces: str) -> set[datetime.date]:
        """The days on which the traces in this table have spans."""
        scan = local_scan([self._index(day) for day in self.days])
        return {
            day
            for (day,) in self._session.rows(f"SELECT DISTINCT day FROM {scan} SEMI JOIN {traces} USING (trace_key)")
        }

    def scans(self, tables: Collection[str]) -> dict[str, str]:
        """What to write after FROM for each of these tables."""
        stale = [
            piece for piece in self._slices if not all(self._fetch(piece.key, self._item(piece, t)) for t in tables)
        ]
        if stale:
            self._build_all(stale, {*tables, *_summaries()})
        return {
            table: local_scan([self._copies[piece.key, self._item(piece, table)] for piece in self._slices])
            for table in tables
        }

    def _plan(self) -> Iterator[Slice]:
        rule = digest([_LAYOUT, *(definition[:3] for definition in definitions().values())])
        for first, kind, last, spans, *traces in self._session.rows(
            f"""SELECT first_day, kind, max(last_day), sum(spans), count(*), bit_xor(trace_key)
            FROM ({self._homes(self.days)}) GROUP BY ALL ORDER BY ALL"""
        ):
            days = frozenset(day for day in self.days if first <= day <= last)
            key = Key(first, _KINDS[kind], digest([rule, traces, *(self._index_keys[day] for day in sorted(days))]))
            parts = -(-spans // SLICE_SPANS)
            for part in range(parts):
                lowest, beyond = (2**64 * edge // parts - 2**63 for edge in (part, part + 1))
                yield Slice(key, days, lowest, beyond - 1, spans // parts)

    def _extent_ns(self, days: Collection[datetime.date]) -> tuple[int, int]:
        [(first_ns, last_ns)] = self._session.rows(f"SELECT min(first_ns), max(last_ns) FROM ({self._homes(days)})")
        return first_ns or 0, last_ns or 0

    def _homes(self, days: Collection[datetime.date]) -> str:
        """A query with a row for each trace that has a span on the selection's own days."""
        for day in days:
            if day not in self._index_keys:
                files = [(os.path.basename(file.path), file.size_bytes) for file in self._listing.days[day]]
                self._index_keys[day] = Key(day, "traces", digest([_LAYOUT, *files]))
        with ThreadPoolExecutor(2) as pool:
            paths = list(pool.map(self._index, sorted(days)))
        return _HOMES.format(scan=local_scan(paths), first=min(self._own_days), last=max(self._own_days))

    def _index(self, day: datetime.date) -> str:
        key = self._index_keys[day]
        if not self._fetch(key, "index"):
            with closing(self._session.sibling()) as session:
                scan = session.scan(self._store, [file.path for file in self._listing.days[day]])
                self._keep(key, "index", session.table(_INDEX.format(day=day, scan=scan)))
        return self._copies[key, "index"]

    def _build_all(self, slices: Sequence[Slice], tables: Collection[str]) -> None:
        if not self._has_homes:
            self._session.execute(
                f"""CREATE OR REPLACE TABLE engine.homes AS
                SELECT first_day, kind, trace_key FROM ({self._homes(self.days)}) ORDER BY ALL"""
            )
            self._has_homes = True
        # A slice is too small to keep all threads busy from start to end, so several are built at once.
        pool = ThreadPoolExecutor(max(2, self._session.threads() // 2))
        try:
            list(pool.map(lambda batch: self._build(batch, tables), _batches(slices)))
        finally:
            pool.shutdown(cancel_futures=True)

    def _build(self, batch: Sequence[Slice], tables: Collection[str]) -> None:
        bounds = ", ".join(
            f"({number}, DATE '{piece.key.day}', {_KINDS.index(piece.key.kind)}, {piece.lowest}, {piece.highest})"
            for number, piece in enumerate(batch)
        )
        files = self._listing.files({day for piece in batch for day in piece.days})
        with closing(self._session.sibling()) as session:
            session.execute(
                f"""CREATE TEMP TABLE batch AS
                SELECT slice, trace_key
                FROM engine.homes JOIN (VALUES {bounds}) AS bounds(slice, first_day, kind, lowest, highest)
                    USING (first_day, kind)
                WHERE trace_key BETWEEN lowest AND highest"""
            )
            session.execute(
                f"""CREATE TEMP TABLE stored_spans AS
                SELECT {judged_at(self._max_stalls)}
                FROM {session.scan(self._store, [file.path for file in files])} SEMI JOIN batch USING (trace_key)
                WHERE trace_key BETWEEN {min(p.lowest for p in batch)} AND {max(p.highest for p in batch)}"""
            )
            session.build(tables)
            for table in tables:
                for piece, rows in zip(batch, _rows_by_slice(session, table, len(batch)), strict=True):
                    self._keep(piece.key, self._item(piece, table), rows)

    def _item(self, piece: Slice, table: str) -> str:
        return f"{piece.lowest + 2**63:x}-{piece.highest + 2**63:x}.{self._max_stalls or 'recorded'}.{table}"

    def _fetch(self, key: Key, item: str) -> bool:
        if (key, item) not in self._copies and (data := self._cache.get(key, item)) is not None:
            self._copy(key, item, data)
        return (key, item) in self._copies

    def _keep(self, key: Key, item: str, rows: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        repetitive = [field.name for field in rows.schema if field.type == pa.string() and "_id" not in field.name]
        pq.write_table(rows, sink, use_dictionary=repetitive, write_statistics=False, store_schema=False)
        data = memoryview(sink.getvalue())
        self._cache.put(key, item, data)
        self._copy(key, item, data)

    def _copy(self, key: Key, item: str, data: memoryview) -> None:
        path = Path(self._scratch, f"{key.day}.{key.kind}.{item}")
        path.write_bytes(data)
        self._copies[key, item] = str(path)


def _summaries() -> set[str]:
    """The tables that a view reads, or that nothing does. The rest are steps on the way to them."""
    tables = {name for name, definition in definitions().items() if definition.is_table}
    read = {name for definition in definitions().values() for name in definition.reads}
    ends = {*definitions()} - read
    return tables.intersection(required([*ends, "stops"], through_tables=False))


def _batches(slices: Iterable[Slice]) -> Iterator[list[Slice]]:
    """Small slices are built together, since each statement has its fixed cost."""
    batch: list[Slice] = []
    # The few traces that cross days are all gathered in one more pass over the files.
    for piece in sorted(slices, key=lambda piece: (len(piece.days) > 1, piece.key.day, piece.lowest)):
        crosses = len(piece.days) > 1
        if batch and (sum(p.spans for p in batch) + piece.spans > SLICE_SPANS or crosses != (len(batch[0].days) > 1)):
            yield batch
            batch = []
        batch.append(piece)
    if batch:
        yield batch


def _rows_by_slice(session: Session, table: str, slices: int) -> Iterator[pa.Table]:
    if slices == 1:
        yield session.table(f"SELECT * FROM {table}")
        return
    if "trace_key" in session.table(f"SELECT * FROM {table} LIMIT 0").column_names:
        homes = "batch USING (trace_key)"
    else:
        session.build(["run_facts"])
        homes = "(SELECT slice, run_key FROM run_facts JOIN batch USING (trace_key)) USING (run_key)"
    rows = session.table(f"SELECT slice, {table}.* FROM {table} JOIN {homes} ORDER BY slice")
    counts = {entry["values"]: entry["counts"] for entry in pc.value_counts(rows["slice"]).to_pylist()}
    rows, offset = rows.remove_column(0), 0
    for number in range(slices):
        yield rows.slice(offset, counts.get(number, 0))
        offset += counts.get(number, 0)
