import dataclasses
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, Decision, ParentBased, StaticSampler

from otel_stall import AgentStalled, Policy, RecordingSampler, StallSpanProcessor, check, stats, tool
from tests.rig import Rig
from tests.support import missing

RUNS = "SELECT agent, calls, stop_call, stall_reason, complete FROM runs"


def loop(rig, times=8, **options):
    for _ in range(times):
        rig.chat()
        rig.tool(**options)


def test_a_loop_is_stamped_and_told_once_at_the_next_model_call():
    rig = Rig()
    with rig.agent():
        loop(rig, 3, args='{"b": 1, "a": 2}')
        assert not rig.stalls
        rig.chat()
        assert [(report.stall_reason, report.steps, report.agent) for report in rig.stalls] == [
            ("STALL_NO_STATE_CHANGE", 3, "triage")
        ]
        loop(rig, 2, args={"a": 2, "b": 1} if _keeps_mappings(rig) else '{"a":2,"b":1}')
    assert rig.counts() == [0, 1, 2, 3, 4]
    assert len(rig.stalls) == len(rig.named("stall.verdict")) == 1
    expected = hashlib.sha256(b'{"args":{"a":2,"b":1},"tool":"look"}').hexdigest()
    assert {span.attributes["stall.call_fp"] for span in rig.named("execute_tool")} == {expected}


def _keeps_mappings(rig):
    return "a" in TracerProvider().get_tracer("t").start_span("s", attributes={"a": {"b": 1}}).attributes


def test_a_count_is_provisional_until_the_turn_closes():
    rig = Rig()
    with rig.agent():
        loop(rig, 3)
        rig.tool("other")
    assert (rig.counts(), rig.stalls) == ([0, 1, 2, 0], [])


def test_with_no_model_spans_calls_that_overlap_share_a_turn():
    rig = Rig()
    with rig.agent():
        with rig.in_tool("slow") as slow, trace.use_span(trace.NonRecordingSpan(slow.parent)):
            for _ in range(5):
                rig.tool()
        assert not rig.stalls
        rig.tool(), rig.tool()
    assert rig.counts() == [0] * 6 + [1, 2]
    assert len(rig.stalls) == 1


@pytest.mark.parametrize(("checks", "counts"), [(False, [0, 0, 0, 0]), (True, [0, 1, 2, 3])])
def test_quick_calls_after_a_wait_as_for_a_model_share_a_turn_unless_check_parts_them(checks, counts):
    rig = Rig(Policy(mode="observe"))
    with rig.agent(start_time=10**18):
        for n in range(4):
            rig.tool(start_ns=10**18 + 10**9 + n * 10**6, end_ns=10**18 + 10**9 + n * 10**6 + 1)
            if checks:
                check()
    assert rig.counts() == counts


def test_check_raises_for_the_current_run_only(tmp_path):
    rig = Rig()
    check()
    with pytest.raises(AgentStalled) as caught, rig.agent():
        for _ in range(8):
            rig.tool()
            check()
    with rig.agent("next"):
        check()
    assert caught.value.report.steps == 3
    assert rig.sql(tmp_path, "SELECT agent, reason, halted FROM runs ORDER BY 1") == [
        ("next", "PLAN_EXHAUSTED", False),
        ("triage", "STALL_NO_STATE_CHANGE", True),
    ]


def test_check_between_the_calls_of_one_response_does_not_make_them_retries():
    rig = Rig()
    with rig.agent():
        rig.chat()
        for _ in range(5):
            rig.tool()
            check()
    assert not rig.stalls


def test_an_application_can_set_its_own_fingerprints(tmp_path):
    for processor in (True, False):
        rig = Rig(processor=processor)
        with rig.tracer.start_as_current_span("task"):
            for state, wrote in [("a", False), ("a", False), ("a", True), ("a", False), ("a", False)]:
                with rig.tracer.start_as_current_span("update") as span:
                    span.set_attributes({"stall.call_fp": "c", "stall.state_fp": state, "stall.wrote": wrote})
        assert rig.sql(tmp_path / str(processor), RUNS) == [(None, 5, 5, "STALL_NO_STATE_CHANGE", True)]
        assert len(rig.stalls) == processor


def test_sub_agents_and_successive_agents_are_kept_apart(tmp_path):
    rig = Rig()
    with rig.tracer.start_as_current_span("request"):
        for _ in range(2):
            with rig.agent("lead"):
                for n in range(4):
                    with rig.in_tool("delegate", args=str(n)), rig.agent("worker"):
                        loop(rig, 2)
    assert not rig.stalls
    assert rig.sql(tmp_path, RUNS) == [("lead", 12, None, None, True)] * 2


