"""Applies `shared_counts` to spans: finds the work that came before a model call, and lets its scope go on."""

from otel_stall.placing import branches, shared_counts
from otel_stall.placing.places import Branch, PlacedCall, Turn
from otel_stall.placing.shared_counts import Ending, Work
from otel_stall.placing.spans import Exchange, Span
from otel_stall.placing.turns import Turns


def follow_input(turns: Turns, turn: Turn, exchange: Exchange) -> None:
    """Call this once results have tied the turn to a conversation, if they do, and before its requests are taken."""
    branch, opening = turn.branch, exchange.input
    if opening is None:
        branch.work = None
        return
    if branch.work and opening == "other":
        branch.work = branch.work[0], turn
        return
    work, last = branch.work or _work_of_sibling(branch) or (None, turn)
    if turn.scope is not None:  # it has been given the results of that scope's last calls
        work = work if turn.scope is last.scope else None
    elif work is not None and _has_ended_before(last, turn):
        work.ending = _ending_of(last)
        if work.goes_on(opening, exchange.message, exchange.signals):
            if last.scope is None:
                is_taken = last.branch.last_busy or (last.branch.scope and last.branch.scope.last_turn)
                turns.join(last, turns.another_scope(last.branch) if is_taken else branches.first_scope(last.branch))
            if work.counts_answer(opening, exchange.signals):
                _count_answer(turns, last)
            assert last.scope is not None
            turns.join(turn, last.scope)
            branch.first, branch.scope = branch.first or last.scope, last.scope
            turn.follows_answer = work.ending == "answer" and not work.has_called
        else:
            work = None
    else:
        work = None
    branch.work = shared_counts.begin(opening, exchange.message, work), turn
    (branch.outer or branch.holder.tree).last_branch = None if _is_in_tool(branch) else branch


def follow_output(turns: Turns, turn: Turn, exchange: Exchange) -> None:
    branch = turn.branch
    if exchange.requests:
        branch.last_branch = None
        if branch.work:
            branch.work[0].has_called = True
    elif turn.follows_answer and "repeated_replies" in exchange.signals:  # no later message need come for it to count
        _count_answer(turns, turn)


def _count_answer(turns: Turns, turn: Turn) -> None:
    if turn.exchange and turn.exchange.answer and not turn.calls:
        turn.calls.append(PlacedCall(turn, result=turn.exchange.answer))
        turn.is_over = True
        turns.advance(turn)


def _work_of_sibling(branch: Branch) -> tuple[Work, Turn] | None:
    sibling = (branch.outer or branch.holder.tree).last_branch
    return sibling.work if sibling and not _is_in_tool(branch) else None


def _is_in_tool(branch: Branch) -> bool:
    """A sub-agent that a tool runs is a call of its caller already."""
    span: Span | None = branch.holder
    while span is not None and span.role != "tool" and not (branch.outer and span is branch.outer.holder):
        span = span.parent
    return span is not None and span.role == "tool"


def _has_ended_before(last: Turn, turn: Turn) -> bool:
    """Conversations that run side by side never share a count."""
    is_done = last.branch.holder is turn.branch.holder or last.exchange is None or last.exchange.output == "answer"
    span = last.model if is_done else last.branch.holder
    return not last.running and span is not None and span.end_ns is not None and span.end_ns <= turn.start_ns


def _ending_of(last: Turn) -> Ending | None:
    if last.exchange and last.exchange.answer:
        return "answer"
    spans = [last.model, last.branch.holder, *(call.span for call in last.calls)]
    return "error" if any(span and span.failed and span.end_ns is not None for span in spans) else None
