"""What the real Collector's file exporter writes, with the three signals in one file."""

import json
import urllib.request

import pytest

from tests.collector.parts import Collector
from tests.intake import writers as w
from tests.serve.process import until
from tests.support import cli

LAYOUTS = {
    "json": {"format": "json"},
    "proto": {"format": "proto"},
    "json_zstd": {"format": "json", "compression": "zstd"},
    "proto_zstd": {"format": "proto", "compression": "zstd"},
}
POINT = {"name": "up", "gauge": {"dataPoints": [{"asInt": "1"}]}}
LOG = {"timeUnixNano": str(w.START_NS), "body": {"stringValue": "started"}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collector")
    requests = {
        "metrics": {"resourceMetrics": [{"scopeMetrics": [{"metrics": [POINT]}]}]},
        "traces": w.otlp_request(w.sdk_spans(w.STUCK)),
        "logs": {"resourceLogs": [{"scopeLogs": [{"logRecords": [LOG]}]}]},
    }
    exporters = {f"file/{name}": {"path": str(folder / name), **layout} for name, layout in LAYOUTS.items()}
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": "${env:COLLECTOR_HTTP}"}}}},
        "exporters": exporters,
        "service": {"pipelines": {name: {"receivers": ["otlp"], "exporters": list(exporters)} for name in requests}},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    with Collector(folder / "config.yaml", folder) as collector:
        for name, request in requests.items():
            url, headers = f"http://{collector.http}/v1/{name}", {"Content-Type": "application/json"}
            urllib.request.urlopen(urllib.request.Request(url, json.dumps(request).encode(), headers)).close()
        collector.process.terminate()
        until(lambda: collector.process.poll() is not None, lambda: collector.log)
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_verdict(folder, layout):
    result = cli("check", folder / layout, "--format", "jsonl")
    assert "Skipped 2 batches of metrics or logs." in result.stderr
    assert json.loads(result.stdout)["stop_call"] == 4
