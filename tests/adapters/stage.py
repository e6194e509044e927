"""Plays every scenario on one framework, and pickles what happened.

    python -m tests.adapters.stage FRAMEWORK INSTRUMENTOR FOLDER

It has a process to itself, since instrumentors patch globally and the global provider can be set only once.
"""

import asyncio
import contextlib
import contextvars
import importlib
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_stall import AgentStalled, ParquetSpanExporter, Policy, StallSpanProcessor, stats, watch
from otel_stall.analysis.engine import open_engine
from otel_stall.live.health import process
from otel_stall.store.folder import Store
from tests.adapters.scenarios import SCENARIOS, UNGUARDED
from tests.adapters.script import HANG, Script, World


class Ledger(SpanProcessor):
    """Which spans have started, and which of them have ended."""

    def __init__(self):
        self.started, self.ended = {}, set()

    def on_start(self, span, parent_context=None):
        self.started[span.context.span_id] = span.name, f"{span.context.trace_id:032x}"

    def on_end(self, span):
        self.ended.add(span.context.span_id)


async def _cancel_when_hanging(sending, script):
    task = asyncio.ensure_future(sending)
    while not (script.hanging or task.done()):
        await asyncio.sleep(0.005)
    task.cancel()
    await asyncio.wait([task])


async def _send_async(drivers, mode, message, script):
    sendings = [getattr(driver, mode)(message) for driver in drivers]
    if HANG in script.turns:
        return await _cancel_when_hanging(sendings[0], script)
    return (await asyncio.gather(*sendings))[0]


def _send(drivers, mode, message, script):
    if mode != "sync":
        return asyncio.run(_send_async(drivers, mode, message, script))
    with ThreadPoolExecutor(len(drivers)) as pool:
        sent = [pool.submit(contextvars.copy_context().run, driver.sync, message) for driver in drivers]
    answers = [future.result() for future in sent]
    return answers[0]


def play(framework, scenario, mode, guarded):
    world, stalls = World(), []
    state = (lambda: world.notes) if scenario.snapshot else None
    options = {"on_stall": stalls.append, "final_answer": scenario.final_answer}
    guard = framework.StallGuard(scenario.policy, state=None if scenario.watched else state, **options)
    guard = guard if guarded else None
    helper = framework.Driver(Script(scenario.helper), world, guard, "helper") if scenario.helper else None
    scripts = [Script(scenario.turns, scenario.stubborn) for _ in range(scenario.copies)]
    drivers = [framework.Driver(script, world, guard, helper=helper, cap=scenario.cap) for script in scripts]
    script = scripts[0]
    played = SimpleNamespace(answer=None, error=None, stalled=None, report=None, stalls=stalls)
    outer = watch("task", run_id=f"run-{id(world)}-{mode}", labels={"team": "a"}, state=state)
    with outer if scenario.watched else contextlib.nullcontext() as run:
        try:
            played.answer = _send(drivers, mode, "please", script)
        except AgentStalled as stalled:
            played.stalled = pickle.loads(pickle.dumps(stalled)).report
        except Exception as error:
            played.error = repr(error)
        if run:
            run.outcome = "failure"
    if scenario.then:
        script.turns = list(scenario.then)
        played.answer = _send(drivers, mode, "try again", script)
    played.report = run.report if run else None
    played.executed, played.requests = world.executed, script.requests
    return played


def play_all(provider, framework, store, plays, guarded, processor):
    """Play (name, mode) pairs into a store of their own, and give each its rows of the `runs` and `calls` views."""
    ledger, stalls, results = Ledger(), [], {}
    exporter = BatchSpanProcessor(ParquetSpanExporter(str(store)), max_queue_size=100_000)
    watching = [StallSpanProcessor(Policy(mode="observe"), on_stall=stalls.append)] if processor else []
    provider._active_span_processor._span_processors = (*watching, ledger, exporter)  # there is no public way to remove
    for name, mode in plays:
        before = stats()
        played = results[name, mode] = play(framework, SCENARIOS[name], mode, guarded)
        played.counted = {counter: value - before[counter] for counter, value in stats().items()}
        played.traces = {trace_id for _, trace_id in ledger.started.values()}
        played.unended = [name for span_id, (name, _) in ledger.started.items() if span_id not in ledger.ended]
        played.processor_stalls = stalls.copy()
        stalls.clear()
        ledger.started.clear()
    exporter.shutdown()
    with open_engine(Store(str(store))) as engine:
        tables = {view: engine.query(f"SELECT * FROM {view}").to_pylist() for view in ("runs", "calls")}
    for played in results.values():
        for view, rows in tables.items():
            rows = [SimpleNamespace(**row) for row in rows if row["trace_id"] in played.traces]
            setattr(played, view, sorted(rows, key=lambda row: row.started_at))
    return results


def main(name, instrumentor, folder):
    process.raise_faults = True
    provider = TracerProvider()
    trace.set_tracer_provider(provider)
    framework = importlib.import_module(f"tests.adapters.drivers.{name}")
    framework.instrument(instrumentor)
    modes = [mode for mode in ("sync", "run", "stream") if hasattr(framework.Driver, mode)]
    if instrumentor in ("openllmetry", "both"):  # a further instrumentor needs no third mode
        modes.remove("stream")
    can_cancel = [mode for mode in modes if mode != "sync" and "run" in modes]
    everything = [(name, mode) for name in SCENARIOS for mode in (can_cancel if name == "cancel" else modes)]
    unguarded = [(name, mode) for name in UNGUARDED for mode in modes[:2]]
    results = {
        "guarded": play_all(provider, framework, folder / "guarded", everything, guarded=True, processor=True),
        "processor": play_all(provider, framework, folder / "processor", unguarded, guarded=False, processor=True),
        "bare": play_all(provider, framework, folder / "bare", unguarded, guarded=False, processor=False),
    }
    (folder / "results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
