"""Which slices are built together, and how their spans are read.

Each statement has a fixed cost, and a trace that crosses midnight has to be picked out of a second day's files, which
takes a pass over all their columns. So a batch takes several days in a row, and only its last pays for that.
"""

import datetime
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_stall.analysis.engine.cache import Key
from otel_stall.analysis.engine.listing import Listing
from otel_stall.store.folder import SpanFile
from otel_stall.store.layout import MERGED_FILE

KINDS = ("within", "overnight", "longer")
"""A slice holds the traces that begin on one day and lie within it, go on to the next, or go further."""
_SLICES_IN_PLACE = 3.5
"""How many full slices a batch holds if it leaves their spans in the files. If it copies them, it holds one.

More would gain nothing: its hash tables would outgrow the processor's cache.
"""
_SMALL_FILE_BYTES = 150_000
_MOSTLY = 0.9


class Slice(NamedTuple):
    key: Key
    days: frozenset[datetime.date]
    lowest: int
    highest: int
    """The range of `trace_key`, inclusive."""
    weight: int
    is_placed: bool
    """Whether nearly all its spans are in traces with stamps, which seldom need placing."""

    @property
    def is_whole(self) -> bool:
        return self.highest - self.lowest == 2**64 - 1


class Batch(NamedTuple):
    slices: list[Slice]
    in_place: list[SpanFile]
    """These are read where they are, whenever a statement wants some of their columns."""
    copied: list[SpanFile]
    """From these, the batch's traces are copied into memory once."""

    def unmerged(self) -> list[SpanFile] | None:
        """Files that hold a copy of every span that is stored twice, or `None` if they would be much of the batch.

        Copies start at the same time and so on the same day, and a merged file holds no span twice.
        """
        files = sorted([*self.in_place, *self.copied], key=lambda file: file.size_bytes)
        largest = {file.day: file for file in files if MERGED_FILE.search(file.path)}
        others = [file for file in files if largest.get(file.day) != file]
        return others if _size(others) < _size(files) / 3 else None


class _Day(NamedTuple):
    """Slices of one day that stay together."""

    slices: list[Slice]
    in_place: bool

    @property
    def load(self) -> float:
        return sum(
            piece.weight / (_SLICES_IN_PLACE if self.in_place and piece.is_placed else 1) for piece in self.slices
        )


def batches(slices: Iterable[Slice], listing: Listing, is_local: bool, max_weight: int, threads: int) -> list[Batch]:
    rows: list[list[_Day]] = []
    strays: list[_Day] = []
    for _, of_range in itertools.groupby(sorted(slices, key=_place), lambda piece: _place(piece)[:2]):
        rows.append([])
        for day, of_day in itertools.groupby(of_range, lambda piece: piece.key.day):
            pieces = list(of_day)
            if is_local and _reads_in_place(pieces, listing.days[day]):
                rows[-1].append(_Day(pieces, in_place=True))
            else:
                for piece in pieces:
                    (rows[-1] if piece.key.kind == "within" else strays).append(_Day([piece], in_place=False))
    # The other traces that cross days are all gathered in one more pass over the files. It is long, so it goes first.
    strays.sort(key=lambda day: day.slices[0].key.day)
    return [_batch(days, listing) for row in (strays, *rows) if row for days in _stretches(row, max_weight, threads)]


def _place(piece: Slice) -> tuple[int, int, datetime.date]:
    return piece.lowest, piece.highest, piece.key.day


def _size(files: Iterable[SpanFile]) -> int:
    return sum(file.size_bytes for file in files)


def _reads_in_place(of_day: Sequence[Slice], files: Sequence[SpanFile]) -> bool:
    """Reading a few columns several times beats copying them all once, if little else has to be read with them."""
    merged = [file for file in files if MERGED_FILE.search(file.path)]
    return (
        any(piece.key.kind == "within" for piece in of_day)
        and _size(files) > len(files) * _SMALL_FILE_BYTES
        and (of_day[0].is_whole or _size(merged) > _MOSTLY * _size(files))
    )


def _stretches(days: Sequence[_Day], max_load: int, threads: int) -> Iterator[list[_Day]]:
    """Cut a row of days into stretches of about equal load, enough of them to keep every thread busy to the end."""
    total = sum(day.load for day in days)
    count = math.ceil(total / max_load)
    if total > max_load / _SLICES_IN_PLACE:  # less is not worth a second batch's fixed cost
        count += -count % threads
    stretch: list[_Day] = []
    held = 0.0
    for day in days:
        if stretch and (held * count > total or held + day.load > max_load):
            yield stretch
            stretch, held = [], 0.0
        stretch.append(day)
        held += day.load
    yield stretch


def _batch(days: Sequence[_Day], listing: Listing) -> Batch:
    slices = [piece for day in days for piece in day.slices]
    own = {day.slices[0].key.day for day in days if day.in_place}
    reached = {day for piece in slices for day in piece.days}
    return Batch(slices, listing.files(own), listing.files(reached - own))
