"""The exporter in a host that forks and exits, each in a process of its own."""

import subprocess
import sys
import textwrap

import pytest

from otel_stall.store.folder import Store
from tests.engine.stores import answer

PRELUDE = """
import atexit, faulthandler, os, sys, threading
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
faulthandler.dump_traceback_later(100, exit=True)
store = sys.argv[1]

def span():
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "t", "gen_ai.tool.call.result": "r"}
    made = TracerProvider(shutdown_on_exit=False).get_tracer("host").start_span("call", attributes=attributes)
    made.end()
    return made

def export_in_child(exporter):
    import signal
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(exporter.export([span()]) != SpanExportResult.SUCCESS)
    assert os.waitpid(child, 0)[1] == 0
"""


def host(script, *arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)]
    result = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("imports", ["", "import pyarrow.fs"])
def test_the_last_batch_reaches_s3_when_the_provider_came_first(s3, imports):
    location = s3.new_location()
    script = f"""
        provider = TracerProvider()
        atexit.register(lambda: provider.get_tracer("host").start_span("goodbye").end())
        {imports}
        from otel_stall import ParquetSpanExporter
        provider.add_span_processor(BatchSpanProcessor(ParquetSpanExporter(store), schedule_delay_millis=10**6))
        provider.get_tracer("host").start_span("work").end()
        """
    host(script, location)
    assert answer(Store(location), "SELECT count(*) FROM stored_spans") == [(2,)]


def test_an_export_imports_nothing(tmp_path):
    script = """
        from otel_stall import ParquetSpanExporter
        exporter, spans = ParquetSpanExporter(store, previews=True), [span()]
        imported = []
        sys.addaudithook(lambda event, arguments: event == "import" and imported.append(arguments[0]))
        assert exporter.export(spans) == SpanExportResult.SUCCESS
        assert not imported, imported
        """
    host(script, tmp_path)


def test_a_fork_waits_for_the_locks_that_an_export_holds(tmp_path):
    script = """
        import pyarrow.parquet
        from otel_stall import ParquetSpanExporter
        exporter, write = ParquetSpanExporter(store), pyarrow.parquet.write_table
        lock, writing, forking = threading.Lock(), threading.Event(), threading.Event()

        def locked_write(*arguments, **options):
            with lock:
                writing.set()
                forking.wait()
                write(*arguments, **options)

        pyarrow.parquet.write_table = locked_write
        os.register_at_fork(before=forking.set)
        threading.Thread(target=exporter.export, args=([span()],)).start()
        writing.wait()
        export_in_child(exporter)
        """
    host(script, tmp_path)
    assert answer(Store(tmp_path), "SELECT count(*) FROM calls") == [(2,)]


def test_children_forked_beside_a_busy_exporter_reach_s3(s3):
    script = """
        from otel_stall import ParquetSpanExporter
        exporter, done, results = ParquetSpanExporter(store), threading.Event(), set()
        spans = [span()]  # made once, so that a fork finds the thread in our exporter and not in the SDK's set-up

        def keep_exporting():
            while not done.is_set():
                results.add(exporter.export(spans))

        thread = threading.Thread(target=keep_exporting, daemon=True)
        thread.start()
        for _ in range(8):
            export_in_child(exporter)
        done.set()
        thread.join()
        assert results == {SpanExportResult.SUCCESS}
        """
    host(script, s3.new_location())


SILENT_SERVER = """
    import logging, signal, socket
    from otel_stall import ParquetSpanExporter
    from otel_stall.store import bucket, process
    logging.disable()
    bucket._SILENCE_TIMEOUT_S, process._FORK_WAIT_S = map(float, sys.argv[2:])
    healthy, silent = ParquetSpanExporter(store), socket.create_server(("127.0.0.1", 0))
    os.environ["AWS_ENDPOINT_URL_S3"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
    threading.Thread(target=ParquetSpanExporter(store).export, args=([span()],), daemon=True).start()
    connection, _ = silent.accept()
    connection.recv(1)
    """


def test_a_child_forked_during_a_request_to_a_silent_server_can_export(s3):
    host(SILENT_SERVER + "export_in_child(healthy)", s3.new_location(), 1, 60)


def test_a_fork_gives_up_on_a_stuck_export_and_the_child_still_does_not_hang(s3):
    script = """
    faulthandler.cancel_dump_traceback_later()  # the child would wait for its thread at exit
    if (child := os.fork()) == 0:
        signal.alarm(60)
        sys.exit(7 if healthy.export([span()]) == SpanExportResult.FAILURE else 1)
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != 7)
    """
    host(SILENT_SERVER + script, s3.new_location(), 1000, 0.1)
