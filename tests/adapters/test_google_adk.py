import asyncio
import contextlib

import pytest
from google.adk.agents import LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.tools import FunctionTool, ToolContext
from google.adk.tools.mcp_tool import McpTool
from google.adk.workflow import START, Workflow
from google.genai import types
from mcp.types import Tool, ToolAnnotations

from otel_stall import AgentStalled, Policy
from otel_stall.adapters import google_adk as adapter
from tests.adapters.drivers.google_adk import ScriptedModel, StallGuard, runner_for
from tests.adapters.scenarios import LOOP, READ
from tests.adapters.script import ANSWER, Script, World

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
MESSAGE = {"user_id": "user", "session_id": "1", "new_message": types.UserContent("please")}
TWICE = [[READ], [READ]]


def agent_with(turns, name="main", tools=None, **options):
    return LlmAgent(name=name, model=ScriptedModel(script=Script(turns)), tools=tools or World().tools(), **options)


def run(agent, recorded, policy=None):
    try:
        return list(runner_for(agent, StallGuard(policy, tracer_provider=recorded.provider)).run(**MESSAGE))
    finally:
        assert adapter._RUNS.items() == []


@pytest.mark.parametrize(
    "team",
    [
        lambda a, b: SequentialAgent(name="team", sub_agents=[a, b]),
        lambda a, b: ParallelAgent(name="team", sub_agents=[a, b]),
        lambda a, b: Workflow(name="team", edges=[(START, a, b)]),
    ],
)
def test_the_agents_of_a_team_count_apart_in_one_run(recorded, team):
    run(team(agent_with(TWICE, "a"), agent_with(TWICE, "b")), recorded)
    assert [ending for _, ending in recorded.endings] == ["PLAN_EXHAUSTED"] * 3
    assert sorted(recorded.calls("agent")) == [("a",), ("a",), ("b",), ("b",)]
    assert recorded.runs == 1


def test_parallel_workers_of_one_agent_count_apart(recorded):
    def split(node_input):
        return ["one", "two", "three", "four"]

    worker = agent_with([[READ]] * 8, "worker", parallel_worker=True)
    run(Workflow(name="team", edges=[(START, split, worker)]), recorded, Policy(mode="observe"))
    assert [name for name, _ in recorded.endings].count("worker") == 4
    assert len({scope for (scope,) in recorded.calls("scope")}) == 4


def test_each_round_of_a_loop_agent_counts_afresh(recorded):
    run(LoopAgent(name="team", sub_agents=[agent_with([*TWICE, []] * 3)], max_iterations=3), recorded)
    assert (len(recorded.calls()), recorded.spans("verdict")) == (6, [])


def test_an_agent_that_was_transferred_to_is_stopped(recorded):
    transfer = [("transfer_to_agent", {"agent_name": "expert"})]
    with pytest.raises(AgentStalled, match="expert was stopped after 3 calls"):
        run(agent_with([*TWICE, transfer], sub_agents=[agent_with(LOOP, "expert")]), recorded)
    assert recorded.endings == [("main", "STALL_NO_STATE_CHANGE"), ("expert", "STALL_NO_STATE_CHANGE")]
    assert recorded.runs == 1


def test_a_change_of_the_sessions_state_is_progress(recorded):
    def count(tool_context: ToolContext) -> str:
        tool_context.state["total"] = tool_context.state.get("total", 0) + 1
        return "ok"

    assert run(agent_with([[("count", {})]] * 5, tools=[count]), recorded)[-1].content.parts[0].text == ANSWER


def test_a_call_that_waits_for_confirmation_is_no_failure(recorded):
    run(agent_with([[READ]], tools=[FunctionTool(World().tools()[0], require_confirmation=True)]), recorded)
    assert (recorded.failures, recorded.calls("pending")) == (0, [(True,)])
    assert recorded.endings == [("main", "PLAN_EXHAUSTED")]


def test_an_error_that_a_callback_recovers_from_is_counted_once(recorded):
    def broken() -> str:
        raise OSError("disk full")

    main = agent_with([[("broken", {})]] * 8, tools=[broken], on_tool_error_callback=lambda **_: {"sorry": True})
    with pytest.raises(AgentStalled, match="stall count 2 on 'broken'"):
        run(main, recorded)
    assert (len(recorded.calls()), recorded.failures) == (3, 3)


def test_the_agents_own_callbacks_still_run(recorded):
    seen = []
    run(agent_with(TWICE, before_model_callback=lambda callback_context, llm_request: seen.append(1)), recorded)
    assert len(seen) == 3


@pytest.mark.parametrize(("last_event", "ending"), [(1, "CANCELLED"), (3, "PLAN_EXHAUSTED")])
def test_leaving_the_events_cancels_the_run_unless_the_answer_has_come(recorded, last_event, ending):
    async def read_some():
        runner = runner_for(agent_with([[READ]]), StallGuard(tracer_provider=recorded.provider))
        async with contextlib.aclosing(runner.run_async(**MESSAGE)) as events:
            for _ in range(last_event):
                await anext(events)

    asyncio.run(read_some())
    assert recorded.endings == [("main", ending)]


@pytest.mark.parametrize(("hint", "kind"), [(True, "read"), (False, None)])
def test_an_mcp_tools_read_only_hint_is_recorded(recorded, hint, kind):
    class Offline(McpTool):
        async def run_async(self, **call):
            return {"content": [{"type": "text", "text": "contents"}]}

    listed = Tool(name="read_file", input_schema={"type": "object"}, annotations=ToolAnnotations(read_only_hint=hint))
    run(agent_with([[READ]], tools=[Offline(mcp_tool=listed, mcp_session_manager=None)]), recorded)
    assert recorded.calls("kind", "failed", "evidence") == [(kind, None, "result")]
