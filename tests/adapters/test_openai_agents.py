import asyncio

import agents
import pytest
from agents import Agent, LocalShellTool, ModelBehaviorError, ModelResponse, RunHooks, Usage, function_tool
from agents.mcp import MCPServerStdio
from mcp.types import CallToolResult, TextContent, Tool, ToolAnnotations
from openai.types.responses.response_output_item import LocalShellCall

from otel_stall import AgentStalled
from tests.adapters.drivers.openai_agents import ScriptedModel, StallGuard
from tests.adapters.scenarios import DELEGATE, LOOP, READ, read
from tests.adapters.script import ANSWER, Script, World


def agent_with(turns, name="main", tools=(), **options):
    tools = [*map(function_tool, World().tools()), *tools]
    return Agent(name=name, model=ScriptedModel(Script(turns)), tools=tools, **options)


def test_after_a_handoff_the_next_agent_counts_afresh_in_the_same_run(recorded):
    main = agent_with([[READ], [READ], [("transfer_to_expert", {})]], handoffs=[agent_with(LOOP, "expert")])
    with pytest.raises(AgentStalled) as stalled:
        asyncio.run(StallGuard(tracer_provider=recorded.provider).run(main, "please"))
    assert (stalled.value.report.agent, stalled.value.report.steps, recorded.runs) == ("expert", 3, 1)
    assert recorded.endings == [("main", "STALL_NO_STATE_CHANGE"), ("expert", "STALL_NO_STATE_CHANGE")]


def test_the_error_holds_the_conversation():
    with pytest.raises(AgentStalled) as stalled:
        asyncio.run(StallGuard().run(agent_with(LOOP), "please"))
    assert [item.type for item in stalled.value.run_data.new_items] == ["tool_call_item", "tool_call_output_item"] * 3


def test_the_applications_own_hooks_still_run():
    seen = []

    class Hooks(RunHooks):
        pass

    events = [name for name in dir(Hooks) if name.startswith("on_")]
    for event in events:
        setattr(Hooks, event, lambda *args, event=event: asyncio.sleep(0, seen.append(event)))
    main = agent_with([[READ], [("transfer_to_expert", {})]], handoffs=[agent_with([], "expert")])
    asyncio.run(StallGuard().run(main, "please", hooks=Hooks()))
    assert set(seen) == set(events)


def test_errors_that_the_sdk_hides_are_not_taken_for_equal(recorded):
    @function_tool
    def fetch(path: str) -> str:
        raise OSError(f"no {path}")

    main = agent_with([[("fetch", {"path": str(n)})] for n in range(9)], tools=[fetch])
    result = asyncio.run(StallGuard(tracer_provider=recorded.provider).run(main, "please"))
    assert (result.final_output, recorded.failures) == (ANSWER, 9)


def test_by_default_an_unknown_tool_ends_the_run_as_an_error(recorded):
    with pytest.raises(ModelBehaviorError):
        asyncio.run(StallGuard(tracer_provider=recorded.provider).run(agent_with([[("nope", {})]]), "please"))
    assert recorded.endings == [("main", "ERROR")]


def test_a_call_that_waits_for_approval_is_no_failure(recorded):
    @function_tool(needs_approval=True)
    def deploy() -> str:
        return "deployed"

    async def approve_all(guard, main):
        result = await guard.run(main, "please")
        while result.interruptions:
            state = result.to_state()
            state.approve(result.interruptions[0])
            result = await guard.run(main, state)
        return result.final_output

    guard, main = StallGuard(tracer_provider=recorded.provider), agent_with([[("deploy", {})]] * 4, tools=[deploy])
    assert asyncio.run(approve_all(guard, main)) == ANSWER
    assert (len(recorded.calls()), recorded.failures, set(recorded.endings)) == (4, 0, {("main", "PLAN_EXHAUSTED")})


def test_a_tool_that_is_no_function_is_counted_too():
    commands = []

    class ShellModel(ScriptedModel):
        async def get_response(self, *args, **kwargs):
            action, name = {"type": "exec", "command": ["ls"], "env": {}}, f"shell_{len(commands)}"
            call = LocalShellCall(id=name, call_id=name, action=action, status="completed", type="local_shell_call")
            return ModelResponse([call], Usage(), None)

    shell = LocalShellTool(lambda request: commands.append(request) or "a.py")
    with pytest.raises(AgentStalled, match="local_shell"):
        asyncio.run(StallGuard().run(Agent(name="main", model=ShellModel(None), tools=[shell]), "please"))
    assert len(commands) == 3


def test_a_sub_agent_at_its_cap_is_recorded_so(recorded):
    guard = StallGuard(tracer_provider=recorded.provider)
    helper = guard.as_tool(agent_with([[read(str(n))] for n in range(5)], "helper"), "helper", "Help.", max_turns=2)
    asyncio.run(guard.run(agent_with([[DELEGATE]], tools=[helper]), "please"))
    assert recorded.endings == [("main", "PLAN_EXHAUSTED"), ("helper", "STEP_CAP")]


@pytest.mark.parametrize("guarded", [True, False])
def test_a_sub_agent_keeps_its_own_model_when_its_caller_is_close_to_a_last_answer(guarded):
    guard, helper = StallGuard(final_answer=True), agent_with([], "helper")
    tool = guard.as_tool(helper, "helper", "Help.") if guarded else helper.as_tool("helper", "Help.")
    main = agent_with([[DELEGATE]] * 8, tools=[tool])
    assert asyncio.run(guard.run(main, "please")).final_output == ANSWER
    assert (len(helper.model.script.requests), len(main.model.script.requests)) == (3, 4)


def test_it_works_with_the_sdks_tracing_off_and_inside_a_trace_of_the_applications():
    async def in_a_trace():
        with agents.trace("workflow"):
            await StallGuard().run(agent_with(LOOP), "please")

    for sending in in_a_trace(), StallGuard().run(agent_with(LOOP), "please", run_config={"tracing_disabled": True}):
        with pytest.raises(AgentStalled):
            asyncio.run(sending)


@pytest.mark.parametrize(("hint", "kind"), [(True, "read"), (False, None)])
def test_an_mcp_tools_read_only_hint_is_recorded(recorded, hint, kind):
    class Files(MCPServerStdio):
        async def list_tools(self, *args, **kwargs):
            hints = ToolAnnotations(read_only_hint=hint)
            return [Tool(name="read_file", input_schema={"type": "object"}, annotations=hints)]

        async def call_tool(self, *args, **kwargs):
            return CallToolResult(content=[TextContent(text="contents")])

    main = Agent(name="main", model=ScriptedModel(Script([[READ]])), mcp_servers=[Files({"command": "unused"})])
    asyncio.run(StallGuard(tracer_provider=recorded.provider).run(main, "please"))
    assert recorded.calls("kind", "failed", "evidence") == [(kind, None, "result")]
