import pytest

from otel_stall.rule.waiting import command_sleeps, is_sleeping_tool, says_in_flight, tool_sleeps


@pytest.mark.parametrize(
    "result",
    [
        "queued",
        "RUNNING",
        '{"status": "in_progress"}',
        '{"state": "InProgress", "error": null}',
        '{"done": false}',
        '{"status": "started"}',
        "The export is still being processed.",
        "Not ready yet, check back later",
        "The job hasn't finished",
        "0 failed, 2 pending",
        "No errors. Deploying to staging",
        "about 5 minutes remaining",
        '{"isComplete": false}',
        '{"isRunning": true}',
        '{"status": "notStarted"}',
        '{"status": "accepted"}',
        '{"status": "training"}',
        '{"stdout": "STATUS\\nrunning\\n"}',
        "Transcribing...",
        "Running (0%)",
        "web-1   0/1   Pending   0   12s",
        "node-1   NotReady",
        "Rate limited. Try again in 30 seconds",
    ],
)
def test_work_in_flight(result):
    assert says_in_flight(result, {"id": "e4"})


@pytest.mark.parametrize(
    "result",
    [
        "complete",
        "The service is not running",
        "no longer pending",
        "No pending jobs",
        '{"running": false}',
        '{"pending": [], "queued": 0}',
        "Meeting scheduled for Monday",
        '{"isRunning": false, "isComplete": true}',
        "The patch was accepted",
        "No such file, try again",
        "Opened training.csv",
        "A long document that mentions running. " * 20,
    ],
)
def test_no_work_in_flight(result):
    assert not says_in_flight(result, {"id": "e4"})


def test_an_echo_of_the_arguments_is_not_waiting():
    assert not says_in_flight('{"id": 1, "status": "pending"}', {"status": "pending"})
    assert not says_in_flight('{"id": 1, "status": "pending"}', '{"fields": {"status": "PENDING"}}')
    assert says_in_flight("pending", {"until": "running"})
    assert says_in_flight("running", {"note": "is it still running?"})


@pytest.mark.parametrize(
    ("args", "holds", "only"),
    [
        ({"cmd": "sleep 110"}, True, True),
        ("sleep 2m", True, True),
        ({"argv": ["sleep", "30"]}, True, True),
        ({"code": "import time\ntime.sleep(30)"}, True, True),
        ({"cmd": "Start-Sleep -Seconds 10"}, True, True),
        ({"cmd": "sleep 30 && tail -1 log"}, True, False),
        ({"cmd": "sleep 4"}, False, False),
        ({"cmd": "usleep 500"}, False, False),
        ({"query": "how to sleep better"}, False, False),
    ],
)
def test_sleeping_commands(args, holds, only):
    assert command_sleeps(args) == (holds, only)


def test_a_tool_named_for_sleeping_sleeps_if_it_asks_for_or_takes_five_seconds():
    assert is_sleeping_tool("browser_wait") and not is_sleeping_tool("wait_list_add")
    assert tool_sleeps("wait", {"seconds": 5}, 0) and tool_sleeps("wait", {}, 6)
    assert not tool_sleeps("wait", {"time_ms": 500}, 0.5)
