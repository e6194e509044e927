"""Replay runs through other loop detectors. corpus.py runs this in their own environments, which lack otel-stall.

    python corpus_peers.py PEERS_SCRIPT RUNS_FILE PEER_SECONDS RUN_SECONDS [NAME_TO_SKIP...]

PEERS_SCRIPT defines `PEERS`, a dict from a name to a function that takes a list of calls and gives the number of the
call at which the detector fires, or None. One that raises ModuleNotFoundError is not installed, and is passed over.

Some detectors take seconds on one long call. So runs are replayed in a fixed shuffled order until the detector's CPU
time is spent, and a run that takes too long is given up. Prints a line of JSON a detector.
"""

import contextlib
import importlib.util
import json
import logging
import random
import signal
import sys
import time

_PROBE = [{"tool": "probe", "args": {"n": 1}, "result": "ok", "error": False}]


class TooSlow(BaseException):
    """Not an Exception, which a detector might catch."""


def give_up(*_):
    raise TooSlow


def detectors(script):
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("peers", script)
    module = sys.modules["peers"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.PEERS


def fires(detector, run):
    """None of the detectors knows of user turns or sub-agents, so each of those gets a new one."""
    scopes = {}
    for call in run["calls"]:
        scopes.setdefault((call.get("agent"), call.get("user_turn")), []).append(call)
    return any(detector(calls) for calls in scopes.values())


def replay(detector, runs, peer_seconds, run_seconds):
    found = {"fired": {}, "too_slow": 0, "crashed": 0}
    deadline = time.process_time() + peer_seconds
    for run in runs:
        if time.process_time() > deadline:
            break
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, run_seconds)
            found["fired"][run["run_id"]] = fires(detector, run)
        except TooSlow:
            found["too_slow"] += 1
        except Exception:
            found["crashed"] += 1
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return found


def main(script, runs_file, peer_seconds, run_seconds, *skipped):
    logging.disable(logging.CRITICAL)
    signal.signal(signal.SIGVTALRM, give_up)
    with open(runs_file) as lines:
        runs = [run for run in map(json.loads, lines) if run["outcome"] == "success" or run["ended_by"] == "step_cap"]
    random.Random(0).shuffle(runs)
    results = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        for name, detector in detectors(script).items():
            if name in skipped:
                continue
            try:
                detector(_PROBE)  # also keeps its imports out of the time limit
            except ModuleNotFoundError as error:
                print(f"{name}: {error.name} is not installed for {sys.executable}")
                continue
            print(f"replaying {name}")
            found = replay(detector, runs, float(peer_seconds), float(run_seconds))
            print(json.dumps({"peer": name, **found}), file=results, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
