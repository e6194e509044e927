"""Builds the tables of one batch in a session of its own, and hands out each slice's rows."""

from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from otel_stall.analysis.catalog import before_runs, definitions, offered, required
from otel_stall.analysis.engine.batches import KINDS, Batch
from otel_stall.analysis.engine.session import Session, judged_at
from otel_stall.errors import InputError
from otel_stall.store.folder import SpanFile, Store

_IDENTITY = "trace_key, span_id, start_ns, ingested_ns"


def supply(session: Session, store: Store, batch: Batch, max_stalls: int | None) -> None:
    """Define `batch`, which says what slice each trace is in, and `stored_spans`, which may have others too."""
    copied_days = {file.day for file in batch.copied}
    bounds = ", ".join(
        f"({number}, DATE '{piece.key.day}', {KINDS.index(piece.key.kind)}, {piece.lowest}, {piece.highest}, "
        f"{not copied_days.isdisjoint(piece.days)})"
        for number, piece in enumerate(batch.slices)
    )
    session.execute(
        f"""CREATE TEMP TABLE batch AS
        SELECT slice, trace_key, is_copied
        FROM engine.homes JOIN (VALUES {bounds}) AS bounds(slice, first_day, kind, lowest, highest, is_copied)
            USING (first_day, kind)
        WHERE trace_key BETWEEN lowest AND highest"""
    )
    within = ""
    if not any(piece.is_whole for piece in batch.slices):
        lowest, highest = min(piece.lowest for piece in batch.slices), max(piece.highest for piece in batch.slices)
        within = f"WHERE trace_key BETWEEN {lowest} AND {highest}"

    def scan(files: Sequence[SpanFile]) -> str:
        return session.scan(store, [file.path for file in files])

    session.execute("SET SESSION parquet_metadata_cache = true")  # those in place are read several times
    columns, sources = judged_at(max_stalls), []
    if batch.in_place:
        row_id = "(file_index::BIGINT << 32) | file_row_number"
        sources.append(f"SELECT {columns}, {row_id} AS row_id FROM {scan(batch.in_place)} {within}")
    if batch.copied:
        session.execute(
            f"""CREATE TEMP TABLE copied AS SELECT {columns} FROM {scan(batch.copied)}
            SEMI JOIN (SELECT trace_key FROM batch WHERE is_copied) AS wanted USING (trace_key) {within}"""
        )
        sources.append("SELECT *, ~rowid AS row_id FROM copied")
    session.execute(f"CREATE TEMP VIEW stored_rows AS {' UNION ALL '.join(sources)}")
    session.execute("CREATE TEMP VIEW stored_spans AS SELECT * EXCLUDE (row_id) FROM stored_rows")

    arrivals = f"SELECT {_IDENTITY}, row_id FROM stored_rows"
    unmerged = batch.unmerged() if batch.in_place else None
    if unmerged:
        for key in ("span_id", "trace_key"):  # one after the other is quicker than both at once
            arrivals += f" SEMI JOIN (FROM {scan(unmerged)}) AS unmerged_{key} USING ({key})"
    elif unmerged is not None:
        arrivals += " WHERE false"
    session.redefine("arrivals", arrivals, is_table=unmerged is not None)
    # The other traces would look like runs with parts missing, which are dear.
    totals = f"SELECT * FROM ({definitions()['run_totals'].select}) AS totals SEMI JOIN batch USING (trace_key)"
    session.redefine("run_totals", totals, is_table=True)


def share_to_place(session: Session) -> float:
    """Take the first steps, and tell how many of the batch's traces need placing."""
    _drop_copies_by_row(session)
    _skip_needless_placing(session)
    if not session.sizes.get("loose_traces"):
        return 0.0
    select = "SELECT avg((loose_traces.trace_key IS NOT NULL)::INT) FROM batch LEFT JOIN loose_traces USING (trace_key)"
    return float(session.rows(select)[0][0] or 0)


def build(session: Session, batch: Batch, tables: Collection[str]) -> set[str]:
    """Build these tables, and return the names of all that are worth keeping."""
    wanted = {*tables, *_companions(batch, tables)}
    for name in _last_tables():  # their rows go straight to the cache
        session.redefine(name, definitions()[name].select, is_table=False)
    session.build(wanted)
    if not before_runs().issuperset(wanted):
        runs = "run_facts" if "run_facts" in session.sizes else "run_totals"
        session.execute(
            f"CREATE TEMP TABLE run_slices AS SELECT slice, run_key FROM {runs} JOIN batch USING (trace_key)"
        )
    # A second copy of many spans waits to be asked for.
    few = sum(piece.weight for piece in batch.slices) / 100
    extras = [name for name in offered_tables() if name in wanted or name in session.sizes]
    return {*tables, *(name for name in extras if name not in before_runs() or session.sizes[name] < few)}


def offered_tables() -> list[str]:
    return [name for name in offered() if name in definitions() and definitions()[name].is_sliced]


def _last_tables() -> set[str]:
    """Those that no other table of a batch is built from."""
    read = required({name for table in offered_tables() for name in definitions()[table].reads}, through_tables=True)
    return set(offered_tables()).difference(read)


def _drop_copies_by_row(session: Session) -> None:
    """Every pass over `spans` leaves out the copies. By row number that takes half of what it does by identity."""
    session.build(["copies", "twins"])
    spans = "SELECT * EXCLUDE (row_id) FROM stored_rows"
    if session.sizes["copies"]:
        session.build(["arrivals"])
        session.execute(f"CREATE TEMP TABLE stale AS SELECT row_id FROM arrivals SEMI JOIN copies USING ({_IDENTITY})")
        spans += " ANTI JOIN stale USING (row_id)"
    session.redefine("spans", f"{spans} UNION ALL FROM twins" if session.sizes["twins"] else spans, is_table=False)


def _skip_needless_placing(session: Session) -> None:
    """Just to plan the steps that would place nothing takes a twentieth of the whole time."""
    session.build(["loose_groups", "stamped_members"])
    session.execute("CREATE TEMP TABLE no_members AS SELECT * FROM stamped_members LIMIT 0")
    if session.sizes["loose_groups"]:
        session.build(["loose_traces"])
    if not session.sizes.get("loose_traces") and "placed" not in session.sizes:
        session.hold("placed", "no_members")
    if not session.sizes.get("model_parents"):
        session.hold("near_models", "no_members")
        session.redefine("run_spans", "FROM members", is_table=False)
    if session.sizes.get("placed") == 0:
        session.redefine("members", definitions()["stamped_members"].select, is_table=False)


def _companions(batch: Batch, tables: Collection[str]) -> list[str]:
    """The tables that later questions will want, and that would cost much more then than now."""
    if before_runs().issuperset(tables):
        return []
    spans_are_cheap = batch.in_place and all(piece.is_placed for piece in batch.slices)
    if spans_are_cheap and set(tables) <= set(required(["run_facts"], through_tables=True)):
        return ["run_facts"]  # pricing the stops can wait, and will then start from the rule's verdicts
    return offered_tables()


def rows_by_slice(session: Session, table: str, slices: int) -> Iterator[pa.Table]:
    """This also leaves out the other traces that were read along with the batch's."""
    columns = session.columns(table)
    if "trace_key" in columns:
        homes = "batch USING (trace_key)"
    elif "run_key" in columns and table not in before_runs():
        homes = "run_slices USING (run_key)"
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
