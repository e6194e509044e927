"""From stored rows to the spans that the placer takes."""

import bisect
from collections import defaultdict

from otel_stall.dialects.calls import is_whole
from otel_stall.dialects.exchanges import refusal
from otel_stall.placing.places import Tree
from otel_stall.placing.spans import Exchange, Mention, Span
from otel_stall.rule.reasons import Reason
from otel_stall.store.draft import Columns
from otel_stall.store.rows import message_row_id
from otel_stall.store.runs import lacks_calls

_IN_MESSAGES = ("reply", "request", "answer")
_MILLISECOND_NS = 10**6


class TraceGroup:
    """Traces that are placed together, their rows in the order of their starts. A span's `source` is its row."""

    def __init__(self, columns: Columns, rows: list[int]) -> None:
        self._columns, self.rows = columns, rows
        self.spans: list[Span] = []
        """In the order of their starts, without those that only stand between two others."""
        self.roots: list[Span] = []
        """Parents that are missing."""
        self.trace_of: dict[Tree, int] = {}
        self.added_before: list[int] = []
        self.verdicts: list[int] = []
        self.first_hand: set[int] = set()
        self.live_calls: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
        """By time and tool, what the processor took from messages. It may not have seen that the call had a span."""
        self._has_messages = any(columns["recovered"][row] in _IN_MESSAGES for row in rows)
        self._judged: set[int] = set()
        """Traces in which a processor's stamps stand. It has taken from their messages what there was to take."""
        self._stamped: defaultdict[tuple[int, str], list[tuple[int, int]]] = defaultdict(list)
        """By trace and tool, the start of each first-hand call and the latest end so far."""
        self._by_id: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        self._in_messages: dict[tuple[int, int, int], int] = {}
        self._holders: dict[int | tuple[int, int], Span] = {}
        """By row, the span that its children hang on. By id, a missing parent."""
        self._has_gaps = lacks_calls(columns, rows)
        """If so, the processor's stamps stand, since they show the gap."""
        tree_rows = [row for row in rows if self._sort(row)]
        self._children_of_missing: defaultdict[tuple[int, int], int] = defaultdict(int)
        self._parents = {row: self._parent(row) for row in tree_rows}
        made = [self._holder(row) for row in tree_rows]
        self.spans = [span for row, span in zip(tree_rows, made, strict=True) if span.source == row]
        self._note_guards()

    def rows_of_scope(self, scope_key: int) -> list[int]:
        return sorted(
            row
            for row in self.first_hand
            if self._columns["scope_key"][row] == scope_key and self._columns["role"][row] != "other"
        )

    def _sort(self, row: int) -> bool:
        """Note what kind of row it is. Returns whether it is a span of the tree."""
        columns = self._columns
        recovered, origin, role = columns["recovered"][row], columns["origin"][row], columns["role"][row]
        trace, span_id = columns["trace_key"][row], columns["span_id"][row]
        if role == "score":
            return False
        if recovered == "placing":
            self.added_before.append(row)
            return False
        if recovered in _IN_MESSAGES:
            self._in_messages[trace, span_id, columns["start_ns"][row]] = row
            return False
        if origin and columns["run_key"][row] is not None:
            if role == "verdict":
                self.verdicts.append(row)
            if self._has_gaps or columns["provisional"][row] is None:
                self.first_hand.add(row)
                if role == "tool":
                    self._note_stamped_call(row)
            if role == "verdict" or (role == "agent" and recovered == "live"):
                return False
            if recovered == "live" and self._has_messages and row not in self.first_hand:
                self.live_calls[columns["start_ns"][row], columns["tool"][row]].append(row)
                return False
        self._by_id[trace, span_id].append(row)
        return True

    def _note_stamped_call(self, row: int) -> None:
        columns = self._columns
        trace, start_ns = columns["trace_key"][row], columns["start_ns"][row]
        times = self._stamped[trace, columns["tool"][row]]
        times.append((start_ns, max(start_ns + columns["duration_ns"][row], times[-1][1] if times else 0)))
        if columns["origin"][row] == "processor":
            self._judged.add(trace)

    def _has_stamped_duplicate(self, row: int) -> bool:
        """The first release left a call's second span unmarked, and it may lie anywhere in the trace."""
        columns = self._columns
        times, start_ns = self._stamped.get((columns["trace_key"][row], columns["tool"][row])), columns["start_ns"][row]
        if not times or columns["origin"][row] is not None:
            return False
        begun = bisect.bisect(times, start_ns + columns["duration_ns"][row], key=lambda time: time[0])
        return begun > 0 and times[begun - 1][1] >= start_ns

    def _parent(self, row: int) -> int | tuple[int, int] | None:
        """A row, or the id of one that is missing."""
        columns = self._columns
        key = columns["trace_key"][row], columns["parent_id"][row]
        if key[1] is None:
            return None
        found = self._by_id.get(key)
        if not found:
            self._children_of_missing[key] += 1
            return key
        # A seeded program repeats its ids. The parent is then the last one that began before.
        return found[max(0, bisect.bisect(found, columns["start_ns"][row], key=columns["start_ns"].__getitem__) - 1)]

    def _holder(self, row: int) -> Span:
        chain: dict[int, None] = {}
        above: int | tuple[int, int] | None = row
        while isinstance(above, int) and above not in self._holders and above not in chain:
            chain[above] = None
            above = self._parents[above]
        if isinstance(above, tuple) and above not in self._holders:
            top = next(reversed(chain))
            # A span that stood for its run in its own process still does, unless others share its missing parent.
            if self._columns["recovered"][top] != "root" or self._children_of_missing[above] > 1:
                self.roots.append(missing := Span(above[0] ^ above[1], Tree(is_partial=True), None, 0, end_ns=0))
                self._holders[above], self.trace_of[missing.tree] = missing, above[0]
        parent = None if above is None else self._holders.get(above)  # which also cuts a cycle
        for inner in reversed(chain):
            parent = self._holders[inner] = self._span(inner, parent)
        return self._holders[row]

    def _span(self, row: int, parent: Span | None) -> Span:
        columns = self._columns
        role, is_first_hand, recovered = columns["role"][row], row in self.first_hand, columns["recovered"][row]
        if not is_first_hand and (recovered == "root" or (role == "tool" and self._has_stamped_duplicate(row))):
            role = "other"
        if role == "other" and parent is not None:
            return parent
        trace, span_id, start_ns = columns["trace_key"][row], columns["span_id"][row], columns["start_ns"][row]
        tree = parent.tree if parent else Tree(is_partial=columns["parent_id"][row] is not None)
        self.trace_of[tree] = trace
        key = trace ^ span_id ^ (start_ns if len(self._by_id[trace, span_id]) > 1 else 0)
        if is_first_hand and role == "agent" and not self._has_gaps:
            key = columns["scope_key"][row] or key
        span = Span(
            key, tree, parent, start_ns, role, columns["library_key"][row], start_ns + columns["duration_ns"][row]
        )
        span.source, span.first_hand, span.agent = row, is_first_hand, columns["agent"][row]
        span.output_has_calls = bool(columns["output_has_calls"][row])
        span.failed = columns["reason"][row] not in (None, Reason.PLAN_EXHAUSTED)
        if role in ("tool", "model"):
            span.scope_hint, span.turn_hint = columns["scope_hint"][row], columns["turn_hint"][row]
            span.failed = bool(columns["failed"][row])
            if recovered == "live":  # the calls of a turn were all written at one time
                span.turn_hint = start_ns
        if role == "tool":
            span.call = self._mention(row)
        elif role == "step" and (error := columns["answer"][row]) is not None:
            span.call = refusal(error, span.end_ns or 0)
        elif role == "model":
            tokens = columns["input_tokens"][row], columns["output_tokens"][row]
            span.exchange = Exchange(
                columns["model_input"][row],
                columns["model_output"][row],
                self._messages(trace, span_id, "reply", max(0, start_ns - 1)),
                self._messages(trace, span_id, "request", span.end_ns or 0),
                columns["response_id"][row],
                None if tokens == (None, None) else tokens,
                columns["signals"][row] or "",
                columns["message"][row],
                next(iter(self._messages(trace, span_id, "answer", span.end_ns or 0)), None),
            )
            if span.exchange.requests:  # the first release did not say
                span.exchange.output = "tools"
            if start_ns % _MILLISECOND_NS == 0:
                _trim(span)
        return span

    def _messages(self, trace: int, model_id: int, source: str, at_ns: int) -> list[Mention]:
        found: list[Mention] = []
        while self._in_messages and trace not in self._judged:
            row = self._in_messages.get((trace, message_row_id(model_id, source, len(found)), at_ns))
            if row is None and model_id < 0:  # some stores of format 1 read the id as unsigned
                row = self._in_messages.get((trace, message_row_id(model_id + 2**64, source, len(found)), at_ns))
            if row is None:
                break
            found.append(self._mention(row))
        return found

    def _mention(self, row: int) -> Mention:
        columns = self._columns
        call_fp = columns["call_fp"][row]
        whole = is_whole(call_fp, columns["result_fp"][row], columns["call_key"][row])
        return Mention(columns["tool"][row] or "", call_fp, columns["call_id"][row], columns["link"][row], whole, row)

    def _note_guards(self) -> None:
        """A guard speaks for its whole trace, even if the spans between it and the others were lost."""
        columns = self._columns
        guarded, times = set(), defaultdict[tuple[int, int], list[int]](list)
        for row in self.first_hand:
            trace, start_ns = columns["trace_key"][row], columns["start_ns"][row]
            if columns["role"][row] == "agent":
                guarded.add(trace)
            if columns["origin"][row] == "adapter":
                times[trace, columns["scope_key"][row]] += start_ns, start_ns + columns["duration_ns"][row]
        for tree, trace in self.trace_of.items() if self.first_hand else ():
            tree.is_guarded = trace in guarded
            tree.adapters = [
                Span(0, tree, None, min(at), end_ns=max(at)) for (of, _), at in times.items() if of == trace
            ]


def _trim(model: Span) -> None:
    """Keep of a model's span only the time in which it surely ran, on a clock of whole milliseconds.

    JavaScript's SDK cuts a start to the millisecond and keeps the exact length. So a model call seems to overlap the
    fast tool that it asked for and the next model call, and to outlast a second span around it.
    """
    end_ns, outer = (model.end_ns or 0) // _MILLISECOND_NS * _MILLISECOND_NS, model.parent
    if outer and outer.role == "model" and outer.end_ns and 0 <= end_ns - outer.end_ns <= _MILLISECOND_NS:
        end_ns = max(model.start_ns, outer.end_ns - 1)
    model.start_ns, model.end_ns = min(model.start_ns + _MILLISECOND_NS - 1, end_ns), end_ns
