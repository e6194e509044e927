"""How model spans shape a count, live and stored."""

import json

import pytest
from opentelemetry import trace
from opentelemetry.trace import StatusCode

from otel_stall import StallSpanProcessor, stats
from tests.rig import Rig

RUNS = "SELECT calls, stop_call, outcome, complete FROM runs"
both_ways = pytest.mark.parametrize("processor", [True, False], ids=["live", "stored"])


def model_call(rig):
    """A framework's span, with its client's inside."""
    with rig.tracer.start_as_current_span("chat", attributes={"gen_ai.operation.name": "chat"}):
        rig.chat()


@both_ways
@pytest.mark.parametrize(("last_message_calls", "stop_call"), [(2, None), (3, 11)])
def test_each_answer_starts_the_count_afresh(processor, last_message_calls, stop_call, tmp_path):
    rig = Rig(processor=processor)
    with rig.tracer.start_as_current_span("conversation", attributes={"stall.outcome": "success"}):
        for calls in [2, 2, 2, 2, last_message_calls]:
            for _ in range(calls):
                model_call(rig)
                rig.tool()
            model_call(rig)
    assert rig.sql(tmp_path, RUNS) == [(8 + last_message_calls, stop_call, "success", True)]
    assert len(rig.stalls) == (processor and stop_call is not None)


@both_ways
def test_under_an_agent_a_second_model_call_a_turn_hides_no_loop(processor, tmp_path):
    rig = Rig(processor=processor)
    with rig.agent():
        for _ in range(3):
            rig.chat(), rig.chat(), rig.tool()
    assert rig.sql(tmp_path, RUNS) == [(3, 3, None, True)]


def test_retries_of_a_model_call_do_not_repeat_the_call_that_it_tells_of(tmp_path):
    rig = Rig(processor=False)
    asked = {"role": "assistant", "parts": [{"type": "tool_call", "name": "look", "arguments": {"a": 1}}]}
    answered = {"role": "tool", "parts": [{"type": "tool_call_response", "response": "ok"}]}
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps([asked, answered])}
    with rig.agent():
        rig.chat()
        for status in [StatusCode.ERROR] * 4 + [StatusCode.OK]:
            with rig.tracer.start_as_current_span("chat", attributes=attributes) as span:
                span.set_status(status)
    assert rig.sql(tmp_path, RUNS) == [(1, None, None, True)]


def test_a_tool_that_the_snapshot_uses_is_no_call_of_the_agent():
    rig = Rig()
    with rig.watch(state=lambda: rig.tool("read_state")) as run:
        rig.tool()
    assert (run.report.steps, stats()["blind_calls"]) == (1, 0)


def test_a_callback_that_would_never_be_awaited_is_refused():
    async def on_stall(report):
        pass

    with pytest.raises(TypeError, match="on_stall"):
        StallSpanProcessor(on_stall=on_stall)


@both_ways
@pytest.mark.parametrize("client_inside", [True, False])
def test_a_model_clients_own_spans_add_no_calls(processor, client_inside, tmp_path):
    rig, messages = Rig(processor=processor), []
    client = rig.provider.get_tracer("client")
    with rig.agent("outer"):
        outer = trace.set_span_in_context(trace.get_current_span())
        with rig.agent("inner"):
            for n in range(4):
                said = {
                    "role": "assistant",
                    "parts": [{"type": "tool_call", "id": str(n), "name": "look", "arguments": n}],
                }
                told = {"gen_ai.input.messages": json.dumps(messages), "gen_ai.output.messages": json.dumps([said])}
                told["gen_ai.operation.name"] = "chat"
                with rig.tracer.start_as_current_span("chat", attributes=told):
                    client.start_span("chat", None if client_inside else outer, attributes=told).end()
                rig.tool(args=str(n), **({"gen_ai.tool.call.id": str(n)} if client_inside else {}))
                messages += [
                    said,
                    {"role": "tool", "parts": [{"type": "tool_call_response", "id": str(n), "response": "x"}]},
                ]
    assert rig.sql(tmp_path, RUNS) == [(4, None, None, True)]
