import subprocess
import sys

from tests.support import ROOT


def output_of(example):
    done = subprocess.run([sys.executable, ROOT / "examples" / example], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout.splitlines()


def test_no_op_updates():
    assert output_of("no_op_updates.py") == [
        "eight no-ops: STALL_NO_STATE_CHANGE steps=3 stalls=2 writes=0",
        "keys in another order: STALL_NO_STATE_CHANGE steps=3 stalls=2 writes=0",
        "a new id in every result: STALL_NO_STATE_CHANGE steps=3 stalls=2 writes=0",
        "one change, echoed as pending: STALL_NO_STATE_CHANGE steps=3 stalls=2 writes=1",
        "a change resets the count: PLAN_EXHAUSTED steps=4 stalls=1 writes=1",
        "two real changes: PLAN_EXHAUSTED steps=2 stalls=0 writes=2",
    ]


def test_the_empty_patch_is_stopped_the_third_time():
    assert output_of("empty_patch.py") == ["refused: STALL_EMPTY_CALL steps=3", "ignored: STALL_EMPTY_CALL steps=4"]
