"""The processor's shortcuts, and the SDK's ending hook, change nothing that an application can see."""

import itertools
import json
import random

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import RandomIdGenerator, SpanProcessor, TracerProvider
from opentelemetry.trace import Status, StatusCode

from otel_stall import Policy, StallSpanProcessor
from otel_stall.live import monitor, processor, scope, tree
from tests.rig import Rig

OPERATION, KIND = "gen_ai.operation.name", "openinference.span.kind"
LIBRARIES = [
    "client",
    "pydantic-ai",
    "strands.telemetry",
    "gcp.vertex.agent",
    "openinference.instrumentation.smolagents",
    "openinference.instrumentation.openai_agents",
    "openinference.instrumentation.langchain",
    "opentelemetry.instrumentation.langchain",
]
NAMES = ["turn", "turn", "Step 1", "Step 2", "execute_tool look", "chat", "execute_event_loop_cycle", "LangGraph"]
UNUSUAL = [
    {"gen_ai.provider.name": "another"},
    {"gen_ai.output.messages": '[{"role": "assistant", "parts": [{"type": "text", "content": "done"}]}]'},
    {"openinference.span.kind": "TOOL", "tool.name": "look", "input.value": "{}", "output.value": "same"},
    {"gen_ai.provider.name": "strands-agents", "gen_ai.tool.status": "error"},
    {"stall.call_fp": "own", "stall.wrote": True},
    {"stall.origin": "guard"},
    {"error.type": "Timeout"},
    {"gen_ai.tool.call.result": "[REDACTED]"},
    {"gen_ai.tool.name": ""},
    {OPERATION: ("chat",)},
    {"openinference.span.kind": "LLM", "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "look"},
]


OUTSIDE = [trace.INVALID_SPAN, trace.NonRecordingSpan(trace.SpanContext(1, 2**60, True, trace.TraceFlags(1)))]


class Ids(RandomIdGenerator):
    """The same in every test, and span ids come round again."""

    def __init__(self, different):
        self.generate_span_id = itertools.cycle(range(1, different + 1)).__next__
        self.generate_trace_id = itertools.count(2).__next__


def random_attributes(rng):
    call_id, args = rng.choice("ab"), rng.choice(["{}", "{}", "{}", str(rng.random())])
    asked = {"role": "assistant", "parts": [{"type": "tool_call", "id": call_id, "name": "look", "arguments": args}]}
    told = {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": "same"}]}
    tool = {OPERATION: "execute_tool", "gen_ai.tool.name": "look", "gen_ai.tool.call.id": call_id}
    tool |= {"gen_ai.tool.call.arguments": args, "gen_ai.tool.call.result": "same"}
    chat = {OPERATION: "chat", "gen_ai.input.messages": json.dumps([asked, told])}
    asking = {**chat, "gen_ai.output.messages": json.dumps([asked])}
    others = [{OPERATION: "invoke_agent"}, {OPERATION: "agent_step"}, {"url.path": "/"}]
    attributes = rng.choice([tool] * 8 + [chat, chat, asking, *others])
    return attributes | rng.choice(UNUSUAL) if rng.random() < 0.1 else attributes


def random_openinference(rng):
    call = "llm.output_messages.0.message.tool_calls.0.tool_call.function."
    asking = {KIND: "LLM", call + "name": rng.choice(["look", "other"]), call + "arguments": "{}", "output.value": "{}"}
    tool = {KIND: "TOOL", "tool.name": "look", "input.value": "{}", "output.value": "same"}
    graph = {
        "lc_agent_name": "a",
        "langgraph_step": rng.randrange(9),
        "langgraph_checkpoint_ns": rng.choice(["", "a|b"]),
    }
    metadata = rng.choice(
        [graph, {**graph, "langgraph_node": "n"}, {**graph, "own": {"": 0, "langgraph_node": "n"}}, {}]
    )
    attributes = rng.choice(
        [tool, tool, asking, asking, {KIND: "LLM"}, {KIND: "CHAIN"}, {KIND: "CHAIN"}, {KIND: "AGENT"}]
    )
    return {**attributes, "metadata": json.dumps(metadata)}


def outcome_of_a_random_tree(seed, monkeypatch):
    monkeypatch.setattr(scope, "_new_key", itertools.count(1).__next__)
    rng, clock = random.Random(seed), itertools.count(1)
    provider = TracerProvider(id_generator=Ids(rng.choice([30, 10**6, 10**6])), shutdown_on_exit=False)
    rig = Rig(Policy(window=rng.choice([1, 16])), provider=provider, max_open_spans=rng.choice([4, 1000, 1000]))
    main = rng.choice(["app", rng.choice(LIBRARIES)])
    tracers = [rig.provider.get_tracer(name) for name in [main] * rng.choice([3, 40]) + LIBRARIES]
    described = random_openinference if main.startswith("openinference") else random_attributes
    right_under = rng.choice([0.2, 0.7])
    top = rng.choice([{OPERATION: "invoke_agent"}] * 2 + [{"url.path": "/"}, {}])
    context = trace.set_span_in_context(rng.choice(OUTSIDE))
    agent = rig.tracer.start_span("top", context, attributes=rng.choice([top, top, {}]), start_time=next(clock))
    spans = [(agent, top)]
    for step in itertools.count():
        if step < 80 and (len(spans) <= 1 or rng.random() < 0.4):
            attributes, parent = described(rng), agent if rng.random() < right_under else rng.choice(spans)[0]
            early = {} if rng.random() < 0.1 else attributes
            context = trace.set_span_in_context(rng.choice(OUTSIDE) if rng.random() < 0.05 else parent)
            name = rng.choice(NAMES) if rng.random() < 0.3 else f"span {step}"
            span = rng.choice(tracers).start_span(name, context, attributes=early, start_time=next(clock))
            spans.append((span, random_attributes(rng) if rng.random() < 0.05 else attributes))
            continue
        span, attributes = spans.pop(rng.randrange(1, len(spans)) if len(spans) > 1 and rng.random() < 0.99 else 0)
        span.set_attributes(attributes)
        span.set_status(Status(StatusCode.ERROR, "invalid") if rng.random() < 0.15 else StatusCode.OK)
        span.end(next(clock))
        if not spans:
            break
    stamped = [(span.name, dict(span.attributes)) for span in rig.spans]
    return stamped, [(report.steps, report.stalls, report.traces) for report in rig.stalls]


def test_random_trees_get_the_same_stamps_the_long_way(monkeypatch):
    quick = [outcome_of_a_random_tree(seed, monkeypatch) for seed in range(300)]
    assert sum(bool(stalls) for _, stalls in quick) > 20
    monkeypatch.setattr(processor, "hook_serves", lambda *_: False)
    monkeypatch.setattr(processor, "is_unmarked", lambda *_: False)
    monkeypatch.setattr(processor, "usual_role", lambda *_: None)
    monkeypatch.setattr(monitor, "usual_use", lambda *_: None)
    monkeypatch.setattr(monitor, "model_ended", lambda *_: False)
    monkeypatch.setattr(tree, "usual_role", lambda *_: None)
    monkeypatch.setattr(tree.Node, "lane_of_children", property(lambda _: None, lambda *_: None))
    monkeypatch.setattr(scope.Scope, "end_turn", scope.Scope.close_turn)
    for seed, expected in enumerate(quick):
        assert outcome_of_a_random_tree(seed, monkeypatch) == expected


class Forwarding(SpanProcessor):
    """As a filter around another processor often is: it knows nothing of the SDK's private hook."""

    def __init__(self, inner):
        self.on_start, self.on_end = inner.on_start, inner.on_end


class Redacting(SpanProcessor):
    def _on_ending(self, span):
        span._attributes._dict.pop("gen_ai.tool.call.result", None)


@pytest.mark.parametrize(
    "company",
    [lambda ours: [Forwarding(ours)], lambda ours: [Redacting(), ours], lambda ours: [ours, Redacting()]],
    ids=["wrapped", "after another", "before another"],
)
def test_other_processors_hide_no_call(company):
    rig = Rig(processor=False)
    for one in company(StallSpanProcessor(Policy())):
        rig.provider.add_span_processor(one)
    with rig.agent():
        for _ in range(3):
            rig.tool()
    assert rig.counts() == [0, 1, 2]


def test_calls_whose_spans_overflow_are_all_stamped():
    rig = Rig()
    with rig.agent():
        for _ in range(3):
            call = {OPERATION: "execute_tool", "gen_ai.tool.name": "look"}
            call |= {"gen_ai.tool.call.arguments": "{}", "gen_ai.tool.call.result": "same"}
            early = {**{f"early.{n}": n for n in range(124)}, **call}
            with rig.tracer.start_as_current_span("execute_tool look", attributes=early) as span:
                span.set_attribute("one too many", 1)
    assert rig.counts() == [0, 1, 2]


def test_the_callback_can_write_to_a_plain_root_as_it_ends():
    rig = Rig(on_stall=lambda _: request.set_attribute("stalled", True))
    with rig.tracer.start_as_current_span("request") as request:
        for _ in range(3):
            rig.tool()
    assert rig.named("request")[0].attributes["stalled"] is True
    assert rig.named("request")[0].attributes["stall.run_id"] == f"{request.context.trace_id:032x}"


def test_the_callback_can_write_to_the_agents_span_as_it_ends():
    rig = Rig(on_stall=lambda _: agent.set_attribute("stalled", True))
    with rig.tracer.start_as_current_span("request"), rig.agent() as agent:
        for _ in range(3):
            rig.tool()
    assert rig.named("invoke_agent")[0].attributes["stalled"] is True


def test_a_call_with_the_id_of_its_ended_parent_is_counted():
    rig = Rig(provider=TracerProvider(id_generator=Ids(1), shutdown_on_exit=False))
    with rig.tracer.start_as_current_span("request") as request:
        pass
    with trace.use_span(request):
        rig.tool()
    assert rig.counts() == [0]
