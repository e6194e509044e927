"""Builds the tables of `queries/views/` in slices of whole traces, so that time is linear and memory flat.

An index says on which days each trace has spans. The traces that lie within a day make that day's slice. Those that
go on to the next day, and those that go further, make a slice each, so that today's spans never disturb the bulk of
yesterday. A large slice is cut into ranges of `trace_key`, by which merged files are sorted. Every slice is
cached under the names of its files, its traces and the text of the SQL.
"""

import datetime
import functools
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from otel_stall.analysis.catalog import definitions
from otel_stall.analysis.engine.batches import KINDS, Batch, Slice, batches
from otel_stall.analysis.engine.building import build, offered_tables, rows_by_slice, share_to_place, supply
from otel_stall.analysis.engine.cache import Cache, Key, digest, encoded
from otel_stall.analysis.engine.listing import Listing
from otel_stall.analysis.engine.selection import Selection
from otel_stall.analysis.engine.session import Session, local_scan
from otel_stall.analysis.small_tables import table_of
from otel_stall.store.folder import Store

SLICE_WEIGHT = 1_000_000
"""The most that a slice holds. A span weighs 1, and more in a trace with no stamps: placing it takes copies."""
_UNSTAMPED_EXTRA = 2
_FEW_UNSTAMPED = 0.05
_FEW_TO_PLACE = 0.2
_LAYOUT = 4
"""Raise this when a change in this file, or in `building`, changes what an entry holds."""

