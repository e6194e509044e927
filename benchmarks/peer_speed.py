"""The rule alone, fingerprints included, beside other loop detectors that look at results.

    python benchmarks/peer_speed.py PEERS_SCRIPT

Run it with an interpreter that has otel-stall and the detectors. PEERS_SCRIPT is as for corpus_peers.py, and each of
its functions wraps a generator of one verdict a call. Detectors that are not installed are passed over.
"""

import collections
import contextlib
import io
import logging
import sys
from functools import partial

from corpus_peers import detectors
from inline import RNG, best, prose, row, rule_alone

# These count or compare calls only, or are baselines and no detectors.
NOT_COMPARED = ("langchain_limit", "agent_watchdog", "adjacent_rule")
CALLS = 50


def tokens(size):
    return " ".join(f"{RNG.getrandbits(28):07x}" for _ in range(size // 8))


SHAPES = {
    "32 B": lambda: (tokens(32), tokens(32)),
    "10 KB of arguments": lambda: (tokens(10_240), tokens(32)),
    "10 KB of result": lambda: (tokens(32), prose(10_240)),
}


def main(script):
    logging.disable(logging.WARNING)
    peers = {name: peer.__wrapped__ for name, peer in detectors(script).items() if not name.startswith(NOT_COMPARED)}
    for shape, make in SHAPES.items():
        calls = [("write", {"text": args}, result) for args, result in (make() for _ in range(CALLS))]
        as_dicts = [{"tool": tool, "args": args, "result": result, "error": False} for tool, args, result in calls]
        for name, peer in peers.items():

            def theirs(count, peer=peer, calls=as_dicts):
                with contextlib.redirect_stdout(io.StringIO()):
                    collections.deque(peer(calls[:count]), 0)

            try:
                theirs(1)
            except ModuleNotFoundError:
                continue
            # Some take seconds a call. They get fewer calls, which favours them: their cost grows with the history.
            count, rounds = (3, 1) if best(partial(theirs, 2), rounds=1)[0] > 0.005 else (CALLS, 9)
            ours = best(partial(rule_alone, calls))[0] / CALLS
            other = best(partial(theirs, count), rounds=rounds)[0] / count
            figure = f"{ours / other:.3f}x  ({ours * 1e6:.0f} against {other * 1e6:,.0f} us)"
            row(f"The rule, {shape}, against {name}", figure, "faster", ours < other)


if __name__ == "__main__":
    main(sys.argv[1])
