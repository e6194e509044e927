"""Gives turns their scopes, and hands on their calls in order."""

from otel_stall.placing import branches, doubts
from otel_stall.placing.places import Branch, PlacedCall, Scope, Turn
from otel_stall.placing.spans import Span

MAX_OPEN_TURNS = 16
"""A turn waits so long for a call that is still running. Then the count goes on without it."""
MAX_CONVERSATIONS = 256
"""How many of one branch are followed at once."""


class Listener:
    """Is told what the placer finds. A scope's calls come turn by turn."""

    def call_placed(self, scope: Scope, call: PlacedCall) -> None:
        raise NotImplementedError

    def turn_closed(self, scope: Scope) -> None:
        """A call that comes very late can open it again."""

    def scope_ended(self, scope: Scope) -> None:
        """A span that comes very late can open it again."""


class Turns:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def begin(self, turn: Turn) -> Turn:
        branch = turn.branch
        earlier, branch.unfinished = branch.unfinished, [turn]
        for other in earlier:
            if other.start_ns <= turn.start_ns:
                other.is_over = True
                self.advance(other)
            else:  # this turn's span did not show what it was until it ended
                branch.unfinished.append(other)
                turn.is_over = True
        place = len(branch.recent)
        while place and branch.recent[place - 1].start_ns > turn.start_ns:
            place -= 1
        if len(branch.recent) == branch.recent.maxlen:
            branch.recent.popleft()
            place = max(0, place - 1)
        branch.recent.insert(place, turn)
        return turn

    def join(self, turn: Turn, scope: Scope) -> None:
        """Make a turn the scope's next. The one before will get no more results."""
        turn.scope, before, scope.last_turn = scope, scope.last_turn, turn
        scope.open_turns.append(turn)
        if before is not None and not (before.is_closed and before.exchange is None):
            before.is_over = True
            self.give_up(before)

    def scope_of(self, turn: Turn) -> Scope:
        """For a turn with calls or requests. If no results tie it to a conversation, its scope is worked out here."""
        branch = turn.branch
        if turn.scope is None:
            branches.first_scope(branch)
            is_new = branch.last_busy is not None and _starts_afresh(turn, branch.last_busy)
            self.join(turn, self.another_scope(branch) if is_new else branch.scope or branches.first_scope(branch))
        assert turn.scope is not None
        if branch.last_busy is None or branch.last_busy.start_ns <= turn.start_ns:
            branch.last_busy = turn
        return turn.scope

    def another_scope(self, branch: Branch) -> Scope:
        if len(branch.later_scopes) >= MAX_CONVERSATIONS:
            self.end(branch.later_scopes.popleft())
        return branches.another_scope(branch)

    def give_up(self, turn: Turn) -> None:
        """Wait no longer for the turn's results."""
        for call in turn.calls:
            call.is_expected = False
        if turn in turn.branch.asking:
            turn.branch.asking.remove(turn)
        self.advance(turn)

    def advance(self, turn: Turn) -> None:
        """Hand on whatever the scope of this turn has ready."""
        scope = turn.scope
        if scope is None:
            return
        turns = scope.open_turns
        if turn.is_closed:
            if not any(not (call.is_counted or call.is_waiting) and (call.span or call.result) for call in turn.calls):
                return
            turn.is_closed, turn.was_reopened = False, True
            turns.insert(1 if turns and turns[0].has_counted else 0, turn)
        while turns:
            first = turns[0]
            is_done = first.is_over and not first.running
            for call in first.calls:
                if call.is_counted:
                    continue
                if call.is_waiting:
                    is_done = False
                elif call.span or call.result:
                    self._count(scope, call)
            if not is_done and len(turns) <= MAX_OPEN_TURNS:
                return
            self._close_first(scope)

    def end(self, scope: Scope) -> None:
        while scope.open_turns:
            self._close_first(scope)
        self._listener.scope_ended(scope)

    def _close_first(self, scope: Scope) -> None:
        turn = scope.open_turns.popleft()
        turn.is_closed = turn.is_over = True
        for call in turn.calls:
            if not call.is_counted and (call.span or call.result):
                self._count(scope, call)
        if turn.has_counted:
            self._listener.turn_closed(scope)

    def _count(self, scope: Scope, call: PlacedCall) -> None:
        doubts.note_call(scope, call)
        call.is_counted = call.turn.has_counted = True
        self._listener.call_placed(scope, call)


def _starts_afresh(turn: Turn, last: Turn) -> bool:
    """Whether a turn is the first for a user's message. `last` is the one before it that was busy."""
    if turn.model is None:
        return False
    branch, exchange = turn.branch, turn.exchange
    beside = [other for other in branch.recent if other is not turn and _is_beside(turn.model, other.model)]
    if exchange and exchange.requests and exchange.input in ("fresh", "user"):
        # Some loops rewrite their whole prompt each turn, and are known by their tool spans, one turn after another.
        follows_spans = not last.running and (last.has_counted or any(call.span for call in last.calls))
        if branch.is_threaded or beside or not follows_spans:
            return True
    # Model calls that all end before a tool runs may be one agent's. Otherwise several conversations are going on.
    elif any(None in (exchange, other.exchange) or other.is_busy for other in beside):
        branch.holder.tree.has_mixed_conversations = True
        return True
    if branch.holder.role == "agent" or branch.outer is not None:
        return False
    # Nothing marks a user's messages under a plain root. So whatever follows an answer is taken for one.
    return any(last.start_ns < other.start_ns and _is_answer(other, turn) for other in branch.recent)


def _is_beside(model: Span, other: Span | None) -> bool:
    if other is None or other is model.outer_model:
        return False
    return other.library == model.library and other.overlaps(model)


def _is_answer(idle: Turn, then: Turn) -> bool:
    model, shown = idle.model, idle.exchange
    if idle is then or idle.is_busy or model is None or shown is None or model.failed:
        return False
    if then.model is None or idle.start_ns > then.start_ns or model.overlaps(then.model):
        return False
    if shown.output is not None:
        return shown.output == "answer"
    # With no content, tokens or id it may be a second span of the next call, and is one if that shows more. Otherwise
    # the safe guess is an answer. If that is wrong, every call gets a scope of its own, which is doubted.
    following = then.exchange
    if following is None or shown.tokens or shown.response_id not in (None, following.response_id):
        return True
    return following.output is None and not following.tokens
