"""Self-checks. A miss may happen, but a run whose evidence does not add up must say so."""

from typing import Literal

from otel_stall.placing.places import PlacedCall, Scope, Turn

Doubt = Literal["calls_missing", "library_unknown", "scopes_split", "turns_guessed"]
"""The worst comes first, also in the alphabet, which is how SQL chooses among a run's."""

ADVICE: dict[str, str] = {
    "calls_missing": (
        "the model asked for tools, but few or none of those calls were found; record the messages on model spans "
        "(such as with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY) and put one span around the "
        "loop, or use watch() or an adapter"
    ),
    "library_unknown": (
        "some spans look like tool calls, but are in no convention that is known here; give them "
        'gen_ai.operation.name="execute_tool" and the gen_ai.tool.* attributes, record the messages on model spans, '
        "or use watch() or an adapter"
    ),
    "scopes_split": (
        "nearly every call has a scope of its own, or conversations that run side by side cannot be told apart, so "
        "repeats may not show; put one invoke_agent span around each whole loop and store the spans of every service, "
        "or use watch() or an adapter"
    ),
    "turns_guessed": (
        "turns are only guessed from time, so parallel calls may be taken for repeats or the other way round; "
        "instrument the model's client too, or use watch() or an adapter"
    ),
}
"""What each doubt means, and the fix."""

_SPANS_A_CALL = 3
"""So many spans around one call may look like a tool's."""


def doubt_of(run: Scope) -> Doubt | None:
    holder = run.branch.holder
    tree = holder.tree
    # Where model spans are there to tell, the calls in an agent's output may well be an earlier message's.
    is_told = "model" in tree.tellers or (tree.tellers and not tree.models)
    if tree.owed_turns > 2 * tree.turns or (is_told and not tree.calls):
        return "calls_missing"
    if tree.unknown_spans > _SPANS_A_CALL * tree.calls:
        return "library_unknown"
    is_fragment = tree.calls == 1 and not tree.has_agent_or_model and (tree.is_partial or holder.role == "tool")
    if is_fragment or tree.has_mixed_conversations or tree.lone_scopes >= max(3, 0.9 * tree.turns):
        return "scopes_split"
    return "turns_guessed" if run.is_guessed else None


def note_call(scope: Scope, call: PlacedCall) -> None:
    tree, last = scope.branch.holder.tree, scope.last_turn
    tree.calls += 1
    if not call.turn.has_counted:
        tree.turns += 1
        scope.turns += 1
        was_answered = last is not call.turn and last and last.exchange and last.exchange.output == "answer"
        _set_lone(scope, scope.turns == 1 and not was_answered)
    if call.evidence == "time":
        scope.timed_calls += 1
        scope.run.is_guessed |= scope.timed_calls > 1


def note_answer(scope: Scope) -> None:
    _set_lone(scope, False)


def note_model_call(turn: Turn, before: Turn | None) -> None:
    """`before` is the branch's last turn with calls or requests."""
    branch, shown = turn.branch, turn.exchange
    if shown is None or (turn.model and turn.model.failed):
        return
    if shown.output == "answer" and len(turn.calls) > 1 and turn.scope:
        # Calls that ran inside the model's span, which does not tell in how many rounds.
        turn.scope.run.is_guessed |= any(call.span and call.span.outer_model for call in turn.calls)
    may_be_answer = shown.output == "answer" or (shown.output is None and branch.holder.role == "agent")
    if may_be_answer and before and before.scope and before.has_counted:
        note_answer(before.scope)

    # A request alone proves no call: it may only give an answer its shape. One that the conversation goes on from does.
    is_unreadable = shown.output == "tools" and (shown.input is None or (shown.input == "other" and not shown.results))
    _set_owed(turn, is_unreadable or (turn.has_stray_results and not branch.has_agent))
    if before and before.exchange and before.exchange.requests and not before.has_counted:
        repeats = {one.call_fp for one in shown.requests} & {one.call_fp for one in before.exchange.requests}
        if repeats or shown.input in (None, "other") or (shown.input == "user" and shown.requests):
            _set_owed(before, True)


def _set_owed(turn: Turn, is_owed: bool) -> None:
    turn.branch.holder.tree.owed_turns += is_owed - turn.is_owed
    turn.is_owed = is_owed


def _set_lone(scope: Scope, is_lone: bool) -> None:
    """A scope is lone if it has one turn, and nothing shows that its work was then done."""
    scope.branch.holder.tree.lone_scopes += is_lone - scope.is_lone
    scope.is_lone = is_lone
