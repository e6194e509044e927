"""A query that uses no price leaves the stops unpriced, and no query can tell."""

import shutil

import pytest

from benchmarks.fleet import write_fleet
from otel_stall.analysis.engine import Selection, batches, open_engine, pricing
from otel_stall.analysis.engine.session import Session
from otel_stall.store.folder import Store
from tests.engine.stores import answer, bare_shell, rows
from tests.support import cli

RULE = "SELECT run_id, agent, model, calls, peak_stalls, reason, stall_reason, outcome FROM runs"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("fleet"))
    write_fleet(store, runs=200, days=2)
    return store, bare_shell(store)


@pytest.fixture
def store(fleet, sliced, monkeypatch):
    monkeypatch.setattr(batches, "_SMALL_FILE_BYTES", 0)
    shutil.rmtree(f"{fleet[0].root}/cache", ignore_errors=True)
    return fleet[0]


@pytest.fixture
def built(monkeypatch):
    """The name of each table that is computed."""
    names, define = [], Session._define

    def recorded(self, name, select, is_table):
        names.extend([name] * is_table)
        define(self, name, select, is_table)

    monkeypatch.setattr(Session, "_define", recorded)
    return names


def test_pricing_waits_to_be_asked_for_and_then_starts_from_the_verdicts(store, fleet, built):
    assert sorted(answer(store, RULE)) == sorted(fleet[1].sql(RULE).fetchall())
    assert "verdicts" in built
    assert "stops" not in built

    built.clear()
    for view in ("runs", "agent_stops", "run_agents"):
        expected = rows(fleet[1].sql(f"FROM {view}").to_arrow_table())
        assert sorted(map(repr, answer(store, f"FROM {view}"))) == sorted(map(repr, expected))
    assert "stops" in built
    assert not {"outline", "candidate_steps", "verdicts", "run_facts"} & set(built)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(calls_after) FROM runs",
        "SELECT sum(calls_wasted) FROM stalled_runs",
        "SELECT count(*) FROM first_stops",
        # None of these names a price.
        "SELECT count(#19) FROM runs",
        "SELECT count(*) FILTER (CAST(r AS VARCHAR) LIKE '%_after'': 1%') FROM runs AS r",
        "SELECT count(COLUMNS('^stop')) FROM runs",
        "SELECT count(*) FROM (FROM runs UNION FROM runs)",
        "SELECT count(s) FROM runs AS r(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, rr, s)",
    ],
)
def test_however_a_query_comes_by_a_price_it_is_the_real_one(store, fleet, built, sql):
    [(expected,)] = fleet[1].sql(sql).fetchall()
    with open_engine(store) as engine:
        engine.query(RULE)
        assert "stops" not in built
        assert rows(engine.query(sql)) == [(expected,)]
    assert expected
    assert "stops" in built


def test_runs_can_be_selected_by_a_price(store, fleet):
    [(call, runs)] = fleet[1].sql("SELECT stop_call, count(*) FROM runs GROUP BY 1 ORDER BY 1 LIMIT 1").fetchall()
    assert answer(store, "SELECT count(*) FROM runs", Selection(where={"stop_call": str(call)})) == [(runs,)]


def test_the_unpriced_view_has_the_same_columns(store, fleet):
    shell = fleet[1]
    assert shell.sql(f"DESCRIBE {pricing.NO_STOPS}").fetchall() == shell.sql("DESCRIBE first_stops").fetchall()
    assert answer(store, "DESCRIBE runs") == shell.sql("DESCRIBE runs").fetchall()


@pytest.mark.parametrize("command", ["report", "tune", "doctor"])
def test_a_command_that_prices_builds_all_in_one_go(store, built, command):
    assert cli(command, "--store", store.root).exit_code in (0, 1)
    assert built.count("stops") == built.count("verdicts") == built.count("arrivals") > 0
