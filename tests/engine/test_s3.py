import contextlib
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_stall import ParquetSpanExporter
from otel_stall.errors import InputError
from otel_stall.store.compaction import Compactor
from otel_stall.store.folder import Store
from tests.engine import servers
from tests.engine.stores import answer, day, run, stored
from tests.rig import Rig
from tests.serve import wire
from tests.serve.process import Serve
from tests.support import cli, cli_rows

FIGURES = "SELECT trace_id, calls, peak_stalls, stop_call, stall_reason, complete FROM runs ORDER BY 1"


def request(spans):
    return ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": spans}]}]).SerializeToString()


def test_the_exporter_and_the_commands_take_a_prefix(s3):
    location, rig = s3.new_location(), Rig()
    with rig.agent():
        for _ in range(3):
            rig.tool()
    assert "no spans here yet" in cli("report", "--store", location).stderr
    ParquetSpanExporter(location).export(rig.spans)
    assert cli("compact", "--store", location, "--grace", "0").exit_code == 0
    assert cli_rows("sql", "SELECT calls, stop_call FROM runs", "--store", location + "/") == [
        {"calls": 3, "stop_call": 3}
    ]


def test_slices_are_read_from_s3_and_cached_on_this_machine(s3, sliced, user_cache):
    store = stored(s3.new_location(), run("overnight", "aaaa", "2026-03-01T23:59:45"), run("next", "ab"))
    assert answer(store, selection=day(1)) == [("overnight", 4, 3)]
    assert answer(store, "SELECT count(*) FROM calls") == [(6,)]
    assert list(user_cache.glob("otel-stall/*/day=2026-03-01/*"))
    assert not store.files("cache")


def test_a_file_that_is_not_finished_never_appears(s3):
    store = stored(s3.new_location(), run("one", "a"))
    with pytest.raises(ZeroDivisionError), store.create("spans/day=2026-03-02/half.parquet") as file:
        file.write(b"half")
        file.write(1 / 0)
    assert len(store.span_files()) == 1


def test_more_than_a_thousand_objects(s3):
    store = Store(s3.new_location())
    stored(store.location, run("first", "a"))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: _put(store, f"spans/day=2026-03-09/{number}.parquet"), range(1050)))
    stored(store.location, run("last", "aaa", "2026-03-20T10:00"))
    assert len(store.span_files()) == 1052
    assert answer(store, selection=day(20)) == [("last", 3, 3)]


def _put(store, path):
    with store.filesystem.open_output_stream(f"{store.root}/{path}") as file:
        file.write(b"x")


def test_three_receivers_two_compactors_and_a_kill(s3, tmp_path):
    rng, location = random.Random(8), s3.new_location()
    spans = [span for trace in range(1, 61) for span in wire.run(trace, rng.choices("abc", k=8))]
    rng.shuffle(spans)
    batches = [request(spans[start : start + 12]) for start in range(0, len(spans), 12)]
    with Serve(tmp_path / "local", "--compact-every", "0") as local:
        assert local.post(request(spans)).status == 200
    expected = answer(Store(tmp_path / "local"), FIGURES)
    assert len(expected) == 60
    assert any(stop_call for _, _, _, stop_call, _, _ in expected)

    done = threading.Event()

    def compact():
        compactor, merged = Compactor(Store(location), grace_s=0.2), 0
        while not done.wait(0.05):
            merged += compactor.run_once().merged
        return merged

    def send(number):
        if number == len(batches) // 2:
            receivers[0].process.kill()
        for attempt in range(number, number + 30):  # as an exporter retries, behind a load balancer
            with contextlib.suppress(OSError):
                if receivers[attempt % 3].post(batches[number]).status == 200:
                    return attempt % 3
        raise AssertionError("no receiver took the batch")

    with contextlib.ExitStack() as stack:
        receivers = [stack.enter_context(Serve(location, environment=s3.environment, logs=tmp_path)) for _ in range(3)]
        pool = stack.enter_context(ThreadPoolExecutor(6))
        stack.callback(done.set)
        compactors = [pool.submit(compact) for _ in range(2)]
        assert set(pool.map(send, range(len(batches)))) == {0, 1, 2}
        assert answer(Store(location), FIGURES) == expected
    assert sum(compactor.result() for compactor in compactors) > 0
    Compactor(Store(location), grace_s=0).run_to_end()
    assert answer(Store(location), FIGURES) == expected
    assert answer(Store(location), "SELECT count(*) FROM stored_spans") == [(len(spans),)]


@pytest.mark.parametrize(
    ("location", "settings", "message"),
    [
        ("s3://fleet/x", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "check the credentials"),
        ("s3://fleet/x", {"AWS_ACCESS_KEY_ID": "unknown"}, "check the credentials"),
        ("s3://absent/x", {}, "no such bucket"),
    ],
)
def test_a_store_out_of_reach_says_why(s3, monkeypatch, location, settings, message):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    result = cli("report", "--store", location)
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"{location}: " in result.stderr
    assert message in result.stderr
    with pytest.raises(OSError, match=message):
        stored(location, run("one", "a"))


def test_a_server_that_goes_away(s3, tmp_path, monkeypatch):
    with contextlib.closing(servers.S3(tmp_path)) as own:
        location = own.new_location()
        with Serve(location, environment=own.environment, logs=tmp_path) as serve:
            assert serve.post(request(wire.run(1, "abc"))).status == 200
            own.close()
            reply = serve.post(request(wire.run(2, "abc")))
            assert (reply.status, "Retry-After" in reply.headers) == (503, True)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", own.environment["AWS_ENDPOINT_URL_S3"])
    with pytest.raises(OSError, match="does not answer"):
        answer(Store(location))


def test_making_a_store_touches_nothing(s3, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{listener.getsockname()[1]}")
        Store("s3://fleet/x")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("location", ["s3://", "s3:///prefix", "s3://fleet/../x", "gs://fleet/x"])
def test_a_location_that_is_none(location):
    with pytest.raises(InputError, match="s3://bucket/prefix"):
        Store(location)
