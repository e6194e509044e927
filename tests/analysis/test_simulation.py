"""Fleets drawn from a known truth go through the store, the SQL and the tuning.

The truth is the hardest there is: at max_stalls = 3 the false-stop share is only just over the budget.
"""

import random

import pyarrow as pa
import pytest

from otel_stall.analysis import Fleet
from otel_stall.rule.policy import Policy, may_halt
from otel_stall.store.folder import Store
from otel_stall.store.schema import table_of
from tests.analysis.fleets import run

FLEETS = 1000
"""The true rate of broken budgets here is about 3.5%, and it takes this many fleets to tell that from 5%."""
RUNS = 700


def true_false_stop_share(max_stalls, budget):
    return {2: 1.5 * budget, 3: 1.02 * budget, 4: 0.1 * budget}.get(max_stalls, 0)


def history(folder, budget, policy):
    """A fleet is a service. Runs are copies of a few real ones, with new keys."""
    random_numbers = random.Random(4)
    shapes = {(peak, outcome): ("a " * (peak + 1), outcome) for peak in range(5) for outcome in ("success", "failure")}
    shapes["halted"] = ("a a a", "failure")
    rows, places = [], {}
    for shape, (calls, outcome) in shapes.items():
        own = run("template", calls, outcome, recorded={"halted": shape == "halted"})
        places[shape] = range(len(rows), len(rows) + len(own))
        rows += own

    taken, keys, services, haltables = [], [], [], []
    for key in range(FLEETS * RUNS):
        outcome, luck = "success" if random_numbers.random() < 0.95 else "failure", random_numbers.random()
        if outcome == "success":
            peak = max([0] + [peak for peak in (2, 3, 4) if luck < true_false_stop_share(peak, budget)])
        else:
            peak = 4 if luck < 0.4 else 0
        haltable = may_halt(policy, str(key))
        own = places["halted" if haltable and peak >= policy.max_stalls else (peak, outcome)]
        taken += own
        keys += [key * 0x9E3779B97F4A7C15 % 2**64 - 2**63] * len(own)
        services += [str(key // RUNS)] * len(own)
        haltables += [haltable] * len(own)

    table = table_of(rows).take(taken)
    replaced = {"trace_key": keys, "run_key": keys, "scope_key": keys, "service": services, "haltable": haltables}
    for name, values in replaced.items():
        field = table.schema.field(name)
        table = table.set_column(table.schema.get_field_index(name), field, pa.array(values, field.type))
    Store(folder).write_spans(table)
    return folder


@pytest.mark.parametrize(
    ("budget", "policy"),
    [(0.01, Policy(mode="observe")), (0.05, Policy(holdout=0.2))],
    ids=["observed", "enforced with a holdout"],
)
def test_the_recommendation_breaks_its_budget_in_at_most_one_fleet_of_twenty(tmp_path, budget, policy):
    with Fleet(history(tmp_path, budget, policy)) as fleet:
        rows = fleet.tune("service", budget=budget).to_pylist()
        # What one would conclude from all runs alike, by the share that was seen and with no bound.
        naive = fleet.sql(
            "SELECT avg(CASE WHEN peak_stalls >= 3 THEN 1 ELSE 0 END) AS share "
            "FROM runs WHERE outcome = 'success' GROUP BY service"
        )
    advised = [row["max_stalls"] for row in rows if row["recommended"]]
    assert len(advised) == FLEETS
    assert sum(true_false_stop_share(max_stalls, budget) > budget for max_stalls in advised) <= 0.05 * FLEETS
    assert advised.count(4) >= 0.8 * FLEETS, "it is safe, but not by always choosing a high threshold"
    assert sum(share <= budget for share in naive["share"].to_pylist()) > 0.3 * FLEETS
