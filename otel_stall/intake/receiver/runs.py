"""Placed rows to runs, each with the rule's verdict. The store's `runs` view gives the same for the same spans."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from otel_stall.store.placed_tables import columns_of
from otel_stall.store.runs import RunRows, lacks_calls, runs_of

STATUSES = ("stalled", "doubted", "blind", "incomplete", "healthy")
"""A run has the first that applies."""


class Stall(NamedTuple):
    at_ns: int
    reason: str
    service: str | None
    agent: str | None


class JudgedRun(NamedTuple):
    trace_key: int
    trace_id: str
    start_ns: int
    end_ns: int
    service: str | None
    agent: str | None
    status: str
    doubt: str | None
    has_own_span: bool
    stall: Stall | None
    """The first one."""


def runs_in(placed: pa.Table, open_traces: set[int]) -> Iterator[JudgedRun]:
    """More spans of `open_traces` may come, so a turn of theirs is judged only once something shows that it is over."""
    for run in runs_of(columns_of(placed)):
        yield _judged(run, run.columns["trace_key"][run.rows[0]] in open_traces)


def _judged(run: RunRows, is_open: bool) -> JudgedRun:
    def first(name: str) -> str | None:
        return next(filter(None, map(run.columns[name].__getitem__, run.own + run.rows)), None)

    stalls = filter(None, (_stall(run, scope, is_open) for scope in run.scopes.values()))
    stall, doubt = min(stalls, key=lambda one: one.at_ns, default=None), run.doubt()
    is_incomplete = not run.own or lacks_calls(run.columns, itertools.filterfalse(run.is_placed, run.rows))
    status = next(itertools.compress(STATUSES, (stall, doubt, run.blind_calls(), is_incomplete, True)))
    trace_key, trace_id, start_ns = (run.columns[name][run.rows[0]] for name in ("trace_key", "trace_id", "start_ns"))
    end_ns, names = max(map(run.end_ns, run.rows)), (first("service"), first("agent"))
    return JudgedRun(trace_key, trace_id, start_ns, end_ns, *names, status, doubt, bool(run.own), stall)


def _stall(run: RunRows, scope: list[int], is_open: bool) -> Stall | None:
    columns = run.columns

    def stall_at(row: int, reason: str) -> Stall:
        return Stall(columns["start_ns"][row], reason, columns["service"][row], columns["agent"][row])

    for row in scope:
        if columns["role"][row] == "verdict" and not run.is_placed(row):  # the agent's own rule saw every call
            return stall_at(row, columns["reason"][row])
    turns = run.turns(list(filter(run.is_placed, scope)))
    if turns and is_open and not _is_over(run, turns[-1], scope):
        turns.pop()
    for turn, verdict in run.verdicts(turns):
        if verdict.stops(min(columns["max_stalls"][row] for row in turn)):
            return stall_at(turn[-1], str(verdict.reason))
    return None


def _is_over(run: RunRows, turn: list[int], scope: list[int]) -> bool:
    """Whether the model was asked again, or the agent has ended. Until then, a slow call may yet be progress."""
    roles, end_ns = run.columns["role"], max(map(run.end_ns, turn))
    return any(
        (roles[row] == "model" and run.columns["start_ns"][row] >= end_ns)
        or (roles[row] == "agent" and run.end_ns(row) >= end_ns)
        for row in scope
    )
