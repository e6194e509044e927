"""`watch` around a loop that shows only in model spans."""

import asyncio
import contextlib
import json
import time

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import Decision, SamplingResult, StaticSampler
from opentelemetry.trace import set_span_in_context

from otel_stall import AgentStalled, Policy, check
from tests.placing.talk import Talk
from tests.rig import Rig

RUNS = "SELECT calls, stop_call, reason, halted, placed_by, complete FROM runs"
STOPPED = [(3, 3, "STALL_NO_STATE_CHANGE", True, "conversation", True)]


def test_it_is_stopped_with_no_change_to_the_loop(tmp_path):
    rig = Rig()
    with pytest.raises(AgentStalled, match="after 3 calls"), rig.watch() as run, contextlib.suppress(Exception):
        Talk(rig).loop(9)  # an instrumentor catches every Exception
    assert (run.report.steps, len(rig.named("chat"))) == (3, 4)
    assert rig.sql(tmp_path, RUNS) == STOPPED


def test_a_loop_that_checks_is_stopped_there_and_can_go_on_to_a_last_answer(tmp_path):
    rig = Rig()
    with rig.watch():
        talk = Talk(rig)
        with pytest.raises(AgentStalled):
            for _ in range(9):
                talk.ask()
                check()
    assert rig.sql(tmp_path, RUNS) == STOPPED


def test_it_is_stopped_in_a_task_group():
    async def work(rig):
        async def loop():
            Talk(rig).loop(9)

        async with rig.watch(), asyncio.TaskGroup() as group:
            group.create_task(loop())

    with pytest.raises(AgentStalled):
        asyncio.run(work(Rig()))


@pytest.mark.parametrize(("policy", "times"), [(Policy(mode="observe"), 9), (Policy(), 2), (Policy(), 3)])
def test_an_observed_run_a_healthy_one_and_one_that_answers_in_time_go_on(policy, times):
    rig = Rig()
    with rig.watch(policy=policy) as run:
        Talk(rig).loop(times)
    assert (run.report.steps, run.report.reason) == (times, "PLAN_EXHAUSTED")


@pytest.mark.parametrize(("written", "model_calls"), [("as it runs", 4), ("afterwards", 10)])
def test_an_instrumentor_may_give_its_spans_their_times(written, model_calls, caplog):
    class Timed(Talk):
        def _start(self):
            start_ns = time.time_ns()
            if written == "afterwards":
                time.sleep(0.03)
            attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(self.history)}
            span = self.tracer.start_span("chat", attributes=attributes, start_time=start_ns)
            end = span.end
            if written == "as it runs":
                time.sleep(0.03)
            span.end = lambda: end(time.time_ns())
            return span

    rig = Rig(on_stall=None)
    with contextlib.suppress(AgentStalled), rig.watch():
        Timed(rig).loop(9)
    assert len(rig.named("chat")) == model_calls
    assert ("has stalled and goes on" in caplog.text) == (written == "afterwards")


def test_it_is_stopped_under_a_sampler_that_drops_the_attributes_that_spans_start_with(tmp_path):
    class Forgetful(StaticSampler):
        def should_sample(self, *args, **options):
            return SamplingResult(Decision.RECORD_AND_SAMPLE)

    class Late(Talk):
        def _start(self):
            span = super()._start()
            span.set_attribute("gen_ai.input.messages", json.dumps(self.history))
            return span

    rig = Rig(provider=TracerProvider(Forgetful(Decision.RECORD_AND_SAMPLE)))
    with pytest.raises(AgentStalled), rig.watch(labels={"team": "a"}):
        Late(rig).loop(9)
    assert rig.sql(tmp_path, "SELECT calls, stop_call, labels['team'] FROM runs") == [(3, 3, "a")]


def test_without_watch_nothing_is_raised():
    rig = Rig()
    with rig.agent():
        Talk(rig).loop(9)
    assert len(rig.stalls) == 1


def test_calls_that_the_guard_sees_first_hand_are_not_counted_again(tmp_path):
    for processor in (True, False):
        rig = Rig(processor=processor)
        with rig.watch() as run:
            talk = Talk(rig)
            for _ in range(2):
                talk.ask()
                with run.call("my name for it") as call:
                    call.result = "same"
            talk.answer()
        assert rig.sql(tmp_path / str(processor), RUNS) == [(2, None, "PLAN_EXHAUSTED", False, "guard", True)]


def test_the_watchs_policy_holds_when_the_store_places_the_trace_again(tmp_path):
    rig = Rig()
    with rig.watch(policy=Policy(tools={"look": {"kind": "poll"}})):
        Talk(rig).loop(6)
        with rig.tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}) as ended:
            pass
        rig.tracer.start_span("chat", set_span_in_context(ended), attributes={"gen_ai.operation.name": "chat"}).end()
    assert any(span.attributes.get("stall.provisional") for span in rig.spans)
    assert rig.sql(tmp_path, RUNS) == [(6, None, "PLAN_EXHAUSTED", False, "conversation", True)]
