"""Places stored spans, with the placer that the processor uses.

Placing leaves what it goes by as it is, so it can be done again when a late span comes. It gives a newer copy of each
row, in which `placement` is "kept" if the row's stamps stand, and "placed" if `placed_run`, `placed_scope` and
`placed_turn` stand for them. A placed row with no run counts for nothing.

Rows that placing adds have `recovered = "placing"`: a run's own row where its root is no agent, a call that was put
together from several rows, and a copy in the run's first trace of each row from a later one. With those copies, queries
and retention can go on working trace by trace.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from otel_stall.placing.doubts import doubt_of
from otel_stall.placing.placer import Placer
from otel_stall.placing.places import PlacedCall, Scope
from otel_stall.placing.spans import Mention, Span
from otel_stall.placing.turns import Listener
from otel_stall.rule.call import Call, joined
from otel_stall.rule.duplicates import Duplicates
from otel_stall.store.columns import call_columns, stored_call
from otel_stall.store.draft import Draft
from otel_stall.store.span_trees import TraceGroup

_DEPTH = {"step": 1, "model": 2, "tool": 3}
_NO_TOKENS = dict.fromkeys(("input_tokens", "output_tokens", "cached_tokens"))


IN_NO_RUN: dict[str, Any] = {"placement": "placed", "placed_run": None, "placed_scope": None, "placed_turn": None}
"""What each row must hold as its placing begins."""


def place_group(draft: Draft, rows: Iterable[int]) -> None:
    """Place all rows of a trace, or of traces that share a `link`. They come in the order of their starts and ids."""
    placing = _Placing(TraceGroup(draft.columns, list(rows)), draft)
    placing.play()
    placing.write()


class _Placing(Listener):
    """One group of traces."""

    def __init__(self, group: TraceGroup, draft: Draft) -> None:
        self._group, self._draft, self._columns = group, draft, draft.columns
        self._calls: defaultdict[Scope, list[PlacedCall]] = defaultdict(list)
        self._runs: dict[Scope, str | None] = {}
        """With their doubts."""
        self._homes: dict[int, int] = {}
        """For each row of a run, the run's first trace."""
        self._moved_to: dict[int | None, Scope] = {}
        """By the key that the processor gave a scope."""

    def call_placed(self, scope: Scope, call: PlacedCall) -> None:
        self._calls[scope].append(call)

    def scope_ended(self, scope: Scope) -> None:
        self._runs[scope.run] = None

    def play(self) -> None:
        """Of things that happen at one time, ends come first, inner before outer. Then starts, outer before inner."""
        spans, placer = self._group.spans, Placer(self)
        events = []
        for number, span in enumerate(spans):
            depth = _DEPTH.get(span.role, 0)
            if depth > 1:
                events.append((span.start_ns, depth, number, False))
            is_instant = span.end_ns == span.start_ns
            events.append(
                (span.end_ns or 0, depth, number, True) if is_instant else (span.end_ns or 0, -depth - 1, -number, True)
            )
        for _, _, number, is_end in sorted(events):
            (placer.end if is_end else placer.start)(spans[abs(number)])
        for span in reversed([*self._group.roots, *spans]):
            placer.finish(span)

    def write(self) -> None:
        group, draft = self._group, self._draft
        first_added = len(draft.sources)
        draft.changes["placement"].update(dict.fromkeys(group.first_hand, "kept"))
        self._runs = self._real_runs()
        for span in group.spans:
            if span.role in ("agent", "model") and span.scope and span.scope.run in self._runs and not span.first_hand:
                self._put(span.source, span.scope, inherits=span.role == "model")
                draft.changes["placed_by"][span.source] = "copy" if span.is_copy else None
            elif span.first_hand and span.is_copy:
                draft.changes["placed_by"][span.source] = "copy"
        for run in self._runs:
            if (root := run.branch.holder).role != "agent" and root.source is not None and not root.first_hand:
                self._put(self._own_row(root), run)
        for scope, calls in self._calls.items():
            self._put_calls(scope, calls)
        for row in group.verdicts:
            if (moved_to := self._moved_to.get(self._columns["scope_key"][row])) is not None:
                self._put(row, moved_to)
        for row, home in self._homes.items():
            if self._columns["trace_key"][draft.sources[row]] != home:
                draft.copy(row, recovered="placing", trace_key=home)
                draft.change(row, placed_run=None, placed_scope=None, placed_turn=None)
        self._supersede(range(first_added, len(draft.sources)))

    def _real_runs(self) -> dict[Scope, str | None]:
        """Model calls alone make no run."""
        busy = {scope.run for scope in self._calls}
        spans = (call.span for calls in self._calls.values() for call in calls)
        orphans = [span for span in spans if span and span.tree.is_partial]
        runs: dict[Scope, str | None] = {}
        for run in self._runs:
            holder = run.branch.holder
            doubt = None if run.branch.has_first_hand_calls else doubt_of(run)
            if run in busy or holder.first_hand:
                is_run = True
            elif holder.role == "agent":
                # One with no call of its own, around calls that have lost their parent, is their caller.
                is_run = holder.scope is run and not any(map(holder.overlaps, orphans))
            else:
                is_run = doubt is not None and not holder.tree.calls
            if is_run:
                runs[run] = doubt
        return runs

    def _own_row(self, root: Span) -> int:
        """In a run with no agent, the root stands for one."""
        span_id = ~self._columns["span_id"][root.source]
        return self._draft.copy(
            root.source, recovered="placing", role="agent", span_id=span_id, parent_id=None, **_NO_TOKENS
        )

    def _put_calls(self, scope: Scope, calls: list[PlacedCall]) -> None:
        columns, holder = self._columns, scope.branch.holder
        found: list[tuple[int, int, object]] = []
        """When each call's turn began, the call's row, and what it shares with the others of that turn."""
        duplicates, value = Duplicates(), self._draft.value
        for call in calls:
            row, kind = self._row_of(call)
            self._draft.changes["placed_by"][row] = call.evidence
            is_cut = kind != "ignore" and "duplicate_calls" in (columns["signals"][self._draft.sources[row]] or "")
            part = duplicates.part(call.turn, value(row, "call_fp"), value(row, "call_key")) if is_cut else 0
            found.append((call.turn.start_ns, row, None if kind == "ignore" else (call.turn, part)))
        if holder.first_hand and scope.key == holder.key:  # the guard's own calls get new numbers among these
            for row in self._group.rows_of_scope(holder.key):
                self._put(row, scope)
                if columns["role"][row] == "tool":
                    found.append((columns["start_ns"][row], row, columns["turn"][row]))
            found.sort(key=lambda call: call[0])
        numbers: dict[object, int] = {}
        for _, row, turn in found:
            self._put(row, scope, inherits=True)
            if turn is not None:
                self._draft.changes["placed_turn"][row] = numbers.setdefault(turn, len(numbers) + 1)

    def _row_of(self, call: PlacedCall) -> tuple[int, str | None]:
        """The row that stands for a call, completed from its other mentions, and the call's kind."""
        span, request, result = call.span.call if call.span else None, call.request, call.result
        named = span or request or result
        assert named is not None
        if result and not span and (live := self._group.live_calls.get((self._time_of(result), named.tool))):
            row = live.pop(0)  # which was fingerprinted under the agent's own policy
        elif result is None or not call.takes_from_messages:
            row = named.source
        elif result.tool and span is None:
            row = result.source
        else:
            row = (named if span or isinstance(result.source, Call) else result).source
            whole = joined(
                self._call(request) if request else None, self._call(span) if span else None, self._call(result)
            )
            # A row's identity is its id and its start. A span's id is worth keeping, so it starts a nanosecond sooner.
            span_id, start_ns, duration_ns = (
                self._columns[name][row] for name in ("span_id", "start_ns", "duration_ns")
            )
            own = {"start_ns": abs(start_ns - 1), "duration_ns": duration_ns + 1} if span else {"span_id": ~span_id}
            return self._draft.copy(row, recovered="placing", **own, **call_columns(whole)), whole.kind
        return row, self._columns["kind"][row]

    def _call(self, mention: Mention) -> Call:
        if isinstance(mention.source, Call):  # a step's refusal, which has no row
            return mention.source
        return stored_call(self._columns, mention.source)

    def _time_of(self, mention: Mention) -> int:
        source = mention.source
        return source.start_ns if isinstance(source, Call) else int(self._columns["start_ns"][source])

    def _put(self, row: int, scope: Scope, inherits: bool = False) -> None:
        """`inherits` is for a call or a model call, whose span seldom names its agent or knows that one's policy."""
        columns, changes, source = self._columns, self._draft.changes, self._draft.sources[row]
        run = scope.run
        top = run.branch.holder
        changes["placed_run"][row] = columns["run_key"][top.source] if top.first_hand else run.key
        changes["placed_scope"][row] = scope.key
        changes["placement"].pop(row, None)
        if self._runs[run] != columns["doubt"][source]:
            changes["doubt"][row] = self._runs[run]
        if inherits and (namer := scope.branch.named_by()):
            for name in ("agent", "max_stalls", "window_turns"):
                if (value := columns[name][namer.source]) != columns[name][source]:
                    changes[name][row] = value
        self._moved_to[columns["scope_key"][source]] = scope
        self._homes[row] = self._group.trace_of[top.tree]

    def _supersede(self, added: range) -> None:
        """Make all rows newer than those that they replace."""
        group, draft = self._group, self._draft

        def identity(row: int) -> tuple[int, ...]:
            return tuple(draft.value(row, name) for name in ("trace_key", "span_id", "start_ns"))

        if group.added_before:  # those that are not added again stay, in no run, to hide their older copies
            again = set(map(identity, added))
            draft.dropped.update(row for row in group.added_before if identity(row) in again)
        # Any two who place the same rows give the same, and one who has seen more of them gives the later.
        # Scores are not placed. They keep their own times, which decide between two that were given at one moment.
        times, roles = self._columns["ingested_ns"], self._columns["role"]
        rows = [row for row in group.rows if roles[row] != "score"]
        ingested_ns = max((times[row] or 0 for row in rows), default=0) + len(rows)
        draft.changes["ingested_ns"].update(dict.fromkeys([*rows, *added], ingested_ns))
