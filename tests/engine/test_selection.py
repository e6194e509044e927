import datetime

import pyarrow as pa
import pytest

from otel_stall.analysis.engine import Selection, duck, open_engine
from otel_stall.errors import InputError
from tests.engine.stores import RUNS, answer, day, rows, run, stored

ODD = 'it\'s "odd" \\ ${x} %; --\n'


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("selection")
    stored(folder / "odd [1]'s x", run("a neighbour that a pattern would match", "a"))
    return stored(
        folder / "odd [1]'s *",
        run("early", "abc", "2026-03-01T09:00", agent="coder", outcome="success"),
        run("overnight", "aaaa", "2026-03-01T23:59:45", agent="triage", labels={"tenant": ODD, ODD: "x"}),
        run("midnight", "ab", "2026-03-02T00:00", agent="triage", labels={"tenant": "b"}),
        run("undated", "aaa", None, agent="coder"),
    )


@pytest.fixture(params=["in memory", "in slices"])
def either(request, monkeypatch):
    if request.param == "in slices":
        monkeypatch.setattr(duck, "SMALL_BYTES", 0)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (day(1), [("early", 3, None), ("overnight", 4, 3)]),
        (day(2), [("midnight", 2, None)]),
        (day(9), []),
        (Selection(until=datetime.datetime.fromisoformat("2026-03-01T12:00+02:00")), [("early", 3, None)]),
        (Selection(where={"agent": "coder", "calls": "3", "outcome": "success"}), [("early", 3, None)]),
        (Selection(where={"tenant": ODD, ODD: "x"}, max_stalls=3), [("overnight", 4, 4)]),
        (Selection(where={"labels.unheard of": "x"}), []),
    ],
)
def test_runs_are_chosen_and_then_read_whole(store, either, selection, expected):
    with open_engine(store, selection) as engine:
        assert rows(engine.query(RUNS)) == expected
        calls = sum(calls for _, calls, _ in expected)
        counts = "SELECT (SELECT count(*) FROM calls) AS calls, (SELECT count(*) FROM turns) AS turns"
        assert rows(engine.query(counts)) == [(calls, calls)]
        assert rows(
            engine.query("SELECT count(*) FROM agent_stops WHERE run_key NOT IN (SELECT run_key FROM runs)")
        ) == [(0,)]


def test_an_unknown_name_gets_the_nearest_one(store):
    with pytest.raises(InputError, match=r"'tenent' is not a column.*did you mean 'tenant'"):
        open_engine(store, Selection(where={"tenent": "b"}))


def test_only_narrows_for_a_while(store, either):
    with open_engine(store, Selection(where={"agent": "triage"})) as engine:
        keys = dict(rows(engine.query("SELECT run_id, run_key FROM runs")))
        for name, calls in (("overnight", 4), ("midnight", 2)):
            with engine.only([keys[name], 7]):
                assert rows(engine.query("SELECT run_id, count(*) FROM calls GROUP BY 1")) == [(name, calls)]
        assert rows(engine.query("SELECT count(*) FROM calls")) == [(6,)]


def test_users_sql(store):
    with open_engine(store) as engine:
        assert rows(engine.query('select count(*) from "Runs", (from turns limit 2)')) == [(8,)]
        assert {"calls", "turns", "runs"} <= set(engine.query("SHOW TABLES")["name"].to_pylist())
        assert "stop_call" in engine.query("DESCRIBE runs")["column_name"].to_pylist()
        for sql, message in (("SELEC 1", "syntax"), ("SELECT nope FROM runs", "nope"), ("-- nothing", "no rows")):
            with pytest.raises(InputError, match=message):
                engine.query(sql)


def test_a_given_table_stands_in_for_a_view_in_that_query_alone(store):
    sql = "SELECT max(max_stalls) FROM thresholds"
    with open_engine(store) as engine:
        usual = rows(engine.query(sql))
        assert rows(engine.query(sql, {"thresholds": pa.table({"max_stalls": [77]})})) == [(77,)]
        assert rows(engine.query(sql)) == usual


def test_a_wrong_engine_or_amount_of_memory_is_named(store, monkeypatch):
    with pytest.raises(InputError, match="choose duckdb, spark"):
        answer(store, engine="sparc")
    monkeypatch.setenv("OTEL_STALL_MEMORY", "lots")
    with pytest.raises(InputError, match="OTEL_STALL_MEMORY"):
        answer(store)
