"""Traces that are spared placing get the very rows that placing would give them."""

import itertools
import random

from otel_stall.analysis.catalog import QUERIES
from otel_stall.store.schema import Row, trace_columns
from tests.engine.stores import bare_shell, stored

EVERY_TRACE = "CREATE OR REPLACE TEMP TABLE loose_traces AS SELECT DISTINCT trace_key FROM spans"


def random_trace(number, rng):
    """Mostly what a processor or an adapter leaves, with now and then something that only placing gets right."""
    trace, ids, origin = trace_columns(number), itertools.count(1), rng.choice(["processor", "processor", "adapter"])
    rows = []

    def add(parent, role, stamped=False, **columns):
        span_id = next(ids)
        if stamped:
            columns |= {"origin": origin, "run_key": number, "scope_key": number * 1000 + span_id}
        columns |= {"agent": rng.choice([None, role]), "max_stalls": span_id, "window_turns": span_id + 1}
        row = Row(*trace, span_id, parent and parent.span_id, 10**18 + span_id, rng.choice([2, 1000]), role, **columns)
        namesake = row._replace(start_ns=row.start_ns + 500)
        rows.extend(rng.choices([[row], [], [row, namesake]], [50, 1, role in ("agent", "step")])[0])
        return row

    top = None
    for role in rng.choice([[], [], ["other"], ["agent"], ["other", "agent"]]):
        top = add(top, role)
    agent = add(top, "agent", stamped=rng.random() < 0.95)
    for _ in range(rng.randrange(4)):
        parent = rng.choices([agent, top], [30, 1])[0]
        for role in rng.choices([[], ["step"], ["other"], ["other", "step"], ["model"], ["agent"]], [9, 9, 9, 1, 1, 1])[
            0
        ]:
            parent = add(parent, role)
        usage = {"input_tokens": 100, "output_tokens": 10, "library_key": rng.choices([1, 2], [20, 1])[0]}
        add(parent, "model", scope_hint=rng.choice([None, 7]), **usage)
        if rng.random() < 0.5:
            add(parent, "tool", tool="look", recovered="reply", call_id=rng.randrange(99), library_key=1)
        if rng.random() < 0.8:
            call = add(parent, "tool", stamped=rng.random() < 0.95, tool=rng.choice(["look", "save"]))
            agent = add(call, "agent", stamped=True) if rng.random() < 0.2 else agent
    if rng.random() < 0.1:
        add(agent, "agent")
    return rows


def test_random_traces_get_the_same_rows_when_all_are_placed(tmp_path):
    rng = random.Random(0)
    shell = bare_shell(stored(tmp_path, *(random_trace(number, rng) for number in range(1, 3000))))
    quick = sorted(map(repr, shell.sql("FROM run_spans").fetchall()))
    [(near, placed, spared)] = shell.sql(
        """SELECT (SELECT count(*) FROM near_models), (SELECT count(*) FROM placed),
            (SELECT count(*) FROM loose_groups ANTI JOIN loose_traces USING (trace_key) WHERE role <> 'model')"""
    ).fetchall()
    assert min(near, placed, spared) > 500

    shell.execute(EVERY_TRACE)
    for path in sorted((QUERIES / "views").glob("2*.sql")):
        shell.execute(path.read_text())
    assert shell.sql("SELECT count(*) FROM near_models").fetchall() == [(0,)]
    assert sorted(map(repr, shell.sql("FROM run_spans").fetchall())) == quick
