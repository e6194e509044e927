"""A store's files at one moment, and which of its days a period needs."""

import datetime
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Self

from otel_stall.store.folder import SpanFile, Store, day_of

SILENCE_S = 6 * 3600
"""How far beyond a trace's known spans a query for a period looks for more of them.

A run's own span covers the run, however long. This is for the run whose own span never came.
"""
_MAX_LISTINGS = 10


@dataclass(frozen=True)
class Listing:
    days: dict[datetime.date, list[SpanFile]]
    outcomes: list[str]

    @classmethod
    def of(cls, store: Store) -> Self:
        """A listing takes time, and could pass a merged file's place too early and its sources' too late.

        So it counts only when nothing has gone since the one before.
        """
        listing = cls._once(store)
        for _ in range(_MAX_LISTINGS):
            earlier, listing = listing, cls._once(store)
            if earlier.paths() <= listing.paths():
                break
        return listing

    @classmethod
    def _once(cls, store: Store) -> Self:
        days: dict[datetime.date, list[SpanFile]] = {}
        for file in store.span_files():
            days.setdefault(file.day, []).append(file)
        return cls(days, store.outcome_files())

    def paths(self) -> set[str]:
        return {*(file.path for file in self.files(self.days)), *self.outcomes}

    def files(self, days: Iterable[datetime.date]) -> list[SpanFile]:
        return [file for day in sorted(days) for file in self.days.get(day, ())]

    def days_of(self, period_ns: range) -> set[datetime.date]:
        first, last = day_of(period_ns.start), day_of(period_ns.stop - 1)
        return {day for day in self.days if first <= day <= last}

    def days_in_reach(
        self, period_ns: range, extent_ns: Callable[[Collection[datetime.date]], tuple[int, int]]
    ) -> set[datetime.date]:
        """The days that may hold spans of the traces which have one on the period's own days.

        `extent_ns` gives the first start and the last end of those traces, as far as the given days tell.
        """
        days = self.days_of(period_ns)
        while days and len(days) < len(self.days):
            first_ns, last_ns = extent_ns(days)
            first_s, last_s = first_ns // 10**9 - SILENCE_S, last_ns // 10**9 + SILENCE_S
            near = {file.day for file in self.files(self.days) if file.first_s <= last_s and file.last_s >= first_s}
            if near <= days:
                break
            days |= near
        return days


def extent_query(spans: str, period_ns: range) -> str:
    """SQL for the first start and the last end of the traces that have a span in a period."""
    return f"""
        SELECT
            coalesce(min(start_ns), {period_ns.start}) AS first_ns,
            coalesce(max(start_ns + duration_ns), {period_ns.start}) AS last_ns
        FROM ({traces_query(spans, period_ns)}) AS traces
    """


def traces_query(spans: str, period_ns: range) -> str:
    """SQL for every span of the traces that have one in a period."""
    return f"""
        SELECT * FROM {spans} WHERE trace_key IN (
            SELECT trace_key FROM {spans} WHERE start_ns >= {period_ns.start} AND start_ns < {period_ns.stop}
        )
    """
