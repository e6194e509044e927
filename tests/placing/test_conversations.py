"""What the conversation decides, live and in a store of spans that nothing stamped."""

import contextlib
import itertools
import json

import pytest
from opentelemetry import trace

from otel_stall import Policy
from tests.placing.talk import Talk
from tests.rig import Rig


@pytest.fixture(params=[True, False], ids=["live", "stored"])
def rig(request, tmp_path):
    """`rig.runs()` gives each run's calls, stop and doubt, and checks that the processor saw as many stalls."""
    rig = Rig(Policy(mode="observe"), processor=request.param)

    def runs():
        found = rig.sql(tmp_path, "SELECT calls, stop_call, doubt FROM runs ORDER BY started_at")
        assert len(rig.stalls) == request.param * sum(stop is not None for _, stop, _ in found)
        return found

    rig.runs, rig.root = runs, lambda: rig.tracer.start_as_current_span("POST /chat")
    return rig


@pytest.mark.parametrize("holder", ["root", "agent"])
def test_each_users_message_starts_afresh(rig, holder):
    with getattr(rig, holder)():
        talk = Talk(rig)
        for _ in range(5):
            talk.loop(2)
            talk.user()
    assert rig.runs() == [(10, None, None)]


def test_a_user_who_cuts_in_after_a_result_starts_afresh(rig):
    with rig.root():
        talk = Talk(rig)
        for _ in range(2):
            talk.ask(), talk.ask(), talk.user("Go on.")
        talk.answer()
    assert rig.runs() == [(4, None, None)]


def test_text_beside_a_result_is_no_users_message(rig):
    with rig.root():
        Talk(rig).loop(beside="You have 3 turns left.")
    assert rig.runs() == [(4, 3, None)]


@pytest.mark.parametrize("holder", ["root", "agent"])
@pytest.mark.parametrize("with_spans", [True, False])
@pytest.mark.parametrize("turns", [2, 3])
def test_conversations_side_by_side_are_kept_apart(rig, holder, with_spans, turns):
    with getattr(rig, holder)():
        talks = [Talk(rig) for _ in range(5)]
        for talk in talks:
            talk.begin()
        for turn in range(turns):
            for number, talk in enumerate(talks):
                if turn < 2 or number == 0:
                    call_id = talk.ask()
                    if with_spans:
                        rig.tool(args='{"at": 1}', **{"gen_ai.tool.call.id": call_id})
        for talk in talks:
            talk.answer()
    assert rig.runs() == [(10, None, None) if turns == 2 else (11, 11 if with_spans else 7, None)]


def chat_with_no_content(rig, number, finish="tool_calls"):
    told = {"gen_ai.response.id": f"r{number}", "gen_ai.response.finish_reasons": [finish]}
    return rig.tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat", **told})


def test_users_messages_with_no_content_are_not_taken_for_a_loop(rig):
    with rig.root():
        for number in range(4):
            chat_with_no_content(rig, number).end()
            rig.tool()
            chat_with_no_content(rig, -1 - number, "stop").end()
    assert rig.runs() == [(4, None, "scopes_split")]


@pytest.mark.parametrize("holder", ["root", "agent"])
def test_conversations_side_by_side_with_no_content_are_doubted_and_never_one_loop(rig, holder):
    with getattr(rig, holder)():
        answers = []
        for number, asking in enumerate([chat_with_no_content(rig, number) for number in range(4)]):
            asking.end()
            rig.tool()
            answers.append(chat_with_no_content(rig, -1 - number, "stop"))
        for answer in answers:
            answer.end()
    assert rig.runs() == [(4, None, "scopes_split")]


def test_an_agent_that_asks_several_models_at_once_each_turn_can_still_stall(rig):
    with rig.agent():
        for turn in range(4):
            for vote in [chat_with_no_content(rig, 3 * turn + number, "stop") for number in range(3)]:
                vote.end()
            rig.tool()
    assert rig.runs() == [(4, 3, None)]


def test_a_model_span_that_has_lost_its_operation_is_known_by_its_finish_reason(rig):
    with rig.root():
        for _ in range(3):
            rig.tracer.start_span("chat m", attributes={"gen_ai.response.finish_reasons": ["tool_calls"]}).end()
    assert rig.runs() == [(0, None, "calls_missing")]


def test_a_model_call_on_the_side_hides_no_loop(rig):
    with rig.root():
        talk = Talk(rig)
        for _ in range(4):
            talk.ask()
            Talk(rig).answer()  # a guardrail
        talk.answer()
    assert rig.runs() == [(4, 3, None)]


