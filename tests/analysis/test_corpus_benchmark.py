import gzip
import json
import subprocess
import sys

from tests.support import ROOT

PEERS = """
def second_call(calls):
    return 2 if len(calls) > 1 else None

def hangs_on_loops(calls):
    while len(calls) > 2:
        pass

def absent(calls):
    import a_package_that_is_not_installed

PEERS = {peer.__name__: peer for peer in (second_call, hangs_on_loops, absent)}
"""


def test_the_benchmark_scores_a_corpus_with_known_figures(tmp_path):
    call = {"tool": "search", "args": {"q": 1}, "result": "none", "error": False}
    kinds = [(1, "success", "agent")] * 990 + [(2, "success", "agent")] * 10
    kinds += [(5, "failure", "step_cap")] * 3 + [(2, "failure", "step_cap")]
    with gzip.open(tmp_path / "made.jsonl.gz", "wt") as file:
        for number, (calls, outcome, ending) in enumerate(kinds):
            run = {"run_id": f"run {number}", "source": "made", "task_id": f"task {number // 2}"}
            print(json.dumps({**run, "outcome": outcome, "ended_by": ending, "calls": [call] * calls}), file=file)
    (tmp_path / "peers.py").write_text(PEERS)

    command = [ROOT / "benchmarks" / "corpus.py", tmp_path, "--peers", tmp_path / "peers.py", "--run-seconds", "0.2"]
    text = subprocess.run([sys.executable, *command], check=True, capture_output=True, text=True).stdout
    assert "| made | 1,004 | 0 of 1,000 (0.00%) | 3 of 4 (75.0%) | 6 of 17 (35.3%) |" in text
    assert text.count("| yes |") == 2
    assert "| second_call | all | 10 of 1,000 (1.00%) | 4 of 4 (100.0%) |" in text
    assert "| hangs_on_loops | 1,001; 3 too slow, 0 crashed |" in text
    assert "absent" not in text
