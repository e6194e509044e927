"""Groups placed rows into runs, and feeds their calls to the rule's Python half.

It serves where there is no store to query: the metrics of `serve`, and `check` on small input. The views
`run_spans` and `run_totals` choose the same rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from otel_stall.rule.tracker import Tracker, Verdict
from otel_stall.store.columns import stored_call
from otel_stall.store.draft import Columns


class RunRows:
    """The rows of one run, by their numbers in `columns`. Each scope's are in the order of their starts."""

    def __init__(self, columns: Columns, key: int, scopes: dict[int, list[int]]) -> None:
        self.columns, self.key, self.scopes = columns, key, scopes
        self.rows = [row for scope in scopes.values() for row in scope]
        self.own = [row for row in scopes.get(key, ()) if columns["role"][row] == "agent"]
        """The run's own span. It may be missing."""

    def doubt(self) -> str | None:
        return min(filter(None, map(self.columns["doubt"].__getitem__, self.rows)), default=None)

    def blind_calls(self) -> int:
        keys, only_sleeps = self.columns["call_key"], self.columns["only_sleeps"]
        return sum(keys[row] is None and not only_sleeps[row] and self.turn_of(row) > 0 for row in self.rows)

    def is_placed(self, row: int) -> bool:
        """If not, the row's stamps say where it belongs."""
        return bool(self.columns["placement"][row] == "placed")

    def turn_of(self, row: int) -> int:
        """0 for all but the calls that the rule counts."""
        name = "placed_turn" if self.is_placed(row) else "turn"
        return (self.columns[name][row] or 0) if self.columns["role"][row] == "tool" else 0

    def end_ns(self, row: int) -> int:
        return int(self.columns["start_ns"][row] + self.columns["duration_ns"][row])

    def turns(self, scope: list[int]) -> list[list[int]]:
        calls: defaultdict[int, list[int]] = defaultdict(list)
        for row in scope:
            if number := self.turn_of(row):
                calls[number].append(row)
        return [calls[number] for number in sorted(calls)]

    def verdicts(self, turns: list[list[int]]) -> Iterator[tuple[list[int], Verdict]]:
        columns, tracker = self.columns, None
        for turn in turns:
            tracker = tracker or Tracker(columns["window_turns"][turn[0]])
            for row in turn:
                call = stored_call(columns, row)
                call.start_ns, call.end_ns = columns["start_ns"][row], self.end_ns(row)
                tracker.add(call)
            yield turn, tracker.close()


def lacks_calls(columns: Columns, rows: Iterable[int]) -> bool:
    """Whether a live scope numbered calls that are not among these rows. Its own span has the next number."""
    seqs, scopes, roles = columns["seq"], columns["scope_key"], columns["role"]
    stored: defaultdict[int, int] = defaultdict(int)
    made: defaultdict[int, int] = defaultdict(int)
    for row in rows:
        if seqs[row] is not None and columns["recovered"][row] != "placing" and columns["origin"][row] != "import":
            is_call = roles[row] == "tool"
            stored[scopes[row]] += is_call
            made[scopes[row]] = max(made[scopes[row]], seqs[row] - (not is_call))
    return any(stored[scope] < count for scope, count in made.items())


def runs_of(columns: Columns) -> Iterator[RunRows]:
    runs: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(range(columns.size), key=columns["start_ns"].__getitem__):
        if columns["placement"][row] == "placed":
            if (key := columns["placed_run"][row]) is not None:
                runs[key][columns["placed_scope"][row]].append(row)
        elif columns["origin"][row] and (key := columns["run_key"][row]) is not None:
            runs[key][columns["scope_key"][row]].append(row)
    for key, scopes in runs.items():
        run = RunRows(columns, key, scopes)
        # The processor stamps a model call before it knows whether a run will come of it.
        if any(columns["role"][row] != "model" or columns["origin"][row] != "processor" for row in run.rows):
            yield run
