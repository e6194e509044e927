import asyncio
import contextlib
import hashlib
import pickle
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import NoOpTracerProvider, StatusCode

from otel_stall import AgentStalled, Policy, RunLimitReached, check, tool, watch
from tests.rig import Rig


def look(run, what="a", result="same"):
    with run.call("look", {"at": what}) as call:
        call.result = result


def loop(run, times=8):
    for _ in range(times):
        look(run)


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_the_report_and_the_spans_tell_the_same_story():
    rig = Rig()
    with pytest.raises(AgentStalled) as caught, rig.watch(state=lambda: {"n": 1}, writes=lambda: 5) as run:
        loop(run)
    report = caught.value.report
    call_fp, state_fp = sha('{"args":{"at":"a"},"tool":"look"}'), sha('{"n":1}')
    assert (report.ok, report.reason, report.steps, report.stalls, report.writes) == (
        False, "STALL_NO_STATE_CHANGE", 3, 2, 0,
    )  # fmt: skip
    assert [(t.index, t.call_fp, t.state_fp, t.combined, t.wrote) for t in report.traces] == [
        (n, call_fp, state_fp, f"{call_fp}:{state_fp}", False) for n in (1, 2, 3)
    ]
    assert report == run.report == rig.stalls[0] == pickle.loads(pickle.dumps(caught.value)).report
    assert "'look'" in str(caught.value) and f"{rig.spans[0].context.trace_id:032x}" in str(caught.value)

    stamps = rig.named("execute_tool")[-1].attributes
    assert (stamps["stall.call_fp"], stamps["stall.state_fp"], stamps["stall.wrote"]) == (call_fp, state_fp, False)
    assert stamps["stall.result_fp"] == sha("same")
    assert rig.counts() == [0, 1, 2]
    [verdict] = rig.named("stall.verdict")
    assert (verdict.attributes["stall.reason"], verdict.attributes["stall.halted"]) == (report.reason, True)
    assert not any("same" in str(span.attributes) for span in rig.spans)


def test_an_except_around_the_tool_cannot_swallow_the_stop():
    ran = []
    with Rig().watch() as run:
        for _ in range(8):
            with contextlib.suppress(Exception), run.call("look") as call:
                call.result = "same"
                ran.append(1)
    assert (len(ran), run.report.ok) == (3, False)


def test_a_turn_is_judged_only_as_it_closes():
    rig = Rig()
    with rig.watch() as run:
        loop(run, 2)
        with run.turn():
            loop(run, 5)
            check()
            look(run, "b")
    assert rig.counts() == [0, 1, 2, 2, 2, 2, 2, 0]
    assert run.report.ok and not rig.stalls


def test_calls_that_overlap_share_a_turn():
    async def call(run):
        async with run.call("ping") as call:
            await asyncio.sleep(0)
            call.result = "up"

    async def main():
        async with Rig().watch() as run:
            for _ in range(8):
                await asyncio.gather(*(call(run) for _ in range(5)))

    with pytest.raises(AgentStalled) as caught:
        asyncio.run(main())
    assert caught.value.report.steps == 15


def test_a_call_on_a_worker_thread_stays_in_the_trace():
    rig = Rig()
    with rig.watch() as run:
        thread = threading.Thread(target=look, args=[run])
        thread.start()
        thread.join()
    assert len({span.context.trace_id for span in rig.spans}) == 1


def test_a_tools_error_goes_through_until_it_stalls():
    rig, caught = Rig(), []
    with pytest.raises(AgentStalled) as stalled, rig.watch() as run:
        while True:
            try:
                with run.call("open", {"path": "x"}):
                    raise FileNotFoundError("x is private")
            except FileNotFoundError as error:
                caught.append(error)
    assert (len(caught), stalled.value.report.reason) == (2, "STALL_REPEATED_ERROR")
    assert rig.spans[0].status.status_code is StatusCode.ERROR and "private" not in rig.spans[0].to_json()


def test_arguments_are_hashed_before_the_tool_can_change_them():
    with Rig().watch() as run:
        for n in range(5):
            args = {"n": n}
            with run.call("take", args) as call:
                call.result = args.clear()
    assert run.report.stalls == 0


def test_the_decorator_guards_sync_and_async_tools_and_only_under_watch():
    class Shop:
        @tool
        def find(self, name, limit=5):
            return "nothing"

    @tool(name="fetch")
    async def get(url):
        return "blocked"

    async def main():
        async with Rig().watch():
            for _ in range(8):
                await get("a")

    assert [Shop().find("x") for _ in range(5)] == ["nothing"] * 5
    with pytest.raises(AgentStalled) as caught, Rig().watch():
        Shop().find("x"), Shop().find(name="x"), Shop().find("x")
    assert caught.value.report.traces[0].call_fp == sha('{"args":{"name":"x"},"tool":"find"}')
    with pytest.raises(AgentStalled, match="'fetch'"):
        asyncio.run(main())


def test_an_undeclared_decorated_reader_is_judged_by_its_result_even_under_a_snapshot():
    pages = iter(range(9))
    next_page = tool(lambda: next(pages))
    with Rig().watch(state=lambda: "unchanged") as run:
        assert [next_page() for _ in range(9)] == list(range(9))
    assert run.report.ok