_INDEXES = {
    "counts": "count(*) AS spans, CASE WHEN count(origin) = 0 THEN count(*) ELSE 0 END AS unstamped",
    "times": "min(start_ns) AS first_ns, max(start_ns + duration_ns) AS last_ns",
}
"""What is kept of each trace on each day. Only a query for a period needs the times."""
_HOMES = """
    WITH crossing AS (SELECT trace_key FROM {scan} GROUP BY trace_key HAVING count(*) > 1)
    SELECT trace_key, day AS first_day, day AS last_day, 0 AS kind, spans, unstamped
    FROM {scan} ANTI JOIN crossing USING (trace_key)
    WHERE {is_own}
    UNION ALL
    SELECT trace_key, min(day), max(day), least(max(day) - min(day), 2), sum(spans)::BIGINT, sum(unstamped)::BIGINT
    FROM {scan} SEMI JOIN crossing USING (trace_key)
    GROUP BY trace_key
    HAVING bool_or({is_own})
"""
_SIZES = """
    SELECT
        first_day, kind, max(last_day) AS last_day, sum(spans)::BIGINT AS spans, sum(unstamped)::BIGINT AS unstamped,
        count(*) AS traces, bit_xor(trace_key) AS traces_key
    FROM ({homes})
    GROUP BY ALL
"""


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
        self._max_weight = SLICE_WEIGHT if store.is_local else SLICE_WEIGHT // 3  # what comes from S3 is copied whole
        period = selection.period_ns
        self._own_days = set(listing.days) if period is None else listing.days_of(period)
        self.days = self._own_days if period is None else listing.days_in_reach(period, self._extent_ns)
        """Those that the selected traces may have spans on."""
        indexes = [self._index_key(day) for day in sorted(self.days)]
        self._plan_key = Key(min(self._own_days), "plan", digest([self._is_own(), *indexes]))
        self._slices = list(self._plan())
        current = [self._plan_key, *self._index_keys.values(), *(piece.key for piece in self._slices)]
        self._cache.tidy(current, self._own_days, listing.days)

    def has_traces(self) -> bool:
        return bool(self._slices)

    def weights_of(self, traces: str) -> dict[datetime.date, int]:
        """The days on which the traces in this table have spans, and the weight of those."""
        scan = self._indexes(self.days, "counts")
        weight = f"spans + {_UNSTAMPED_EXTRA} * unstamped"
        select = f"SELECT day, sum({weight}) FROM {scan} SEMI JOIN {traces} USING (trace_key) GROUP BY day"
        return dict(self._session.rows(select))

    def scans(self, tables: Collection[str]) -> dict[str, str]:
        """What to write after FROM for each of these tables."""
        if not tables:
            return {}

        def is_cached(piece: Slice) -> bool:
            return all(self._has(piece, table) for table in tables)

        with ThreadPoolExecutor(self._session.threads()) as pool:
            found = list(pool.map(is_cached, self._slices))
        stale = [piece for piece, is_found in zip(self._slices, found, strict=True) if not is_found]
        if stale:
            self._build_all(stale, tables)
        return {table: self._scan(self._slices, table) for table in tables}

    def _plan(self) -> Iterator[Slice]:
        rule = digest([_LAYOUT, *(definition[:3] for definition in definitions().values())])
        if not self._fetch(self._plan_key, "sizes"):
            self._keep(self._plan_key, "sizes", self._session.table(_SIZES.format(homes=self._homes())))
        rows = self._session.rows(f"FROM {local_scan([self._copies[self._plan_key, 'sizes']])} ORDER BY ALL")
        parts: dict[datetime.date, int] = {}
        for first, kind, last, spans, unstamped, *traces in rows:
            days = frozenset(day for day in self.days if first <= day <= last)
            state = digest([rule, self._max_weight, traces, *map(self._index_key, sorted(days))])
            weight = spans + _UNSTAMPED_EXTRA * unstamped
            is_placed = unstamped < spans * _FEW_UNSTAMPED
            # Halving gives neighbouring days, and the kinds of one day, the same ranges.
            parts[first] = count = max(parts.get(first, 1), 1 << ((weight - 1) // self._max_weight).bit_length())
            for part in range(count):
                lowest, beyond = (2**64 * edge // count - 2**63 for edge in (part, part + 1))
                yield Slice(Key(first, KINDS[kind], state), days, lowest, beyond - 1, weight // count, is_placed)

    def _extent_ns(self, days: Collection[datetime.date]) -> tuple[int, int]:
        scan = self._indexes(days, "times")
        [(first_ns, last_ns)] = self._session.rows(
            f"""SELECT min(first_ns), max(last_ns)
            FROM {scan} SEMI JOIN (SELECT trace_key FROM {scan} WHERE {self._is_own()}) AS own USING (trace_key)"""
        )
        return first_ns or 0, last_ns or 0

    def _homes(self) -> str:
        """A query with a row for each trace that has a span on the selection's own days."""
        return _HOMES.format(scan=self._indexes(self.days, "counts"), is_own=self._is_own())

    def _is_own(self) -> str:
        return f"day BETWEEN DATE '{min(self._own_days)}' AND DATE '{max(self._own_days)}'"

    def _index_key(self, day: datetime.date) -> Key:
        if day not in self._index_keys:
            files = [(os.path.basename(file.path), file.size_bytes) for file in self._listing.days[day]]
            self._index_keys[day] = Key(day, "traces", digest([_LAYOUT, *files]))
        return self._index_keys[day]

    def _indexes(self, days: Collection[datetime.date], index: str) -> str:
        """What to write after FROM for one of the `_INDEXES` of these days."""
        if missing := [day for day in sorted(days) if not self._fetch(self._index_key(day), index)]:
            self._session.share_out(lambda day: self._index(day, index), missing)
        return local_scan([self._copies[self._index_keys[day], index] for day in sorted(days)])

    def _index(self, day: datetime.date, index: str) -> None:
        with closing(self._session.sibling()) as session:
            scan = session.scan(self._store, [file.path for file in self._listing.days[day]])
            select = f"SELECT trace_key, DATE '{day}' AS day, {_INDEXES[index]} FROM {scan} GROUP BY trace_key"
            self._keep(self._index_keys[day], index, session.table(select))

    def _build_all(self, slices: Sequence[Slice], tables: Collection[str]) -> None:
        if not self._has_homes:
            self._session.execute(
                f"""CREATE OR REPLACE TABLE engine.homes AS
                SELECT first_day, kind, trace_key FROM ({self._homes()}) ORDER BY ALL"""
            )
            self._has_homes = True
        work = batches(slices, self._listing, self._store.is_local, self._max_weight, self._session.threads())
        with self._session.joins_as_written():
            self._session.share_out(lambda batch: self._build(batch, tables), work)

    def _build(self, batch: Batch, tables: Collection[str]) -> None:
        with closing(self._session.sibling()) as session:
            supply(session, self._store, batch, self._max_stalls)
            cached = {table for table in offered_tables() if all(self._has(piece, table) for piece in batch.slices)}
            for table in cached:
                session.hold(table, self._scan(batch.slices, table))
            if share_to_place(session) < _FEW_TO_PLACE or not any(piece.is_placed for piece in batch.slices):
                for table in build(session, batch, tables) - cached:
                    for piece, rows in zip(batch.slices, rows_by_slice(session, table, len(batch.slices)), strict=True):
                        self._keep(piece.key, self._item(piece, table), rows)
                return
        # The stamps in these traces promised too much, and so the batch is too large.
        unplaced = [piece._replace(is_placed=False) for piece in batch.slices]
        for smaller in batches(unplaced, self._listing, self._store.is_local, self._max_weight, threads=1):
            self._build(smaller, tables)

    def _item(self, piece: Slice, table: str) -> str:
        return f"{piece.lowest + 2**63:x}-{piece.highest + 2**63:x}.{self._max_stalls or 'recorded'}.{table}"

    def _has(self, piece: Slice, table: str) -> bool:
        return self._fetch(piece.key, self._item(piece, table))

    def _scan(self, slices: Sequence[Slice], table: str) -> str:
        return local_scan([self._copies[piece.key, self._item(piece, table)] for piece in slices])

    def _fetch(self, key: Key, item: str) -> bool:
        if (key, item) not in self._copies and self._cache.fetch(key, item, path := self._path(key, item)):
            self._copies[key, item] = str(path)
        return (key, item) in self._copies

    def _keep(self, key: Key, item: str, rows: pa.Table) -> None:
        if (key, item) not in self._copies:  # one that is there may be a link to the cache's own file
            path = self._path(key, item)
            path.write_bytes(encoded(rows) if len(rows) else _encoded_empty(rows.schema))
            self._cache.put(key, item, path)
            self._copies[key, item] = str(path)

    def _path(self, key: Key, item: str) -> Path:
        return Path(self._scratch, f"{key.day}.{key.kind}.{item}")


@functools.lru_cache(maxsize=32)
def _encoded_empty(schema: pa.Schema) -> bytes:
    return encoded(table_of([], schema))
