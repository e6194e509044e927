"""Follows the starts and ends of spans, and tells a listener of each call's place."""

from collections import deque
from itertools import chain

from otel_stall.placing import branches, copies, doubts
from otel_stall.placing.conversations import Conversations
from otel_stall.placing.places import Branch, PlacedCall, Turn
from otel_stall.placing.spans import Exchange, Mention, Span
from otel_stall.placing.turns import Listener, Turns

MAX_TURN_CALLS = 1000
"""Calls that overlap without end would make one endless turn, so a turn closes here at the latest."""
_REMEMBERED = 8
_MODEL_NS, _SAME_RESPONSE_NS = 250_000_000, 15_000_000
"""If the first call took as long to come as a model does, then calls closer than any model answers are one turn."""
_ROUND_TRIP_NS = 2_000_000
"""Within a model's span, a request lies between any two turns, and not even the fastest model answers sooner."""


class Placer:
    """Not thread-safe. `max_links` bounds how many calls wait for a result from another trace."""

    def __init__(self, listener: Listener, max_links: int | None = None) -> None:
        self._turns = Turns(listener)
        self._last_models: deque[Span] = deque(maxlen=_REMEMBERED)
        self._conversations = Conversations(self._turns, max_links)

    def start(self, span: Span) -> None:
        """Optional. A span that shows what it is only as it ends is placed then, by the time of its start."""
        if span.first_hand or copies.is_under_adapter(span):
            return
        if span.role == "model":
            self._model_started(span, branches.branch_of(span))
        elif span.role == "tool":
            self._tool_started(span, branches.branch_of(span))

    def end(self, span: Span) -> None:
        """Sets the span's `scope`, if it counts."""
        if span.first_hand:
            if span.role == "tool":
                self._first_hand_call_ended(span)
            elif span.exchange and span.exchange.tokens and not copies.is_under_adapter(span):
                span.is_copy = copies.repeats_usage(span.tree, span.exchange.tokens[1], first_hand=True)
        elif copies.is_under_adapter(span):
            pass
        elif span.role == "tool" and span.call:
            self._tool_ended(span, span.call, branches.branch_of(span))
        elif span.role == "model":
            self._model_ended(span, span.exchange or Exchange(), branches.branch_of(span))
        elif span.role == "step" and span.call:
            self._conversations.refuse(span, span.call, branches.branch_of(span))
        elif span.role == "unknown" and not span.output_has_calls:
            span.tree.unknown_spans += 1
            branches.first_scope(branches.branch_of(span))
        elif span.role == "agent":
            span.tree.has_agent_or_model = True
            branch = branches.branch_held_by(span)
            # A run without calls must record its policy too, or tuning would be biased. But a guard stands in for it.
            if branch.first or (branch.outer and branch.outer.first) or not span.tree.is_guarded:
                span.scope = branches.first_scope(branch)
        if span.output_has_calls and not span.tree.is_guarded:
            span.tree.tellers.add(span.role)
            branches.first_scope(branches.branch_of(span) if span.role == "model" else branches.branch_held_by(span))
        self.forget(span)

    def forget(self, span: Span) -> None:
        """No turn waits for this span any longer."""
        awaiting, span.awaited_by = span.awaited_by, ()
        for turn in awaiting:
            turn.running -= 1
            turn.busy_until_ns = max(turn.busy_until_ns, span.end_ns or 0)
        for turn in awaiting:
            self._turns.advance(turn)

    def finish(self, span: Span) -> None:
        """End the scopes that a span holds, since no more spans are expected under it."""
        for branch in reversed((span.branches or {}).values()):
            while branch.later_scopes:
                self._turns.end(branch.later_scopes.popleft())
            if branch.first:
                self._turns.end(branch.first)

    def _model_started(self, span: Span, branch: Branch) -> Turn:
        span.branch, outer = branch, span.outer_model
        self._last_models.append(span)
        if outer is not None and outer.branch is not branch:
            self._model_started(outer, branch)
        # A model client's span inside the framework's is the same call, unless the outer one holds a whole loop.
        if outer and outer.turn and not outer.turn.calls and (outer.turn.exchange is None or span.failed):
            span.turn = outer.turn
        else:
            span.turn = self._turns.begin(Turn(branch, span.start_ns, "tree", span, span.step))
        return span.turn

    def _model_ended(self, span: Span, exchange: Exchange, branch: Branch) -> None:
        tree = span.tree
        tree.has_agent_or_model = True
        turn = span.turn if span.turn and span.branch is branch else self._model_started(span, branch)
        counted = [other for other in tree.models or () if other.outer_model is span]
        if duplicate := copies.duplicate_of(span, exchange):
            counted.append(duplicate)
            if duplicate.turn and duplicate.branch is branch and not turn.is_busy:
                if turn in branch.recent:
                    branch.recent.remove(turn)
                if not turn.is_over and not duplicate.turn.is_closed:
                    duplicate.turn.is_over = False
                    branch.unfinished.append(duplicate.turn)
                turn = span.turn = duplicate.turn
        last_busy = branch.last_busy
        # A span around a whole loop repeats what the spans inside it have shown.
        if not any(other.turn is not turn for other in counted if other is not duplicate):
            self._conversations.add_model_span(turn, span, exchange)
        if duplicate and duplicate.turn and duplicate.turn is not turn and exchange.requests:
            copies.keep_one(duplicate.turn, turn)
        # With no span around them, an SDK's own span and its instrumentor's are each a trace. One may have no content.
        is_spare = span.parent is None and exchange.input is None
        if not (is_spare and any(one.library != span.library and one.overlaps(span) for one in self._last_models)):
            doubts.note_model_call(turn, None if last_busy is turn else last_busy)
        span.scope = turn.scope or branch.scope or branches.first_scope(branch)
        # A client's span outside every agent is in no run, and its tokens would be lost there.
        counted = [other for other in counted if other.branch and (other.branch.has_agent or not branch.has_agent)]
        span.is_copy = any(map(_has_tokens, counted))
        if exchange.tokens and not span.is_copy:
            span.is_copy = copies.repeats_usage(tree, exchange.tokens[1], first_hand=False)
        tree.models = tree.models or deque(maxlen=_REMEMBERED)
        tree.models.append(span)

    def _tool_started(self, span: Span, branch: Branch) -> Turn:
        if span.awaited_by:
            self.forget(span)
        span.branch = branch
        turn = span.turn = self._turn_by_tree(span, branch)
        asking = None
        for other in branch.asking:
            asking = other if any(call.is_waiting for call in other.calls) else asking
        span.awaited_by = (turn,) if asking in (None, turn) else (turn, asking)
        for other in span.awaited_by:
            other.running += 1
        if asking is None and (turn.model is None or turn.exchange is not None):
            self._turns.scope_of(turn)  # now, so that the scope's turns are in the order of their starts
        return turn

    def _turn_by_tree(self, span: Span, branch: Branch) -> Turn:
        """By the framework's hint or step, else by the last model call before the span's start, else by time."""
        mark = span.step if span.turn_hint is None else span.turn_hint
        turn = _last_before(span, mark, branch)
        # A client that runs the tools itself has one span around the whole loop, and gives the calls no ids.
        loop = span.outer_model if span.call is None or span.call.call_id is None else None
        if turn is not None and len(turn.calls) < MAX_TURN_CALLS:
            if turn.evidence == "time":
                if mark is None and (turn.running or span.start_ns < turn.busy_until_ns + (branch.same_turn_ns or 0)):
                    return turn
            elif mark is not None and turn.mark in (None, mark):
                turn.mark = mark
                return turn
            elif mark is None and turn.model is not None and turn.model is not loop:
                return turn
        if branch.same_turn_ns is None:
            branch.same_turn_ns = _same_turn_ns(span, loop or branch.holder)
        return self._turns.begin(Turn(branch, span.start_ns, "time" if mark is None else "tree", mark=mark))

    def _tool_ended(self, span: Span, seen: Mention, branch: Branch) -> None:
        if copies.is_copy(span, seen, branch.holder):
            return
        call = self._conversations.requested(span, seen, branch)
        if call is not None and call.is_counted and call.result is not None:  # its result came first
            return
        if call is None:
            turn = span.turn
            if span.turn_hint is None and (outside := self._conversations.asked_outside(span, seen, branch)):
                span.turn_hint = outside.start_ns
            is_hinted = span.turn_hint is not None or (span.outer_model is not None and seen.call_id is not None)
            if turn is None or span.branch is not branch or is_hinted:
                turn = self._tool_started(span, branch)
            turn.calls.append(call := PlacedCall(turn))
        span.branch, span.placed, call.span, call.is_counted = branch, call, span, False
        span.scope = self._turns.scope_of(call.turn)
        self._remember(span)
        if call.turn not in span.awaited_by:  # or else that is done as the span is forgotten
            self._turns.advance(call.turn)

    def _first_hand_call_ended(self, span: Span) -> None:
        branch: Branch | None = branches.branch_of(span)
        span.branch = branch
        while branch is not None:
            branch.has_first_hand_calls = True
            branch = None if branch.holder.first_hand and branch.holder.role == "agent" else branch.outer
        span.tree.calls += 1
        span.tree.turns += 1
        span.tree.has_agent_or_model = True
        self._remember(span)

    @staticmethod
    def _remember(span: Span) -> None:
        """Keeps the tool spans of the present turn, and a few before."""
        tools = span.tree.tools = span.tree.tools or deque(maxlen=MAX_TURN_CALLS)
        tools.append(span)
        since_ns = span.turn.start_ns if span.turn else span.start_ns
        while len(tools) > _REMEMBERED and (tools[0].end_ns or 0) < since_ns:
            tools.popleft()


def _same_turn_ns(first: Span, began: Span) -> int:
    """How close calls must be for one turn where only time tells, from how long the first took to come."""
    waited_ns = 0 if began.first_hand or began.role not in ("agent", "model") else first.start_ns - began.start_ns
    if waited_ns >= _MODEL_NS:
        return _SAME_RESPONSE_NS
    return min(max(waited_ns, 0) // 16, _ROUND_TRIP_NS) if began.role == "model" else 0


def _last_before(span: Span, mark: object, branch: Branch) -> Turn | None:
    """The turn with a tool span's mark, by preference one that has calls. Else the last that began before it."""
    marked = [turn for turn in reversed(branch.recent) if turn.mark == mark] if mark is not None else []
    for turn in marked:
        if turn.is_busy:
            return turn
    for turn in chain(marked, reversed(branch.recent)):
        if turn.start_ns <= span.start_ns:
            return turn
    return None


def _has_tokens(span: Span) -> bool:
    return span.is_copy or (span.exchange is not None and span.exchange.tokens is not None)