def test_a_model_call_that_is_tried_again_adds_no_call(rig):
    with rig.root():
        talk = Talk(rig)
        talk.ask(), talk.fail(), talk.fail(), talk.fail(), talk.ask(), talk.fail(), talk.answer()
    assert rig.runs() == [(2, None, None)]


def test_one_response_id_for_every_response_hides_no_loop(rig):
    with rig.root():
        Talk(rig, ids=itertools.repeat("call_0"), **{"gen_ai.response.id": "chatcmpl-1"}).loop()
    assert rig.runs() == [(4, 3, None)]


def test_a_loop_that_rewrites_its_prompt_each_turn_is_known_by_its_tool_spans(rig):
    with rig.root():
        for _ in range(4):
            Talk(rig).ask()
            rig.tool(args='{"at": 1}')
    assert rig.runs() == [(4, 3, None)]


def test_requests_that_only_give_an_answer_its_shape_make_no_run(rig):
    with rig.root():
        for number in range(5):
            Talk(rig).ask("Invoice", {"number": number})
    assert rig.runs() == []


def test_a_chat_with_no_tools_is_no_run(rig):
    Talk(rig, own_traces=True).answer()
    with rig.root():
        Talk(rig).answer()
    assert (rig.runs(), len(rig.spans)) == ([], 3)


def test_a_loop_with_a_trace_for_each_model_call_is_one_run_for_each_message(rig, tmp_path):
    talks = [Talk(rig, own_traces=True) for _ in range(3)]
    for _ in range(2):
        for talk in talks:
            talk.ask()
    talks[0].loop(2)
    for talk in talks[1:]:
        talk.answer()
    talks[1].user(), talks[1].loop(1)
    assert rig.runs() == [(4, 3, None), (2, None, None), (2, None, None), (1, None, None)]
    assert rig.sql(tmp_path, "SELECT input_tokens FROM runs ORDER BY started_at") == [(50,), (30,), (30,), (20,)]


@pytest.mark.parametrize("session", [True, False])
def test_ids_that_every_conversation_has_join_traces_only_within_a_session(rig, session):
    def talk(number):
        ids = (f"call_{n}" for n in itertools.count())
        return Talk(rig, own_traces=True, ids=ids, **({"session.id": str(number)} if session else {}))

    talks = [talk(number) for number in range(3)]
    for _ in range(2):
        for one in talks:
            one.ask()
    talks[0].loop(1), talks[1].answer(), talks[2].answer()
    runs = rig.runs()
    if session:
        assert runs == [(3, 3, None), (2, None, None), (2, None, None)]
    else:
        assert set(runs) == {(0, None, "calls_missing")}


def test_a_model_clients_own_traces_add_no_run_beside_the_frameworks(rig):
    with rig.agent():
        client = Talk(rig, "client", own_traces=True)
        for _ in range(5):
            asked = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(client.history)}
            with rig.tracer.start_as_current_span("chat", attributes=asked) as span:
                call_id = client.ask()
                span.set_attribute("gen_ai.output.messages", json.dumps(client.history[-2:-1]))
            rig.tool(args='{"at": 1}', **{"gen_ai.tool.call.id": call_id})
    assert rig.runs() == [(5, 3, None)]


def test_a_blind_tool_span_takes_its_content_from_the_messages(rig):
    with rig.agent():
        talk = Talk(rig)
        for _ in range(4):
            talk.ask()
            rig.tool(args=None, result=None)
        talk.answer()
    assert rig.runs() == [(4, 3, None)]


@pytest.mark.parametrize("spans", [1, 2])
def test_an_agent_that_is_invoked_anew_for_each_turn_of_one_conversation_is_one_run(rig, spans):
    with rig.root():
        talk = Talk(rig)
        for _ in range(4):
            with rig.agent(), rig.agent() if spans == 2 else contextlib.nullcontext():
                talk.ask()
                rig.tool(args='{"at": 1}')
    assert rig.runs() == [(4, 3, None)]


@pytest.mark.parametrize("inside", ["model", "tools"])
@pytest.mark.parametrize(("turns", "at_once", "stop"), [(1, 4, None), (4, 1, 3)])
def test_an_agents_span_around_only_the_model_calls_or_only_the_tools(rig, inside, turns, at_once, stop):
    with rig.root() as root, rig.agent() if inside == "tools" else contextlib.nullcontext():
        talk = Talk(rig)
        for turn in range(turns + 1):
            with rig.agent() if inside == "model" else trace.use_span(root):
                talk.ask(times=at_once) if turn < turns else talk.answer()
            for _ in range(at_once * (turn < turns)):
                rig.tool(args='{"at": 1}')
    assert rig.runs() == [(4, stop, None)]