def test_a_snapshot_given_to_watch_serves_a_frameworks_spans(tmp_path):
    rig, state = Rig(Policy(tools={"save": {"kind": "write"}})), {"n": 0}
    with pytest.raises(AgentStalled), rig.watch("outer", state=lambda: state) as run, rig.agent("inner"):
        for n in range(4):
            state["n"] = n
            loop(rig, 1, name="save")
        assert not rig.stalls
        for n in range(8):
            loop(rig, 1, name="save", result=f"saved as {n}")
            check()
    assert run.report.reason == "STALL_NO_STATE_CHANGE"
    assert rig.sql(tmp_path, RUNS) == [("outer", 6, 6, "STALL_NO_STATE_CHANGE", True)]


@pytest.mark.parametrize("processor", [True, False])
@pytest.mark.parametrize("guard_inside", [True, False])
def test_a_call_that_passes_both_doors_is_counted_once(processor, guard_inside, tmp_path):
    rig = Rig(processor=processor)
    look = tool(name="look")(lambda: "same" if guard_inside else rig.tool())
    with rig.watch(policy=Policy(mode="observe")):
        for _ in range(4):
            if guard_inside:
                with rig.in_tool():
                    look()
            else:
                look()
    assert stats()["calls"] == 4
    assert rig.sql(tmp_path, RUNS) == [("triage", 4, 3, "STALL_NO_STATE_CHANGE", True)]


def test_two_processors_count_a_call_once_and_the_later_one_decides():
    rig = Rig(Policy(max_stalls=5))
    rig.provider.add_span_processor(StallSpanProcessor(Policy(max_stalls=3)))
    with rig.agent():
        loop(rig)
    assert stats()["calls"] == 8
    assert [span.attributes["stall.count"] for span in rig.named("stall.verdict")] == [3]


def test_calls_under_a_remote_parent_share_a_scope():
    rig = Rig()
    remote = trace.SpanContext(7, 7, is_remote=True, trace_flags=trace.TraceFlags(1))
    with trace.use_span(trace.NonRecordingSpan(remote)):
        for _ in range(4):
            rig.tool()
    assert (rig.counts(), len(rig.stalls)) == ([0, 1, 2, 3], 1)


@pytest.mark.parametrize(
    "content",
    [
        {"args": None},
        {"result": None},
        {"args": "__REDACTED__"},
        {"result": "[REDACTED]"},
        {"result": "a... [truncated]"},
        {"args": "<fully masked due to failed mask function>"},
        {"args": """{"q": "[Scrubbed due to 'password']", "page": 1}"""},
        {"result": '{"key": "sk_live[REDACTED]"}'},
        {"result": "The next customer is <EMAIL_REDACTED>."},
    ],
)
def test_missing_content_is_blind_and_one_warning_names_the_fix(content, caplog):
    rig = Rig()
    with rig.agent():
        loop(rig, **content)
    assert (rig.stalls, stats()["blind_calls"]) == ([], 8)
    [warning] = caplog.messages
    assert "blind" in warning and "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in warning


@pytest.mark.parametrize("text", ["rows[is_filtered]", "a [3 lines omitted] b", "<input hidden> x", "f(x)[masked]"])
def test_a_tools_own_brackets_are_no_scrubbers(text):
    rig = Rig()
    with rig.agent():
        loop(rig, args=text, result=text)
    assert (len(rig.stalls), stats()["blind_calls"]) == (1, 0)


def test_a_scrubbed_stamp_does_not_rename_the_tool(tmp_path):
    rig = Rig(processor=False)
    with rig.watch() as run, run.call("get_session") as call:
        call.result = "a"
    rig.named("execute_tool")[0]._attributes._dict["stall.tool"] = "[Scrubbed due to 'session']"
    assert rig.sql(tmp_path, "SELECT tool FROM calls") == [("get_session",)]


def test_the_sdks_limits_neither_fake_a_stall_nor_cut_the_stamps():
    rig = Rig(provider=TracerProvider(span_limits=SpanLimits(max_attribute_length=20, max_span_attributes=4)))
    with rig.agent():
        for n in range(5):
            loop(rig, 1, args="a common start that is long " + str(n))
        assert not rig.stalls
        loop(rig, 3, args="short")
    assert len(rig.stalls) == 1
    attributes = rig.named("execute_tool")[-1].attributes
    assert (len(attributes["stall.call_fp"]), attributes["gen_ai.tool.name"]) == (64, "look")


def test_a_halt_with_nothing_to_enforce_it_is_warned_of_once(caplog):
    rig = Rig(on_stall=None)
    for _ in range(2):
        with rig.agent():
            loop(rig)
    [warning] = caplog.messages
    assert "adapter" in warning and "check()" in warning


def test_a_sampler_that_drops_is_warned_of(caplog):
    rig = Rig(provider=TracerProvider(ParentBased(ALWAYS_OFF)))
    sampled = trace.SpanContext(7, 7, is_remote=True, trace_flags=trace.TraceFlags(1))
    with trace.use_span(trace.NonRecordingSpan(sampled)):
        rig.chat()
    [warning] = caplog.messages
    assert "RecordingSampler" in warning


