"""The same run gives the same verdict in every format."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from otel_stall import Policy
from otel_stall.errors import InputError
from otel_stall.intake.transcript import rows_of_transcript
from otel_stall.rule.fingerprint import UNKNOWN
from tests.intake import writers as w
from tests.intake.writers import EDIT, READ, SEARCH, SPAN_FORMATS, STUCK, TRANSCRIPT_FORMATS, read
from tests.support import cli_rows

TIMELINES = {
    "a repeated error": (STUCK, (5, 2, 4, "STALL_REPEATED_ERROR")),
    "a cycle": ([[[SEARCH], [READ]] * 3], (6, 2, 5, "STALL_CYCLE")),
    "equal calls in one turn": ([[[SEARCH, SEARCH, SEARCH], [READ]]], (4, 0, None, None)),
    "a repeated pair": ([[[SEARCH, READ], [READ, SEARCH], [SEARCH, READ]]], (6, 2, 6, "STALL_NO_STATE_CHANGE")),
    "the user asks again": ([[[SEARCH], [SEARCH]], [[SEARCH], [SEARCH]]], (4, 1, None, None)),
}


@pytest.mark.parametrize(("run", "verdict"), TIMELINES.values(), ids=TIMELINES)
def test_every_format_gives_the_verdict(tmp_path, run, verdict):
    # Each copy differs in a way that the rule ignores, or it would rightly be taken for a duplicate.
    def copy(name):
        return [[[use._replace(args={**use.args, "in": name}) for use in turn] for turn in turns] for turns in run]

    files = {name: write(copy(name)) for name, write in TRANSCRIPT_FORMATS.items()}
    if len(run) == 1:
        files |= {name: write(w.sdk_spans(run)) for name, write in SPAN_FORMATS.items()}
    for number, data in enumerate(files.values()):
        (tmp_path / f"{number:02}").write_bytes([bytes, gzip.compress, w.zstd][number % 3](data))
    found = [(row["calls"], row["peak_stalls"], row["stop_call"], row["reason"]) for row in cli_rows("check", tmp_path)]
    assert dict(zip(files, found, strict=True)) == dict.fromkeys(files, verdict)


TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r"), min_size=1, max_size=12).filter(
    lambda text: text not in ("NULL", "\\N")
)
USES = st.builds(w.Use, st.sampled_from(["a", "b"]), st.dictionaries(TEXTS, TEXTS | st.integers(), max_size=2), TEXTS)
RUNS = st.lists(
    st.lists(st.lists(USES | st.just(EDIT), min_size=1, max_size=3), min_size=1, max_size=3), min_size=1, max_size=3
)


@settings(max_examples=50)
@given(RUNS)
def test_any_run_gives_the_same_keys_and_turns_in_every_format(run):
    def judged(data):
        [transcript] = read(data).found
        calls = rows_of_transcript(transcript, Policy())[:-1]
        scopes = [row.scope_key for row in calls]
        return [(row.call_key, row.answer, scopes.index(row.scope_key), row.turn) for row in calls]

    expected = judged(TRANSCRIPT_FORMATS["runs"](run))
    assert len(expected) == len(list(w.flat(run)))
    for name, write in TRANSCRIPT_FORMATS.items():
        assert judged(write(run)) == expected, name


@pytest.mark.parametrize("name", SPAN_FORMATS)
def test_spans_keep_their_ids_times_and_status(name):
    spans = w.sdk_spans(STUCK)
    found = read(SPAN_FORMATS[name](spans)).found
    assert [(s.trace_id, s.span_id, s.parent_id, s.start_ns, s.end_ns, s.failed) for s in found] == [
        (
            s.context.trace_id,
            s.context.span_id,
            s.parent and s.parent.span_id,
            s.start_time,
            s.end_time,
            not s.status.is_ok,
        )
        for s in spans
    ]


def test_metrics_and_logs_among_protobuf_frames_are_counted():
    metrics = MetricsData(resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "up", "gauge": {}}]}]}])
    logs = LogsData(resource_logs=[{"scope_logs": [{"log_records": [{"body": {"string_value": "hi"}}]}]}])
    result = read(w.framed([metrics.SerializeToString(), w.protobuf(w.sdk_spans(STUCK)), logs.SerializeToString()]))
    assert (len(result.found), result.skipped) == (6, {"batch of metrics or logs": 2})


def test_a_flag_overrides_the_guess():
    both = w.lines([{**w.run_record([[[READ]]]), "messages": w.openai_chat(STUCK)}])
    assert [len(read(both, input_format=name).found[0].steps) for name in (None, "runs", "chat")] == [1, 1, 5]
    with pytest.raises(InputError, match="line 1: not OTLP JSON"):
        read(both, input_format="otlp-json")


def test_a_missing_result_is_unknown_and_a_reused_id_pairs_within_its_turn():
    ask = {"role": "assistant", "tool_calls": [{"id": "0", "function": {"name": "ls", "arguments": "{}"}}]}
    answers = [{"role": "tool", "tool_call_id": "0", "content": content} for content in ("a", "b", None)]
    [run] = read(json.dumps([ask, ask, answers[0], ask, answers[1], ask, answers[2]])).found
    assert [step.result for step in run.steps] == [UNKNOWN, "a", "b", UNKNOWN]


def test_a_session_log_joins_the_parts_of_a_response_and_parts_its_sessions():
    def entry(session, response, call):
        content = [{"type": "tool_use", "id": call, "name": "ls", "input": {}}]
        message = {"id": response, "role": "assistant", "content": content, "usage": {"input_tokens": 7}}
        return {"type": "assistant", "sessionId": session, "message": message}

    log = [
        {"type": "summary"},
        entry("s", "m1", "a"),
        entry("t", "m9", "z"),
        entry("s", "m1", "b"),
        entry("s", "m2", "c"),
    ]
    result = read(w.lines(log))
    assert [(run.run_id, [(s.model_turn, s.input_tokens) for s in run.steps]) for run in result.found] == [
        ("s", [(1, 7), (1, None), (2, 7)]),
        ("t", [(1, 7)]),
    ]
    assert result.skipped == {"log entry of another kind": 1}


def test_a_chain_of_responses_is_one_run():
    def response(number):
        given = [{"type": "function_call_output", "call_id": f"c{number - 1}", "output": "no"}] if number else "Go."
        call = {"type": "function_call", "call_id": f"c{number}", "name": "ls", "arguments": "{}"}
        return {"object": "response", "id": f"r{number}", "model": "m", "input": given, "output": [call]}

    [run] = read(w.lines(map(response, range(3)))).found
    assert [(step.model_turn, step.result) for step in run.steps] == [(1, "no"), (2, "no"), (3, UNKNOWN)]


def test_atif_leaves_out_copied_steps_and_gives_each_sub_agent_a_scope():
    trajectory = w.atif([[[SEARCH], [READ]]])
    trajectory["steps"][1]["is_copied_context"] = True
    trajectory["subagent_trajectories"] = [{**w.atif([[[READ]]]), "agent": {"name": "helper"}}] * 2
    [run] = read(w.document(trajectory)).found
    calls = rows_of_transcript(run, Policy())[:-1]
    assert [(row.agent, row.tool) for row in calls] == [("triage", "read"), ("helper", "read"), ("helper", "read")]
    assert len({row.scope_key for row in calls}) == 3


def test_equal_transcripts_with_no_id_are_trials_and_with_one_id_are_copies():
    trials, copies = read(w.lines([w.openai_chat(STUCK)] * 2)), read(w.lines([w.run_record(STUCK)] * 2))
    assert [len({run.identity for run in result.found}) for result in (trials, copies)] == [2, 1]
