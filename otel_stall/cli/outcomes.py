"""`otel-stall outcomes`"""

from collections import Counter

import click

from otel_stall.cli.file_options import (
    chosen_sources,
    counted,
    files_argument,
    outcome_file_options,
    skipped_text,
    warn,
)
from otel_stall.cli.options import store_option
from otel_stall.intake.reading import Options

_RUNS_BY_ID = """
WITH ids AS (
    SELECT run_id AS id FROM runs
    UNION ALL
    SELECT trace_id FROM runs WHERE trace_id <> run_id
)
SELECT id, count(*) AS runs FROM ids SEMI JOIN wanted USING (id) GROUP BY id
"""


@click.command("outcomes")
@files_argument
@store_option
@outcome_file_options
def command(files: tuple[str, ...], store: str, options: Options) -> None:
    """Record which runs succeeded. The latest outcome for a run wins.

    A FILE is a table (CSV, TSV, JSON Lines or Parquet) with a run_id or trace_id, and an outcome such as
    success, failure, true or 0.

    \b
    Example:
      otel-stall outcomes graded.csv --store stalls
    """
    import pyarrow as pa

    from otel_stall.analysis.engine import open_engine
    from otel_stall.intake.outcomes import Outcomes
    from otel_stall.store.folder import Store

    target = Store(store)
    target.check_format()
    outcomes = Outcomes()
    outcomes.read(chosen_sources(files), options, warn)
    runs_by_id: dict[str, int] = {}
    if not target.span_files():
        warn(f"{store}: no spans here yet; check --store, or add some with `otel-stall ingest`")
    elif ids := outcomes.possible_ids():
        with open_engine(target) as engine:
            found = engine.query(_RUNS_BY_ID, {"wanted": pa.table({"id": ids})})
        runs_by_id = dict(zip(found["id"].to_pylist(), found["runs"].to_pylist(), strict=True))

    table = outcomes.table(runs_by_id)
    if len(table):
        target.write_outcomes(table)
    ids = table["id"].to_pylist()
    if unknown := [id for id in ids if id not in runs_by_id]:
        warn(f"no run matches {_some(unknown)}; the outcome will apply if such a run is added later")
    if shared := [id for id in ids if runs_by_id.get(id, 0) > 1]:
        warn(f"several runs match {_some(shared)}, and all of them get the outcome")
    kinds = Counter(table["outcome"].to_pylist())
    click.echo(
        f"Recorded {counted(len(ids), 'outcome')} ({kinds['success']:,} success, {kinds['failure']:,} failure), "
        f"{len(ids) - len(unknown):,} for runs in the store. {skipped_text(outcomes.skipped)}",
        err=True,
    )


def _some(ids: list[str]) -> str:
    shown = ", ".join(f'"{id:.80}"' for id in ids[:5])
    return f"{counted(len(ids), 'id')} ({shown}{', ...' if len(ids) > 5 else ''})"
