"""Which slices are built together, and how their spans are read.

Each statement has a fixed cost, and a trace that crosses midnight has to be picked out of a second day's files, which
takes a pass over all their columns. So a batch takes several days in a row, and only its last pays for that.
"""

import datetime
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_stall.analysis.engine.cache import Key
from otel_stall.analysis.engine.listing import Listing
from otel_stall.store.folder import SpanFile
from otel_stall.store.layout import MERGED_FILE

KINDS = ("within", "overnight", "longer")
"""A slice holds the traces that begin on one day and lie within it, go on to the next, or go further."""
SLICES_IN_PLACE = 2.5
"""How many full slices a batch holds if it leaves their spans in the files. If it copies them, it holds one."""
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
    """Whether nearly all its spans were stamped. Placing the others takes copies of them."""

    @property
    def is_whole(self) -> bool:
        return self.highest - self.lowest == 2**64 - 1


class Batch(NamedTuple):
    """Slices with one range of `trace_key`."""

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


def batches(slices: Iterable[Slice], listing: Listing, is_local: bool, max_weight: int, threads: int) -> list[Batch]:
    found = []
    for _, of_range in itertools.groupby(sorted(slices, key=_place), lambda piece: _place(piece)[:2]):
        days = {day: list(pieces) for day, pieces in itertools.groupby(of_range, lambda piece: piece.key.day)}
        in_place = {day for day in days if is_local and _reads_in_place(days[day], listing.days[day])}
        loads = [
            sum(piece.weight / (SLICES_IN_PLACE if day in in_place and piece.is_placed else 1) for piece in pieces)
            for day, pieces in days.items()
        ]
        groups = list(days.values())
        for stretch in _stretches(loads, max_weight, threads):
            found.append(_batch([piece for place in stretch for piece in groups[place]], in_place, listing))
    return found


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


def _stretches(loads: Sequence[float], max_load: int, threads: int) -> Iterator[range]:
    """Cut a row of loads into stretches that are about equal, and enough to keep every thread busy to the end."""
    count = -(-sum(loads) // max_load)
    if count > 1 or sum(loads) > max_load / SLICES_IN_PLACE:
        count += -count % threads
    share, first, held = sum(loads) / max(count, 1), 0, 0.0
    for place, load in enumerate(loads):
        if place > first and (held >= share or held + load > max_load):
            yield range(first, place)
            first, held = place, 0.0
        held += load
    yield range(first, len(loads))


def _batch(slices: list[Slice], in_place: Collection[datetime.date], listing: Listing) -> Batch:
    own = {piece.key.day for piece in slices if piece.key.day in in_place}
    reached = {day for piece in slices for day in piece.days}
    return Batch(slices, listing.files(own), listing.files(reached - own))