def test_an_async_snapshot_is_awaited():
    async def snapshot():
        return "same"

    async def main():
        async with Rig().watch(state=snapshot) as run:
            for n in range(8):
                async with run.call("save") as call:
                    call.result = n

    with pytest.raises(AgentStalled):
        asyncio.run(main())


def test_pending_work_is_waiting():
    with Rig().watch(pending=lambda: True) as run:
        loop(run)
    with Rig().watch() as marked:
        for _ in range(8):
            with marked.call("look") as call:
                call.result, call.pending = "same", True
    assert run.report.stalls == marked.report.stalls == 0


def test_a_sub_agent_has_its_own_count_in_the_same_run(tmp_path):
    rig = Rig()
    with rig.watch("lead", run_id="task-1", labels={"team": "ops"}) as lead:
        for worker in range(4):
            with lead.call("delegate", {"to": worker}) as call, rig.watch("worker") as run:
                loop(run, 2)
                call.result = "done"
        lead.outcome = "success"
    query = "SELECT run_id, agent, calls, peak_stalls, reason, outcome, labels['team'], complete FROM runs"
    assert rig.sql(tmp_path, query) == [("task-1", "lead", 12, 1, "PLAN_EXHAUSTED", "success", "ops", True)]


def test_each_user_message_starts_afresh():
    rig = Rig()
    for _ in range(5):
        with rig.watch() as run:
            loop(run, 2)
    assert not rig.stalls


@pytest.mark.parametrize("policy", [Policy(mode="observe"), Policy(holdout=1.0)])
def test_a_run_that_may_not_be_halted_is_counted_and_recorded(policy, tmp_path):
    rig = Rig(policy)
    with rig.watch() as run:
        loop(run)
    assert (run.report.ok, run.report.stalls, run.report.stall_reason) == (True, 7, "STALL_NO_STATE_CHANGE")
    assert [report.steps for report in rig.stalls] == [3]
    assert rig.sql(tmp_path, "SELECT reason, stall_reason, stop_call, haltable, halted FROM runs") == [
        ("PLAN_EXHAUSTED", "STALL_NO_STATE_CHANGE", 3, False, False)
    ]


def test_the_policy_is_the_watchs_or_else_the_processors():
    for options, steps in [({}, 5), ({"policy": Policy(max_stalls=3)}, 4)]:
        with pytest.raises(AgentStalled) as caught, Rig(Policy(max_stalls=4)).watch(**options) as run:
            loop(run)
        assert caught.value.report.steps == steps


def test_the_nudge_names_the_tool_until_the_agent_moves_on():
    with Rig(Policy(max_stalls=5, nudge_at=2)).watch() as run:
        loop(run, 2)
        assert run.nudge is None
        look(run)
        assert "look" in run.nudge
        look(run, "b")
        assert run.nudge is None


@pytest.mark.parametrize("provider", [NoOpTracerProvider(), TracerProvider(ALWAYS_OFF), None])
def test_the_guard_needs_no_tracing(provider):
    with pytest.raises(AgentStalled) as caught, watch("a", tracer_provider=provider, policy=Policy()) as run:
        loop(run)
    assert caught.value.report.steps == 3


@pytest.mark.parametrize(
    ("error", "ending"),
    [(ValueError(), "ERROR"), (TimeoutError(), "TIMEOUT"), (asyncio.CancelledError(), "CANCELLED")],
)
def test_an_error_gives_the_ending(error, ending):
    with pytest.raises(type(error)), Rig().watch() as run:
        raise error
    assert (run.report.reason, run.report.ok) == (ending, False)


def test_a_cancelled_call_is_no_repeat_and_stays_a_cancellation():
    with pytest.raises(asyncio.CancelledError), Rig().watch(state=lambda: 0) as run:
        loop(run, 2)
        with run.call("look", {"at": "a"}):
            raise asyncio.CancelledError
    assert run.report.reason == "CANCELLED"


@pytest.mark.parametrize(
    ("limit", "ending", "steps"), [({"max_steps": 4}, "STEP_CAP", 4), ({"timeout_s": -1}, "TIMEOUT", 0)]
)
def test_a_limit_is_not_a_stall(limit, ending, steps):
    with pytest.raises(RunLimitReached) as caught, Rig().watch(**limit) as run:
        for n in range(9):
            look(run, n)
    assert not isinstance(caught.value, AgentStalled)
    assert (run.report.reason, run.report.steps) == (ending, steps)


def test_the_report_keeps_only_the_latest_calls():
    with Rig().watch() as run:
        for n in range(100):
            look(run, n)
    assert [trace.index for trace in run.report.traces] == list(range(85, 101))


def test_misuse_is_told_at_once():
    with pytest.raises(TypeError, match="state= takes a function"):
        watch("a", state={"status": "open"})
    with pytest.raises(RuntimeError, match="has not started"):
        watch("a").call("x")
    with Rig().watch() as run, pytest.raises(ValueError, match="kind must be one of"):
        run.call("x", kind="reed")
    with pytest.raises(RuntimeError, match="has ended"):
        look(run)
