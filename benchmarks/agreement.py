"""Replay runs through the rule in Python, and compare every turn with what SQL makes of the same file.

python benchmarks/agreement.py CORPUS_DIR/*.jsonl.gz
"""

import gzip
import json
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import groupby

from otel_stall import Policy
from otel_stall.analysis import Fleet
from otel_stall.rule.call import begin_call, finish_call
from otel_stall.rule.policy import for_tool
from otel_stall.rule.tracker import Tracker

POLICY = Policy()


def python_turns(run):
    scopes = {}
    for call in run["calls"]:
        scopes.setdefault((call.get("agent"), call.get("user_turn")), []).append(call)
    for calls in scopes.values():
        tracker = Tracker(POLICY.window)
        for _, turn in groupby(calls, lambda call: call["model_turn"]):
            for call in turn:
                rules = for_tool(POLICY, call["tool"])
                begun = begin_call(call["tool"], call["args"], rules)
                tracker.add(finish_call(begun, call["args"], call["result"], rules, failed=call["error"]))
            verdict = tracker.close()
            yield (run["run_id"], tracker.turns, *verdict)


def main(paths):
    in_python = Counter()
    for path in paths:
        with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
            in_python.update(turn for line in lines for turn in python_turns(json.loads(line)))
    with tempfile.TemporaryDirectory() as store:
        subprocess.run([sys.executable, "-m", "otel_stall", "ingest", *paths, "--store", store], check=True)
        with Fleet(store) as fleet:
            rows = fleet.sql("SELECT run_id, turn, status, laps, churn, stalls, reason FROM turns").to_pylist()
    in_sql = Counter(tuple(row.values()) for row in rows)
    differing = (in_python - in_sql) + (in_sql - in_python)
    print(f"{in_python.total():,} turns in Python, {in_sql.total():,} in SQL, {differing.total():,} differ")
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
