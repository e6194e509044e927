"""Faults are made the way an application makes them, and recorded by the real guard, SDK and exporter."""

import contextlib
import itertools

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_stall import AgentStalled, ParquetSpanExporter, Policy, StallSpanProcessor, load_policy, watch
from otel_stall.analysis import Fleet
from tests.analysis.fleets import columns, many, run, stored
from tests.support import cli, cli_rows

OBSERVE = Policy(mode="observe")
WORK = [("status", "open"), ("status", "done"), ("owner", "ada"), ("status", "done"), ("owner", "bob")]
LOOP = [("status", "open")] * 5


class Desk:
    def __init__(self, folder):
        self.folder, self.spans = folder, InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(StallSpanProcessor())
        self.provider.add_span_processor(SimpleSpanProcessor(self.spans))

    def work(self, plan, snapshot=dict, policy=OBSERVE, agent="triage", helper_writes=False):
        ticket, writes = {"status": "open", "owner": None}, []
        settings = {"policy": policy, "tracer_provider": self.provider, "state": lambda: snapshot(ticket)}
        with contextlib.suppress(AgentStalled), watch(agent, writes=lambda: len(writes), **settings) as guarded:
            for number, (field, value) in enumerate(plan):
                with guarded.call(f"set_{field}", {"to": value}) as call:
                    writes += [field] * (ticket[field] != value)
                    ticket[field], call.result = value, "ok"
                if helper_writes:
                    with watch("helper", **settings) as helper, helper.call("note", {"n": number}) as call:
                        ticket["note"], call.result = number, "ok"
        return guarded.report

    def findings(self, keep=lambda span: True):
        exporter = ParquetSpanExporter(self.folder)
        exporter.export([span for span in self.spans.get_finished_spans() if keep(span)])
        exporter.shutdown()
        rows = cli_rows("doctor", "--store", self.folder)
        assert all(row["fix"] and row["example_run_id"] for row in rows)
        return columns(rows, "finding", "agent", "tool", "affected", "examined")


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "store")


def test_a_healthy_fleet_has_no_finding(desk):
    for plan in (WORK, LOOP):
        desk.work(plan, policy=Policy())
        desk.work(plan, policy=Policy(holdout=1))
    desk.work(LOOP, helper_writes=True)
    assert desk.findings() == []
    result = cli("doctor", "--store", desk.folder, "--strict")
    assert (result.exit_code, result.stdout[:14]) == (0, "Nothing to fix")
    with Fleet(desk.folder, max_stalls=9) as fleet:
        assert not len(fleet.doctor())


def test_a_snapshot_with_a_clock_is_volatile(desk):
    clock = itertools.count()
    desk.work(LOOP, lambda ticket: {**ticket, "read_at": next(clock)})
    desk.work(LOOP, agent="sound")
    assert desk.findings() == [("volatile_snapshot", "triage", None, 4, 4)]
    result = cli("doctor", "--store", desk.folder, "--strict")
    assert result.exit_code == 1
    assert "Fix: Take timestamps" in result.stdout


def test_a_snapshot_that_omits_a_field_is_incomplete(desk):
    desk.work(WORK, lambda ticket: ticket["status"])
    assert desk.findings() == [("incomplete_snapshot", "triage", "set_owner", 2, 2)]


def test_a_snapshot_that_raises_blinds_its_agent(desk):
    desk.work(WORK, lambda ticket: 1 / 0)
    desk.work(WORK)
    assert desk.findings() == [("blind_agent", "triage", None, 1, 2)]


def test_lost_spans(desk):
    desk.work(WORK)
    desk.work(LOOP)
    assert desk.findings(lambda span: "set_owner" not in span.name) == [("lost_spans", "triage", None, 1, 2)]


def test_a_dropped_verdict_disagrees_with_sql(desk):
    desk.work(WORK)
    desk.work(LOOP)
    assert desk.findings(lambda span: span.name != "stall.verdict") == [("verdicts_disagree", "triage", None, 1, 2)]


def test_runs_observed_before_halting_began_are_no_holdout(desk):
    desk.work(WORK)
    desk.work(WORK, policy=Policy())
    desk.work(LOOP, policy=Policy())
    assert desk.findings() == [("no_holdout", "triage", None, 2, 2)]


def test_a_finding_keeps_its_agents_name_as_text(tmp_path):
    store = stored(tmp_path, run("\x1b[2J", "a?", agent="\x1b[31m{0}"))
    assert "agent \\x1b[31m{0}" in cli("doctor", "--store", store).stdout


def test_the_guard_obeys_the_policy_that_tune_wrote(desk, tmp_path):
    history = stored(tmp_path / "history", many(300, "patient", "a a a b", "success"))
    cli("tune", "--store", history, "--by", "agent", "--write", tmp_path / "policy.toml")
    assert desk.work(LOOP, policy=load_policy(tmp_path / "policy.toml")).steps == 4
