"""The conversation's evidence: a response's requests are a turn, and the input with their results is the next."""

from collections import OrderedDict

from otel_stall.placing import branches, copies, doubts, shared_scopes
from otel_stall.placing.places import Branch, PlacedCall, Turn
from otel_stall.placing.spans import Exchange, Mention, Span
from otel_stall.placing.turns import MAX_CONVERSATIONS, Turns

_USER_NS = 10**9
"""A message that comes sooner than this after a tool has ended was written by the program."""


class Conversations:
    def __init__(self, turns: Turns, max_links: int | None) -> None:
        self._turns = turns
        self._max_links = max_links
        self._links: OrderedDict[object, list[Turn]] = OrderedDict()
        """The turns that wait for results, by what names their calls across traces."""

    def add_model_span(self, turn: Turn, span: Span, exchange: Exchange) -> None:
        """Take in what one of a turn's model spans shows. A second span adds only what the first lacked."""
        known = turn.exchange = turn.exchange or Exchange()
        known.tokens, known.response_id = known.tokens or exchange.tokens, known.response_id or exchange.response_id
        if not known.results and (known.input is None or exchange.results):
            known.input, known.results = exchange.input, exchange.results
            if exchange.results:
                self._take_results(turn, exchange)
            if exchange.signals:
                shared_scopes.follow_input(self._turns, turn, exchange)
        if not known.requests and exchange.output is not None:
            known.output, known.requests = exchange.output, exchange.requests
            known.answer = known.answer or exchange.answer
            if exchange.requests:
                self._take_requests(turn, span, exchange.requests)
            if exchange.signals:
                shared_scopes.follow_output(self._turns, turn, exchange)

    def requested(self, span: Span, call: Mention, branch: Branch) -> PlacedCall | None:
        """The request that a tool span carries out."""
        if not (span.tree.models or span.parent is None):
            return None
        turns = [turn for turn in reversed(branch.asking) if turn.start_ns <= span.start_ns]
        # Some put an agent's span around each model call, and run the tools outside it.
        turns += [turn for turn in _turns_elsewhere(span, branch) if branches.is_within(turn.branch, branch)]
        # A call that was slow, or whose clock is, may have had its result already.
        turns += [turn for turn in span.awaited_by if turn not in turns]
        if span.parent is None:
            turns += self._links.get(_link(call, branch), ())
        found = copies.same_call(call, [other for turn in turns for other in turn.calls if other.span is None])
        if call.call_id is not None and not (found and found.request and found.request.call_id == call.call_id):
            late = (other for turn in reversed(branch.recent) for other in turn.calls if other.span is None)
            found = next((one for one in late if call.call_id in copies.ids_of([one.request, one.result])), found)
        return found

    @staticmethod
    def asked_outside(span: Span, call: Mention, branch: Branch) -> Turn | None:
        """The turn that asked for a call, where a model client's spans stand outside the agent that runs it."""
        for turn in _turns_elsewhere(span, branch):
            requests = [other.request for other in turn.calls if other.request]
            is_asked = call.call_id in copies.ids_of(requests) or call.call_fp in {one.call_fp for one in requests}
            if is_asked and call.call_fp is not None and branches.is_within(branch, turn.branch):
                return turn
        return None

    def refuse(self, step: Span, error: Mention, branch: Branch) -> None:
        """Some frameworks give an invalid call no span, and fail its step instead."""
        for turn in [turn for turn in branch.asking if turn.model and turn.model.step is step]:
            for call in self._without_spans(turn, turn.calls):
                call.result = error
            turn.is_over = True
            self._turns.advance(turn)

    def _take_requests(self, turn: Turn, span: Span, requests: list[Mention]) -> None:
        branch = turn.branch
        early = list(turn.calls)  # while a response streams, its first calls may run
        for request in requests:
            if call := copies.same_call(request, early):
                early.remove(call)
                call.request = request
            else:
                turn.calls.append(PlacedCall(turn, request))
        self._turns.scope_of(turn)
        branch.asking.append(turn)
        if len(branch.asking) > MAX_CONVERSATIONS:
            self._turns.give_up(branch.asking[0])
        for link in {_link(request, branch) for request in requests}:
            waiting = self._links.setdefault(link, [])
            for other in waiting:
                if other.model and other.model.library != span.library and other.model.overlaps(span):
                    copies.keep_one(other, turn)  # a model client's own spans may even be in traces of their own
            waiting[:] = [*waiting[-MAX_CONVERSATIONS:], turn]
        while self._max_links is not None and len(self._links) > self._max_links:
            self._links.popitem(last=False)

    def _take_results(self, turn: Turn, exchange: Exchange) -> None:
        branch, results = turn.branch, exchange.results
        asked = self._asker(turn, exchange)
        if asked is None:
            before = _model_turn_before(turn)
            ids = copies.ids_of(results)
            for other in reversed(branch.recent):  # a model call that is tried again has the same input
                if other is not turn and ids & copies.ids_of(other.exchange.results if other.exchange else ()):
                    if turn.scope is None and other.scope is not None:
                        self._turns.join(turn, other.scope)
                    return
            if before is None:
                turn.has_stray_results = exchange.input != "user"
                return
            if before.exchange and before.exchange.requests:  # these are from some other conversation
                return
            asked = before

        scope = self._turns.scope_of(asked)
        self._unlink(asked)
        branches.go_on_in(branch, scope)
        is_same = exchange.input != "user" or _follows_at_once(turn, asked)
        self._answer(asked, results)
        branch.is_threaded = True
        asked.is_over = True
        self._turns.give_up(asked)
        if turn.scope is None:
            self._turns.join(turn, scope if is_same else self._turns.another_scope(branch))
            branch.scope = turn.scope
        if exchange.output == "answer":
            doubts.note_answer(scope)

    def _asker(self, turn: Turn, exchange: Exchange) -> Turn | None:
        """The turn whose requests these results answer."""
        results = exchange.results
        earlier = [other for other in reversed(turn.branch.asking) if other is not turn]
        earlier = [other for other in earlier if other.start_ns <= turn.start_ns]
        found = max(earlier, key=lambda other: _fit(other, results), default=None)
        if found is not None and not _fit(found, results):
            found = None
        if found is None and exchange.input != "user":
            linked = (other for result in results for other in self._links.get(_link(result, turn.branch), ()))
            found = next((one for one in linked if _may_go_on(one, turn, exchange.signals)), None)
        return found

    def _unlink(self, turn: Turn) -> None:
        for link in {_link(call.request, turn.branch) for call in turn.calls if call.request}:
            self._links[link] = [other for other in self._links.get(link, ()) if other is not turn]
            if not self._links[link]:
                del self._links[link]

    def _answer(self, turn: Turn, results: list[Mention]) -> None:
        unanswered = list(turn.calls)
        pairs = []
        for result in results:
            call = copies.same_call(result, unanswered)
            if call is None and not result.tool and len(results) == len(turn.calls) and unanswered:
                call = unanswered[0]  # with neither an id nor a name, only the order tells
            if call is not None:
                unanswered.remove(call)
            elif result.tool:
                turn.calls.append(call := PlacedCall(turn))
            else:
                continue
            pairs.append((call, result))
        for call, result in pairs:
            if call.result is None:  # or else its step has refused it
                call.result = result
        self._without_spans(turn, [call for call, _ in pairs])

    @staticmethod
    def _without_spans(turn: Turn, calls: list[PlacedCall]) -> list[PlacedCall]:
        """Those of these calls that left no span. Any that did leave one, which was not joined to it, is dropped."""
        branch = turn.branch
        strays = [call.span for call in turn.calls if call.span and not (call.request or call.result)]
        strays = [span for span in strays if span.call and span.call.call_id is None]
        since = [span for span in branch.holder.tree.tools or () if (span.end_ns or 0) >= turn.start_ns]
        has_spans = any(call.span for call in turn.calls)
        found = []
        for call in calls:
            seen = call.request or call.result
            if call.span or call.is_counted or seen is None:
                continue
            if strays:  # under a name that is not the model's
                strays.pop()
            elif not branch.has_first_hand_calls and not any(_shows(span, seen, branch, has_spans) for span in since):
                found.append(call)
                continue
            call.is_counted = True
        return found


