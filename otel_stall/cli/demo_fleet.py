"""The demo's scripted agents. Only their choices are scripted: the SDK, the processor and the exporter are real."""

import contextlib
import random
from collections.abc import Iterator

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from otel_stall.live.guard import watch
from otel_stall.live.processor import StallSpanProcessor
from otel_stall.live.report import AgentStalled, RunLimitReached
from otel_stall.rule.policy import Policy
from otel_stall.store.exporter import ParquetSpanExporter

RUNS = 1000
_STEP_CAP = 15
_STUCK_SHARE = {"triage": 0.05, "coder": 0.14, "researcher": 0.08}

_Step = tuple[str, dict[str, object], str, bool]
"""A tool, its arguments, its result, and whether it failed."""


def _provider(policy: Policy) -> TracerProvider:
    provider = TracerProvider(ALWAYS_ON, Resource({"service.name": "simulated-fleet"}), shutdown_on_exit=False)
    provider.add_span_processor(StallSpanProcessor(policy))
    return provider


def stop_a_loop() -> Iterator[str]:
    """Guard one looping agent, and tell what happens line by line."""
    ticket = {"status": "open", "assignee": "unassigned"}
    try:
        with watch("triage", state=lambda: ticket, tracer_provider=_provider(Policy())) as run:
            for step in range(1, 9):
                with run.call("update_ticket", {"status": "open"}) as call:
                    ticket.update(status="open")
                    call.result = "success"
                    yield f'call {step}: update_ticket(status="open") -> success'
    except AgentStalled as stalled:
        report = stalled.report
        yield f"stopped: {report.reason} after {report.steps} calls; the other {8 - report.steps} never ran"


def _work(rng: random.Random) -> list[_Step]:
    steps: list[_Step] = [("read", {"page": n}, f"text {n}", False) for n in range(rng.randint(2, 6))]
    if rng.random() < 0.2:
        steps += [("job_status", {"id": 1}, "running", False)] * rng.randint(2, 5)
    return steps


def _loop(rng: random.Random) -> list[_Step]:
    loops: list[list[_Step]] = [
        [("update_ticket", {"status": "open"}, "success", False)],
        [("apply_patch", {}, "old_string is required", True)],
        [("search", {"for": "refund"}, "2 hits", False), ("open", {"hit": 1}, "not it", False)],
        [("fetch", {"url": "/prices"}, "403 Forbidden", True)],
        [("login", {"attempt": n}, "key not accepted", True) for n in range(_STEP_CAP)],
    ]
    return rng.choice(loops) * _STEP_CAP


def simulate_fleet(store: str) -> None:
    rng = random.Random(7)
    provider = _provider(Policy(mode="observe"))
    provider.add_span_processor(
        BatchSpanProcessor(ParquetSpanExporter(store), max_queue_size=RUNS * 20, max_export_batch_size=5000)
    )
    for number in range(RUNS):
        agent = rng.choice(list(_STUCK_SHARE))
        stuck = rng.random() < _STUCK_SHARE[agent]
        # A few healthy runs check one thing three times before they move on, which a threshold of 2 would stop.
        extra = _loop(rng) if stuck else [("run_tests", {"all": True}, "12 passed", False)] * rng.choice([1] * 24 + [3])
        guard = watch(agent, run_id=f"demo-{number}", model="scripted", max_steps=_STEP_CAP, tracer_provider=provider)
        with contextlib.suppress(RunLimitReached), guard as run:
            run.outcome = "failure" if stuck or rng.random() < 0.05 else "success"
            for tool, args, result, failed in _work(rng) + extra:
                with run.call(tool, args) as call:
                    call.result, call.failed = result, failed
    provider.shutdown()
