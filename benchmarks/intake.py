"""Time and peak memory of `otel-stall ingest` as line-based input grows, and how fast hostile files are refused.

    python benchmarks/intake.py                     100 MB and 1 GB of each format
    python benchmarks/intake.py --sizes 10 40       other sizes, in MB
    python benchmarks/intake.py --limits            files past each limit

Each figure is of a process of its own, start-up included. The input is generated, in the temporary folder.
"""

import argparse
import csv
import io
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

CALLS_A_RUN = 10
START_NS = 1_773_493_210 * 10**9
WORDS = ["open", "ticket", "customer", "refund", "line", "error", "found", "42", "path/to/file.py", "none", "2026"]
RESULTS = [" ".join(random.Random(seed).choices(WORDS, k=100)) for seed in range(500)]


class Cost(NamedTuple):
    status: int
    wall_s: float
    cpu_s: float
    peak_mb: float
    said: str


def calls_of(run: int) -> list[dict[str, object]]:
    steps = [min(step, 5) if run % 20 == 0 else step for step in range(CALLS_A_RUN)]  # one run in twenty loops
    return [
        {
            "tool": f"tool_{step % 4}",
            "args": json.dumps({"id": run, "page": step}),
            "result": RESULTS[(run + step) % 500],
        }
        for step in steps
    ]


def runs() -> Iterator[str]:
    for run in itertools.count():
        yield json.dumps({"run_id": f"run-{run}", "calls": calls_of(run)}) + "\n"


def table() -> Iterator[str]:
    """A hundred runs are interleaved at a time."""
    yield "run_id,tool,args,result\n"
    for first in itertools.count(0, 100):
        out, group = io.StringIO(), {run: calls_of(run) for run in range(first, first + 100)}
        csv.writer(out).writerows([run, *group[run][step].values()] for step in range(CALLS_A_RUN) for run in group)
        yield out.getvalue()


def otlp() -> Iterator[str]:
    def span(run: int, number: int, attributes: dict[str, object]) -> dict[str, object]:
        start_ns = START_NS + run * 10**8 + number * 10**6
        return {
            "traceId": f"{run:032x}",
            "spanId": f"{number:016x}",
            "parentSpanId": f"{1:016x}" if number > 1 else "",
            "name": attributes["operation.name"],
            "startTimeUnixNano": str(start_ns),
            "endTimeUnixNano": str(start_ns + (1000 if number > 1 else 10**8)),
            "attributes": [{"key": f"gen_ai.{k}", "value": {"stringValue": v}} for k, v in attributes.items()],
        }

    for run in itertools.count(1):
        spans = [span(run, 1, {"operation.name": "invoke_agent", "agent.name": "triage"})]
        for number, call in enumerate(calls_of(run), 2):
            named = dict(zip(("tool.name", "tool.call.arguments", "tool.call.result"), call.values(), strict=True))
            spans.append(span(run, number, {"operation.name": "execute_tool", **named}))
        yield json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}) + "\n"


FORMATS = {"runs": runs, "otlp": otlp, "csv": table}
HOSTILE = {
    "an endless line of JSON": (b'{"calls": "', b"x"),
    "an endless cell": (b"run,tool\n1,", b"x"),
    "an unclosed quote": (b'run,tool\n1,"', b"x" * 63 + b"\n"),
    "endless nesting": (b'{"calls": ', b"["),
    "millions of objects": (b'{"calls": [', b"{},"),
    "endless white space": (b"", b" \n"),
    "endless empty rows": (b"run,tool\n", b",\n"),
}


def ingest(path: Path) -> Cost:
    with tempfile.TemporaryDirectory() as store:
        began = time.perf_counter()
        command = [sys.executable, "-m", "otel_stall", "ingest", str(path), "--store", store]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            said = process.stderr.read().strip().replace(str(path), "FILE")
            _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - began
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Cost(os.waitstatus_to_exitcode(status), wall_s, usage.ru_utime + usage.ru_stime, peak_mb, said)


def write(path: Path, pieces: Iterable[str], size_mb: int) -> None:
    with path.open("wb") as file:
        for piece in pieces:
            file.write(piece.encode())
            if file.tell() >= size_mb * 10**6:
                return


def growth(path: Path, formats: list[str], sizes_mb: list[int]) -> bool:
    print(f"{'format':8}{'MB':>6}{'wall s':>9}{'CPU s':>8}{'peak MB':>9}{'CPU a MB, ratio':>17}{'memory, ratio':>15}")
    for name in formats:
        first = None
        for size_mb in sizes_mb:
            write(path, FORMATS[name](), size_mb)
            cost = ingest(path)
            if cost.status:
                print(cost.said)
                return False
            first = first or cost
            time_ratio = cost.cpu_s / size_mb / (first.cpu_s / sizes_mb[0])
            print(
                f"{name:8}{size_mb:6}{cost.wall_s:9.1f}{cost.cpu_s:8.1f}{cost.peak_mb:9.0f}"
                f"{time_ratio:17.2f}{cost.peak_mb / first.peak_mb:15.2f}",
                flush=True,
            )
    return True


def refusals(path: Path) -> bool:
    """Each file is zstd that expands to about 10 GB."""
    print(f"{'file':26}{'exit':>5}{'CPU s':>7}{'peak MB':>9}  message")
    statuses = set()
    for name, (start, repeated) in HOSTILE.items():
        frame = pa.compress(repeated * (10**7 // len(repeated)), "zstd", asbytes=True)
        path.write_bytes(pa.compress(start, "zstd", asbytes=True) + frame * 1000)
        cost = ingest(path)
        statuses.add(cost.status)
        print(f"{name:26}{cost.status:5}{cost.cpu_s:7.1f}{cost.peak_mb:9.0f}  {cost.said[:90]}", flush=True)
    return statuses == {2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000], metavar="MB")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--limits", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        sys.exit(0 if (refusals(path) if options.limits else growth(path, options.formats, options.sizes)) else 1)


if __name__ == "__main__":
    main()