@pytest.mark.parametrize(("results", "stop"), [("aaaa", 3), ("abcd", None)])
def test_results_under_other_ids_than_their_requests_are_joined_by_order(rig, results, stop):
    with rig.root():
        talk = Talk(rig)
        for number, result in enumerate(results):
            talk.ask(result=result)
            talk.history[-1]["tool_call_id"] = f"other_{number}"
        talk.answer()
    assert rig.runs() == [(4, stop, None)]


def test_after_a_handoff_the_next_agent_counts_afresh(rig):
    with rig.agent("team"):
        talk = Talk(rig)
        for name in "ab":
            with rig.agent(name):
                for _ in range(2):
                    rig.tool(args='{"at": 1}', **{"gen_ai.tool.call.id": talk.ask()})
    assert rig.runs() == [(4, None, None)]


def test_a_model_that_asks_for_tools_which_never_show_is_doubted(rig):
    with rig.root():
        for _ in range(3):
            rig.chat(**{"gen_ai.response.finish_reasons": ["tool_calls"]})
    assert rig.runs() == [(0, None, "calls_missing")]


@pytest.mark.parametrize("results", ["in prose", "in an unknown form", "in a new prompt"])
def test_requests_whose_results_cannot_be_read_are_doubted(rig, results):
    with rig.root():
        talk = Talk(rig)
        for _ in range(3):
            talk.ask()
            talk.history[-1:] = [{"role": "user", "content": "It said: same"}] if results == "in prose" else []
            talk = Talk(rig) if results == "in a new prompt" else talk
    assert rig.runs() == [(0, None, "calls_missing")]


def test_a_last_request_that_was_never_run_is_no_doubt(rig):
    with rig.root():
        rig.chat(**{"gen_ai.response.finish_reasons": ["tool_calls"]}), rig.tool()
        rig.chat(**{"gen_ai.response.finish_reasons": ["tool_calls"]})
    assert rig.runs() == [(1, None, None)]


@pytest.mark.parametrize(
    ("name", "attributes"),
    [("work", {"acme.tool_name": "look"}), ("work", {"acme.tool.args": "{}"}), ("Agent.call_tool", {"acme.run": "1"})],
)
def test_spans_that_look_like_a_tools_and_cannot_be_read_are_doubted(rig, name, attributes):
    with rig.root():
        for _ in range(3):
            rig.chat()
            rig.tracer.start_span(name, attributes=attributes).end()
    assert rig.runs() == [(0, None, "library_unknown")]


def test_such_spans_are_no_doubt_where_the_messages_tell_of_the_calls(rig):
    with rig.root():
        talk = Talk(rig)
        for _ in range(4):
            talk.ask()
            rig.tracer.start_span("tool.look").end()
        talk.answer()
    assert rig.runs() == [(4, 3, None)]


def test_an_unknown_library_that_names_things_as_others_do_is_read(rig):
    with rig.root():
        for _ in range(4):
            rig.tracer.start_span("gpt", attributes={"acme.span.type": "LLM"}).end()
            call = {"acme.span.type": "TOOL", "acme.span.input": "{}", "acme.span.output": "same"}
            rig.tracer.start_span("look", attributes=call).end()
    assert rig.runs() == [(4, 3, None)]


def test_a_scope_for_nearly_every_call_is_doubted(rig):
    with rig.root():
        for _ in range(4):
            rig.chat(), rig.chat(), rig.tool()
    assert rig.runs() == [(4, None, "scopes_split")]


def test_one_call_for_each_of_a_users_messages_is_not(rig):
    with rig.root():
        talk = Talk(rig)
        for _ in range(4):
            talk.loop(1), talk.user()
    assert rig.runs() == [(4, None, None)]


def test_a_tool_server_that_sees_only_single_calls_is_doubted(rig):
    remote = trace.SpanContext(7, 7, is_remote=True, trace_flags=trace.TraceFlags(1))
    with trace.use_span(trace.NonRecordingSpan(remote)), rig.root():
        rig.tool()
    assert rig.runs() == [(1, None, "scopes_split")]


def test_spans_that_have_nothing_to_do_with_agents_make_no_run_and_get_no_stamp(rig):
    with rig.root():
        attributes = {"http.request.body": '{"role": "admin"}', "db.query.text": "SELECT 1", "build.toolchain": "x"}
        rig.tracer.start_span("tools", attributes=attributes).end()
    assert rig.runs() == []
    assert not [key for span in rig.spans for key in span.attributes if key.startswith("stall.")]
