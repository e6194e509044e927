"""A new user's first hour, from an empty folder and with nothing but the installed package. `.ci/installed` runs it.

python new_user.py CHECKOUT
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import otel_stall
from otel_stall import AgentStalled, Policy, load_policy, watch
from otel_stall.adapters.pydantic_ai import StallGuard

CHECKOUT = Path(sys.argv[1])


def program(*args):
    return subprocess.run(["otel-stall", *args], stdout=subprocess.PIPE, text=True, check=True).stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.3)


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def server(command, port, **variables):
    with subprocess.Popen(command, env={**os.environ, **variables}, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: listens(port))
            yield
        finally:
            process.terminate()


def run_agent(policy, repeats):
    """Returns how many calls ran."""
    ran = []

    def read_file(path: str) -> str:
        ran.append(path)
        return "text"

    def model(messages, info):
        return ModelResponse([ToolCallPart("read_file", {"path": "a"}) if len(ran) < repeats else TextPart("done")])

    agent = Agent(FunctionModel(model), name="support", tools=[read_file], capabilities=[StallGuard(policy)])
    with contextlib.suppress(AgentStalled), watch("support", policy=policy) as run:
        agent.run_sync("Fix a.")
        run.outcome = "success" if repeats < 8 else "failure"
    return len(ran)


def stored_runs():
    query = "SELECT count(*) AS n FROM runs WHERE complete"
    done = subprocess.run(["otel-stall", "sql", query, "--store", "stalls", "--format", "jsonl"], capture_output=True)
    return json.loads(done.stdout)["n"] if done.returncode == 0 else 0


assert CHECKOUT not in Path(otel_stall.__file__).parents
assert Path(otel_stall.__file__).with_name("py.typed").exists()
assert "Recommended: max_stalls" in program("demo")

serve_port, collector_port = free_port(), free_port()
serve_url = f"http://127.0.0.1:{serve_port}"
serve = ["otel-stall", "serve", "--store", "stalls", "--http-port", str(serve_port), "--grpc-port", str(free_port())]
collector = [CHECKOUT / ".cache/otelcol", "--config", CHECKOUT / "collector-config/forward.yaml"]
collector += ["--set", "service::telemetry::metrics::level=none"]
settings = {
    "COLLECTOR_HTTP": f"127.0.0.1:{collector_port}",
    "COLLECTOR_GRPC": f"127.0.0.1:{free_port()}",
    "STALL_QUEUE_DIR": "queue",
    "STALL_ENDPOINT": serve_url,
    "BACKEND_ENDPOINT": serve_url,  # so every span arrives twice
}
with server(serve, serve_port), server(collector, collector_port, **settings):
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"http://127.0.0.1:{collector_port}/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=10_000))
    trace.set_tracer_provider(provider)
    # Some healthy runs make a call three times, so 2 is too low a threshold for this fleet.
    fleet = [1] * 290 + [3] * 20 + [8] * 10
    assert [run_agent(Policy(mode="observe"), repeats) for repeats in fleet] == fleet
    provider.shutdown()
    wait_until(lambda: stored_runs() == len(fleet))

program("report", "--store", "stalls", "--html", "report.html")
assert "STALL_NO_STATE_CHANGE" in Path("report.html").read_text(encoding="utf-8")
program("tune", "--store", "stalls", "--by", "agent", "--write", "policy.toml")
tuned = load_policy("policy.toml")
assert tuned.agents["support"]["max_stalls"] == 3
assert (run_agent(tuned, 3), run_agent(tuned, 8)) == (3, 4)
print("A new user ran the demo, guarded an agent, sent its spans through a Collector, tuned, and loaded the policy.")
