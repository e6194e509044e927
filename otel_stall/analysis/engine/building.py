"""Builds the tables of one batch in a session of its own, and hands out each slice's rows."""

from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from otel_stall.analysis.catalog import before_runs, definitions, offered
from otel_stall.analysis.engine.batches import KINDS, Batch
from otel_stall.analysis.engine.session import Session, judged_at
from otel_stall.errors import InputError
from otel_stall.store.folder import SpanFile, Store


def supply(session: Session, store: Store, batch: Batch, max_stalls: int | None) -> None:
    """Define `batch`, which says what slice each trace is in, and `stored_spans`, which may have others too."""
    bounds = ", ".join(
        f"({number}, DATE '{piece.key.day}', {KINDS.index(piece.key.kind)}, {piece.lowest}, {piece.highest})"
        for number, piece in enumerate(batch.slices)
    )
    session.execute(
        f"""CREATE TEMP TABLE batch AS
        SELECT slice, trace_key
        FROM engine.homes JOIN (VALUES {bounds}) AS bounds(slice, first_day, kind, lowest, highest)
            USING (first_day, kind)
        WHERE trace_key BETWEEN lowest AND highest"""
    )
    within = ""
    if not any(piece.is_whole for piece in batch.slices):
        lowest, highest = min(piece.lowest for piece in batch.slices), max(piece.highest for piece in batch.slices)
        within = f"WHERE trace_key BETWEEN {lowest} AND {highest}"

    def spans(files: Sequence[SpanFile]) -> str:
        return f"SELECT {judged_at(max_stalls)} FROM {session.scan(store, [f.path for f in files])}"

    sources = [f"{spans(batch.in_place)} {within}"] if batch.in_place else []
    if batch.copied:
        session.execute(f"CREATE TEMP TABLE copied AS {spans(batch.copied)} SEMI JOIN batch USING (trace_key) {within}")
        sources.append("SELECT * FROM copied")
    session.execute(f"CREATE TEMP VIEW stored_spans AS {' UNION ALL '.join(sources)}")
    session.execute("SET SESSION parquet_metadata_cache = true")  # those in place are read a dozen times
    if batch.in_place and (unmerged := batch.unmerged()) is not None:
        condition = f"SEMI JOIN ({spans(unmerged)}) AS unmerged USING (trace_key)" if unmerged else "WHERE false"
        session.narrow("arrivals", condition)


def build(session: Session, batch: Batch, tables: Collection[str]) -> set[str]:
    """Build these tables, and return the names of all that are worth keeping."""
    session.build(tables if before_runs().issuperset(tables) else [*tables, *_offered_tables()])
    # Later questions will want the other tables too, but a second copy of many spans waits to be asked for.
    few = sum(piece.weight for piece in batch.slices) / 100
    extras = [name for name in _offered_tables() if name in session.sizes]
    return {*tables, *(name for name in extras if name not in before_runs() or session.sizes[name] < few)}


def _offered_tables() -> list[str]:
    return [name for name in offered() if name in definitions() and definitions()[name].is_sliced]


def rows_by_slice(session: Session, table: str, slices: int) -> Iterator[pa.Table]:
    """This also leaves out the other traces that were read along with the batch's."""
    columns = session.columns(table)
    if "trace_key" in columns:
        homes = "batch USING (trace_key)"
    elif "run_key" in columns and table not in before_runs():
        homes = "(SELECT slice, run_key FROM run_facts JOIN batch USING (trace_key)) USING (run_key)"
    else:
        raise InputError(f"`{table}` is a working step, which is not kept for a store of this size")
    rows = session.table(f"SELECT slice, {table}.* FROM {table} JOIN {homes}")
    numbers, rows = rows["slice"], rows.remove_column(0)
    if slices == 1:
        yield rows
        return
    counts = {entry["values"]: entry["counts"] for entry in pc.value_counts(numbers).to_pylist()}
    rows, offset = rows.take(pc.sort_indices(numbers)), 0
    for number in range(slices):
        yield rows.slice(offset, counts.get(number, 0))
        offset += counts.get(number, 0)
