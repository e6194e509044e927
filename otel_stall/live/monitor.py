"""Reads frameworks' spans as they start and end, and feeds them to the placer."""

from collections.abc import Callable
from functools import partial
from typing import cast

from opentelemetry.trace import Span

from otel_stall.dialects.base import CallContent, Dialect
from otel_stall.dialects.calls import call_of, mention_of, use_of
from otel_stall.dialects.exchanges import output_has_calls, read_model, refusal, step_error
from otel_stall.dialects.stamps import add_call_stamps
from otel_stall.live import deferred, health
from otel_stall.live.counting import Counting, doubt_of, guard_of
from otel_stall.live.health import process
from otel_stall.live.nodes import MAX_ENDED, Node, Nodes
from otel_stall.live.probes import probing
from otel_stall.live.scope import LiveScope, OnStall
from otel_stall.live.spans import LIBRARY, OpenSpan
from otel_stall.placing import branches, copies
from otel_stall.placing.placer import Placer
from otel_stall.placing.places import Branch
from otel_stall.placing.spans import Mention
from otel_stall.rule import names
from otel_stall.rule.call import Call
from otel_stall.rule.fingerprint import UNKNOWN, hashed_name
from otel_stall.rule.policy import Policy, signals_of


class Monitor:
    """The live runs of one processor. `started` and `ending` return what is left to do, which may start spans."""

    def __init__(self, policy: Policy, on_stall: OnStall | None, max_open_spans: int) -> None:
        self.policy, self.on_stall, self._max_open_spans = policy, on_stall, max_open_spans
        self.counting = Counting(policy, on_stall)
        self._nodes = Nodes(max_open_spans, self._forgotten)
        self._placer = Placer(self.counting, max_links=MAX_ENDED)

    def forget_inherited(self) -> None:
        self._nodes.forget_inherited()
        self._placer = Placer(self.counting, max_links=MAX_ENDED)

    def started(self, span: OpenSpan) -> tuple[Node, list[deferred.Action]]:
        with process.lock:
            node = self._nodes.add(span)
            node.first_hand = span.library == LIBRARY or names.ORIGIN in span.attributes
            if node.role not in ("tool", "model"):
                return node, []
            self._nodes.give_parent(node)
            return node, deferred.collected(partial(self._placer.start, node))

    def ending(self, node: Node, span: OpenSpan) -> list[deferred.Action]:
        """Content is read with the lock free. The span can still be stamped."""
        work: Callable[[], None] = partial(self._place, node, span)
        try:
            dialect = self._settle_role(node, span)
            if node.first_hand:
                node.call = Mention(span.attributes.get(names.TOOL, ""), None, None, None, True, None)
            elif node.role == "other" and node.parent is not None and node.branches is None:
                return []
            elif names.ORIGIN in span.attributes or probing.get():
                # Another processor has counted it, or the application's snapshot function made it.
                work = partial(self._placer.forget, node)
            elif not copies.is_under_adapter(node):
                self._read(node, span, dialect)
            return deferred.collected(work)
        finally:
            with process.lock:
                self._nodes.retire(node)

    def adopt(self, span: Span, scope: LiveScope, policy: Policy) -> None:
        """Let a guard's scope stand for its span, so that the calls under it are counted there."""
        with process.lock:
            if node := self._nodes.get(span.get_span_context()):
                node.refresh()
                node.key, node.guard, node.tree.is_guarded = scope.key, (scope, policy), True
                branches.first_scope(branches.branch_held_by(node)).state = scope
                if scope.origin == "adapter":
                    node.tree.adapters = [*(other for other in node.tree.adapters if other.end_ns is None), node]

    def release(self, span: Span) -> str | None:
        """A guard's scope is ending. Counts the calls that were waiting, and returns its doubt."""
        node = self._nodes.get(span.get_span_context())
        if node is None or node.guard is None or node.guard[0].origin == "adapter":
            return None
        for action in deferred.collected(partial(self._placer.finish, node)):
            action()
        branch = branches.branch_held_by(node)
        return None if branch.has_first_hand_calls else doubt_of(branches.first_scope(branch))

    def repeats_usage(self, span: Span, output_tokens: int | None) -> bool:
        """Whether an instrumentor has shown the model call whose usage is being recorded under a guard's span."""
        with process.lock:
            node = self._nodes.get(span.get_span_context())
            return node is not None and copies.repeats_usage(node.tree, output_tokens, first_hand=True)

    def scope_under(self, span: Span) -> LiveScope | None:
        """The scope that code running under a span belongs to, for `check`."""
        node = self._nodes.get(span.get_span_context())
        while node is not None:
            scope = node.branches[None].scope if node.branches else None
            if scope:
                scope.branch.same_turn_ns = 0  # the application marks its turns, however quickly they follow each other
            if scope and (found := scope.state or (scope is not scope.branch.first and scope.run.state)):
                return cast(LiveScope, found)
            node = None if node.role == "agent" else cast(Node | None, node.parent)
        return None

    def _settle_role(self, node: Node, span: OpenSpan) -> Dialect:
        node.open, node.end_ns, node.failed = span, span.end_ns, span.failed
        if node.is_presumed:
            node.role, node.size = "other", -1
        node.refresh()
        if node.role in ("tool", "model") and node.parent is None:
            with process.lock:
                self._nodes.give_parent(node)
        return cast(Dialect, node.dialect)

    def _read(self, node: Node, span: OpenSpan, dialect: Dialect) -> None:
        if node.role == "step":
            error = step_error(span, dialect)
            node.call = None if error is None else refusal(error, span.end_ns)
        elif node.role in ("tool", "model"):
            with process.lock:
                branch = branches.branch_of(node)
            policy = self.counting.policy_of(branch)
            if node.role == "model":
                node.exchange = read_model(span, dialect, policy, signals_of(policy)).exchange
            else:
                use = use_of(span, dialect)
                node.call = mention_of(_observed_call(use, node, span, branch, policy), use.call_id, span.attributes)
        node.output_has_calls = output_has_calls(span, node.role, node.parent is None)

    def _place(self, node: Node, span: OpenSpan) -> None:
        self._placer.end(node)
        scope, counting = node.scope, self.counting
        if node.role == "tool":
            self._nodes.touch(node.parent)
        if scope and node.exchange:
            # Results that nothing here asked for may have been asked for in another process.
            is_stray = node.turn is not None and node.turn.has_stray_results
            stamps = counting.model_stamps(scope) | counting.view(scope, node, is_stray)
            span.stamp(stamps | {names.PLACED_BY: "copy"} if node.is_copy else stamps)
        elif scope and node.call and node.placed and not node.placed.is_counted:
            stamps = counting.live(scope).stamps() | {names.PROVISIONAL: True}
            add_call_stamps(stamps, node.call.source)
            span.stamp(stamps)
        self._placer.finish(node)
        if not node.first_hand:
            was_misread = node.is_presumed and node.role != "agent" and bool(node.branches)
            if was_misread or (node.role not in ("step", "other") and names.ORIGIN not in span.attributes):
                # It counts for nothing, and the store need not find that out again.
                span.stamp({names.ORIGIN: "processor", names.PROVISIONAL: was_misread or node.tree.is_partial})

    def _forgotten(self, node: Node) -> None:
        scopes = [branch.first for branch in (node.branches or {}).values() if branch.first and branch.first.state]
        if node.has_ended:
            if scopes and node.end_ns is None:  # a remote parent, whose end is never seen here
                doubt_of(scopes[0])
            return
        for turn in node.awaited_by:
            turn.running -= 1
        node.awaited_by, node.open = (), None
        if scopes:
            health.count(health.EVICTIONS)
            health.warn_once(
                "eviction",
                f"more than {self._max_open_spans:,} spans are open, so the runs that were idle longest are "
                "forgotten; end your spans, or raise max_open_spans",
            )


def _observed_call(use: CallContent, node: Node, span: OpenSpan, branch: Branch, policy: Policy) -> Call:
    """With the snapshot and the write counter of an enclosing `watch`."""
    guard, holder = guard_of(branch), cast(Node, branch.holder)
    probes = guard and guard[0].probes
    if guard is None or probes is None:
        return call_of(use, span, policy)
    is_whole = use.args is not UNKNOWN and use.result is not UNKNOWN
    with process.lock:  # a copy must not take the write for its own
        is_copy = copies.is_copy(node, Mention(use.tool, None, hashed_name(use.call_id), None, is_whole, None), holder)
    if is_copy:
        return call_of(use, span, policy)
    observed, scope = probes.observe(), guard[0]
    # Each branch has a reading of its own, so that a sub-agent's write is also that of the call which ran it.
    before = scope.writes_at_start if holder.writes_seen is None else holder.writes_seen
    wrote, holder.writes_seen = scope.wrote(before, observed.writes), observed.writes
    state_fp = None if probes.writes and observed.writes is None else observed.state_fp
    return call_of(use, span, policy, state_fp, wrote, observed.pending)