def test_the_sampler_wrapper_keeps_detection_and_exports_nothing(caplog):
    rig = Rig(provider=TracerProvider(RecordingSampler(ParentBased(ALWAYS_OFF))))
    with rig.agent():
        loop(rig)
    assert (len(rig.stalls), rig.spans, caplog.messages) == (1, [], [])


class OddSampler(StaticSampler):
    def __init__(self, describe):
        super().__init__(Decision.RECORD_AND_SAMPLE)
        self.get_description = describe


@pytest.mark.parametrize(
    ("describe", "warning"),
    [
        (lambda: "MlflowSampler(default_ratio=1.0)", None),
        (lambda: "MlflowSampler(default_ratio=0.1)", "sampled out"),
        (lambda: "ParentBased{root:TraceIdRatioBased{1.0},remoteParentSampled:AlwaysOnSampler}", None),
        (lambda: "ParentBased{root:TraceIdRatioBased{1e-05},remoteParentSampled:AlwaysOnSampler}", "sampled out"),
        (lambda: "ComposableParentThreshold{root=ComposableTraceIDRatioBased{threshold=0, ratio=1.0}}", None),
        (lambda: "Rules{[Based{ratio=1.0}, Based{ratio=0.5}]}", "sampled out"),
        (lambda: 1 / 0, "no description"),
    ],
)
def test_a_sampler_is_judged_by_its_description(describe, warning, caplog):
    rig = Rig(provider=TracerProvider(OddSampler(describe)))
    with rig.agent():
        loop(rig)
    assert len(rig.stalls) == 1
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


@dataclasses.dataclass
class WrappedMeters:
    """Unhashable, as Logfire's provider is."""

    get_meter: object


def test_a_meter_provider_need_not_be_hashable():
    reader = InMemoryMetricReader()
    meters = WrappedMeters(MeterProvider([reader]).get_meter)
    Rig(meter_provider=meters), Rig(meter_provider=meters).tool()
    calls = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0]
    assert (calls.name, [point.value for point in calls.data.data_points]) == ("stall.calls", [1])


def test_a_meter_provider_that_fails_costs_only_the_metrics(caplog):
    rig = Rig(meter_provider=WrappedMeters(lambda name: 1 / 0))
    with rig.agent():
        loop(rig)
    assert (len(rig.stalls), stats()["internal_errors"]) == (1, 1)
    assert "meter provider" in caplog.text


def test_metrics_have_only_labels_from_fixed_sets():
    reader = InMemoryMetricReader()
    rig = Rig(meter_provider=MeterProvider([reader]))
    with pytest.raises(AgentStalled), rig.agent():
        rig.tool(args=None)
        loop(rig, 3)
        check()
    with rig.watch(state=lambda: 1 / 0) as run, run.call("x"):
        pass
    points = {
        metric.name: [(dict(point.attributes), point.value) for point in metric.data.data_points]
        for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    }
    assert points == {
        "stall.calls": [({}, 5)],
        "stall.blind_calls": [({}, 2)],
        "stall.stalls": [({"stall.reason": "STALL_NO_STATE_CHANGE"}, 1)],
        "stall.halts": [({"stall.reason": "STALL_NO_STATE_CHANGE"}, 1)],
        "stall.evictions": [({}, 0)],
        "stall.internal_errors": [({"stall.where": "snapshot"}, 1)],
        "stall.lost_spans": [({}, 0)],
    }


AGENT_WITH_NO_IMPORT_OF_OURS = """
from opentelemetry import trace
tracer = trace.get_tracer("app")
with tracer.start_as_current_span("agent"):
    for _ in range(4):
        tracer.start_span("execute_tool look", attributes={
            "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look",
            "gen_ai.tool.call.arguments": "{}", "gen_ai.tool.call.result": "same"}).end()
"""


@pytest.mark.parametrize("enabled", [True, False])
def test_a_variable_turns_the_processor_on_under_opentelemetry_instrument(enabled):
    program = Path(sys.executable).with_name("opentelemetry-instrument")
    if not program.exists():
        missing("opentelemetry-distro (pip install opentelemetry-distro)")
    env = {
        **os.environ,
        "OTEL_STALL_ENABLED": str(enabled),
        "OTEL_TRACES_EXPORTER": "console",
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "none",
        "OTEL_TRACES_SAMPLER": "stall_parentbased_traceidratio",
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "*",
    }
    command = [program, sys.executable, "-c", AGENT_WITH_NO_IMPORT_OF_OURS]
    spans = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert spans.count("execute_tool look") == 4
    assert ('"stall.reason": "STALL_NO_STATE_CHANGE"' in spans) == ('"stall.haltable": false' in spans) == enabled