def _turns_elsewhere(span: Span, branch: Branch) -> list[Turn]:
    """For a tool span in a branch with no model calls, the latest turns of other branches."""
    if any(turn.model for turn in branch.recent):
        return []
    return [model.turn for model in reversed(span.tree.models or ()) if model.turn and model.start_ns <= span.start_ns]


def _shows(span: Span, seen: Mention, branch: Branch, branch_has_spans: bool) -> bool:
    """Whether a tool span that was placed elsewhere is this call's."""
    if span.call is None:
        return False
    if seen.call_id is not None and span.call.call_id == seen.call_id:
        return True
    is_elsewhere = span.branch is not branch and not branch_has_spans and branches.is_within(span.branch, branch)
    return is_elsewhere and copies.has_same_tool(span.call, seen)


def _fit(turn: Turn, results: list[Mention]) -> int:
    """How well results fit a turn's requests. Ids decide where both have them."""
    requests = [call.request for call in turn.calls if call.request]
    asked, answered = copies.ids_of(requests), copies.ids_of(results)
    same_call = not {request.call_fp for request in requests}.isdisjoint(result.call_fp for result in results)
    if asked & answered:
        return 4 + same_call
    if asked and answered:
        by_order = len(results) == len(requests) and not any(result.tool for result in results)
        return int((same_call or by_order) and turn is _last_asking(turn.branch))
    if same_call:
        return 3
    return 2 * all(not result.tool or any(result.tool == other.tool for other in requests) for result in results)


def _last_asking(branch: Branch) -> Turn | None:
    """A framework may rewrite the ids. That can be allowed for only where one conversation is going on."""
    return branch.asking[0] if len(branch.asking) == 1 else None


def _may_go_on(asked: Turn, turn: Turn, signals: str) -> bool:
    """Whether a conversation goes on in another branch. After a handoff, it does only under `handoffs`."""
    one, other = asked.branch, turn.branch
    is_cut = one.agent != other.agent and not ("handoffs" in signals and one.holder.tree is other.holder.tree)
    if asked is turn or asked.start_ns > turn.start_ns or is_cut or other.holder.first_hand:
        return False
    # An agent that ran its own tools, and is resumed in another trace, has begun a new run.
    return one.holder.tree is other.holder.tree or not (one.has_agent and any(call.span for call in asked.calls))


def _link(mention: Mention, branch: Branch) -> object:
    return mention.link or (branch.holder.tree, mention.call_id or mention.call_fp)


def _model_turn_before(turn: Turn) -> Turn | None:
    """For results whose requests were not recorded: the last turn with calls, else the last that may have had some."""
    found = None
    for other in reversed(turn.branch.recent):
        if other is turn or other.start_ns > turn.start_ns or other.model is None:
            continue
        if other.is_busy:
            return other
        if not other.model.failed and (other.exchange is None or other.exchange.output != "answer"):
            found = found or other
        if other.exchange and other.exchange.results:
            break
    return found


def _follows_at_once(turn: Turn, asked: Turn) -> bool:
    ends = [call.span.end_ns or 0 for call in asked.calls if call.span]
    return bool(ends) and turn.start_ns - max(ends) < _USER_NS
