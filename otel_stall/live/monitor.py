"""Turns the starts and ends of frameworks' spans into calls of the right scope and turn.

`queries/views/2*.sql` places stored spans by the same steps.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from opentelemetry.trace import NonRecordingSpan, NoOpTracer, Span, StatusCode, Tracer

from otel_stall.dialects.base import Dialect, Hints, ToolUse, error_text
from otel_stall.dialects.calls import call_of, recovered_call
from otel_stall.dialects.span import RawSpan, from_sdk
from otel_stall.dialects.values import text
from otel_stall.live import health
from otel_stall.live.health import process
from otel_stall.live.probes import NOTHING_OBSERVED
from otel_stall.live.sampler import warn_if_dropping
from otel_stall.live.scope import OnStall, Scope, new_run
from otel_stall.live.spans import sampler_of, stamp, tracer_beside
from otel_stall.live.tree import MAX_DEPTH, Lane, Node
from otel_stall.rule import names
from otel_stall.rule.call import Call
from otel_stall.rule.fingerprint import UNKNOWN
from otel_stall.rule.policy import Policy
from otel_stall.rule.reasons import Reason

_MAX_RECENT_CALLS = 32
_MAX_SEEN_CALLS = 1000


class Monitor:
    """The live runs of one processor. Past `max_open_spans`, the span that has been idle longest is forgotten."""

    def __init__(self, policy: Policy, on_stall: OnStall | None, max_open_spans: int) -> None:
        self.policy, self.on_stall, self.max_open_spans = policy, on_stall, max_open_spans
        self.nodes: OrderedDict[tuple[int, int], Node] = OrderedDict()
        self.tracer: Tracer | None = None

    def node_of(self, span: Span) -> Node | None:
        context = span.get_span_context()
        return self.nodes.get((context.trace_id, context.span_id))

    def evict(self) -> None:
        _, node = self.nodes.popitem(last=False)
        if node.lanes and any(lane.scope for lane in node.lanes.values()):
            health.count(health.EVICTIONS)
            health.warn_once(
                "eviction",
                f"more than {self.max_open_spans:,} spans are open, so the runs that were idle longest are "
                "forgotten; end your spans, or raise max_open_spans",
            )

    def adopt(self, span: Span, scope: Scope, policy: Policy) -> None:
        """Let a guard's scope stand for its span, so that the tool spans under it are counted there."""
        node = self.node_of(span)
        if node is not None:
            lane, shared = node.lane(), node.common()
            lane.scope, lane.policy, shared.guarded = scope, policy, True
            if scope.origin == "adapter":
                with process.lock:
                    shared.adapters = [*(other for other in shared.adapters if other.span.end_time is None), node]

    def scope_at(self, node: Node) -> Scope | None:
        """The scope that code running under a span belongs to."""
        holder: Node | None = node
        for _ in range(MAX_DEPTH):
            if holder is None:
                break
            lane = holder.lanes.get(None) if holder.lanes else None
            if lane and lane.scope:
                return lane.scope
            if holder.is_agent():  # one that has made no call yet
                break
            holder = holder.parent
        return None

    def started(self, node: Node) -> None:
        role = node.started_as = node.role()
        if node.library_dialect and node.library_dialect.outermost_is_agent:
            node.presumed_agent = node.parent is None or node.parent.library_dialect is not node.library_dialect
        if (role != "model" and role != "tool") or names.ORIGIN in node.attributes:
            return
        holder, step = self._holder(node)
        if holder is None:
            return
        if role == "model":
            self._model_began(self._lane(holder, node.dialect.hints(node.span.name, node.attributes)))
            return
        lane = holder.lane()
        with process.lock:
            alone = lane.in_flight == 0 and node.span.start_time >= lane.busy_until_ns
            lane.overlaps += alone
            lane.in_flight += 1
            node.overlap = lane, lane.overlaps
        scope = lane.scope
        if alone and scope and step is None and scope.turn_id == ("overlap", lane.overlaps - 1):
            scope.close_turn()

    def ending(self, node: Node, end_ns: int) -> None:
        """The span is about to end, and can still be stamped."""
        role = node.role()
        if names.ORIGIN in node.attributes:  # the guard's, or one that another processor has counted
            if role == "tool":
                self._remember(node, (node.attributes.get(names.TOOL, ""), None), "", end_ns)
        elif role == "tool":
            self._tool_ended(node, end_ns)
        elif role == "model":
            self._model_ended(node)
        elif role == "step":
            self._step_ended(node, end_ns)
        elif role == "agent" and not node.lanes and not node.common().guarded:
            node.lane()
        if node.lanes:
            self._finish(node, role)

    def _tool_ended(self, node: Node, end_ns: int) -> None:
        span, dialect = from_sdk(node.span, node.attributes), node.dialect
        span.end_ns = end_ns
        if node.overlap:
            with process.lock:
                node.overlap[0].in_flight -= 1
        holder, step = self._holder(node)
        use = dialect.use(span)
        if self._is_copy(node, holder, use, span):
            return
        hints = dialect.hints(span.name, span.attributes)
        lane = self._lane(holder or node, hints)
        scope = lane.scope or self._open_scope(lane, hints.agent)
        if len(lane.seen) < _MAX_SEEN_CALLS:
            lane.seen.append((use.tool, use.call_id))

        observed, wrote = NOTHING_OBSERVED, None
        if scope.probes:
            observed = scope.probes.observe()
            if observed.writes is not None and scope.writes_seen is not None:
                wrote, scope.writes_seen = observed.writes > scope.writes_seen, observed.writes
        call = call_of(use, span, scope.policy, observed.state_fp, wrote, observed.pending)
        stamp(node.span, self._record(scope, call, self._turn_id(node, lane, step, hints, span)))
        if call.key is None and call.kind != "ignore" and not call.only_sleeps and observed.state_fp is not None:
            health.warn_once(
                "blind",
                f"detection is blind on {use.tool!r}: its span's arguments or result are missing, redacted or cut "
                f"at the attribute length limit; {dialect.capture_switch}, or use watch() or an adapter",
            )
        if len(self.nodes) * 2 > self.max_open_spans:
            self._touch(holder)

    def _turn_id(self, node: Node, lane: Lane, step: Node | None, hints: Hints, span: RawSpan) -> object:
        if hints.turn is not None:
            return "hint", hints.turn
        if step is not None:
            return step
        if lane.models:
            return "model", lane.models
        with process.lock:
            if node.overlap is None and span.start_ns >= lane.busy_until_ns:
                lane.overlaps += 1
            lane.busy_until_ns = max(lane.busy_until_ns, span.end_ns)
            return "overlap", node.overlap[1] if node.overlap else lane.overlaps

    def _is_copy(self, node: Node, holder: Node | None, use: ToolUse, span: RawSpan) -> bool:
        """Whether the call is, or will be, counted through another span."""
        if holder is not None and holder.role() == "tool":
            outer = holder.dialect.use(from_sdk(holder.span)).tool
            if outer.endswith(use.tool):  # as an MCP server's span is, inside the agent's own
                return True
        shared = node.common()
        shared.has_calls = True
        if shared.guarded and (
            self._under_adapter(node) or shared.recent.get((use.tool, None), ("", 0))[1] > span.start_ns
        ):
            return True
        if use.call_id is None:
            return False
        library, ended_ns = shared.recent.get((use.tool, use.call_id), (span.library, 0))
        if library != span.library and ended_ns >= span.start_ns:
            return True
        self._remember(node, (use.tool, use.call_id), span.library, span.end_ns)
        return False

    @staticmethod
    def _under_adapter(node: Node) -> bool:
        start_ns = node.span.start_time
        spans = (adapter.span for adapter in node.common().adapters)
        return any(span.start_time <= start_ns <= (span.end_time or start_ns) for span in spans)

    @staticmethod
    def _remember(node: Node, call: tuple[str, str | None], library: str, end_ns: int) -> None:
        recent = node.common().recent
        with process.lock:
            recent.pop(call, None)
            recent[call] = library, end_ns
            if len(recent) > _MAX_RECENT_CALLS:
                recent.popitem(last=False)

    def _record(self, scope: Scope, call: Call, turn_id: object) -> dict[str, Any]:
        if scope.must_halt and not scope.halted and scope.on_stall is None:
            health.warn_once(
                "unenforced",
                f"{scope.agent or 'an agent'} has stalled and goes on, since a processor cannot stop it; add its "
                'framework\'s adapter, call otel_stall.check() between turns, or set mode="observe"',
            )
        return scope.record(call, turn_id)

    def _model_began(self, lane: Lane) -> None:
        lane.models += 1
        # If the model asked for more calls than left spans, this span's input is about to tell of the rest.
        if lane.scope and lane.scope.origin != "adapter" and len(lane.seen) >= lane.requested:
            lane.scope.close_turn()
        if len(lane.seen) >= lane.requested:
            lane.seen, lane.requested = [], 0

    def _model_ended(self, node: Node) -> None:
        holder, _ = self._holder(node)
        if holder is None or self._under_adapter(node):
            return
        span, dialect = from_sdk(node.span, node.attributes), node.dialect
        hints = dialect.hints(span.name, span.attributes)
        lane = self._lane(holder, hints)
        if node.started_as != "model":
            self._model_began(lane)
        if lane.requested:
            ids = {call_id for _, call_id in lane.seen}
            tools = {tool for tool, call_id in lane.seen if call_id is None}
            missed = [use for use in dialect.replies(span) if use.call_id not in ids and use.tool not in tools]
            self._recover(node, lane, hints, missed, span.start_ns - 1)
            lane.seen = []
        lane.requested, lane.requests = dialect.calls_requested(span), dialect.requests(span)

    def _step_ended(self, node: Node, end_ns: int) -> None:
        holder, _ = node.holder()
        lane = holder.lanes.get(None) if holder and holder.lanes else None
        if lane is None or not lane.requests or self._under_adapter(node):
            return
        requests, lane.requests = lane.requests, []
        span = from_sdk(node.span)
        error = error_text(span) if span.failed else UNKNOWN
        if error is not UNKNOWN:
            tools = {tool for tool, _ in lane.seen}
            missed = [ToolUse(use.tool, use.args, error, failed=True) for use in requests if use.tool not in tools]
            self._recover(node, lane, Hints(), missed, end_ns)
            lane.seen, lane.requested = [], 0

    def _recover(self, node: Node, lane: Lane, hints: Hints, uses: list[ToolUse], at_ns: int) -> None:
        """Count calls that left no span as part of the open turn, give each a span, and close the turn."""
        shared = node.common()
        guard_counts = shared.guarded and any(call_id is None for _, call_id in shared.recent)
        stray = shared.has_calls and lane.scope is None and not lane.holder.is_agent()
        if uses and not guard_counts and not stray:
            scope = lane.scope or self._open_scope(lane, hints.agent)
            turn_id = scope.turn_id if scope.turn_is_open else object()
            for use in uses:
                scope.emit("stall.call", self._record(scope, recovered_call(use, at_ns, scope.policy), turn_id))
        if lane.scope:
            lane.scope.close_turn()

    def _holder(self, node: Node) -> tuple[Node | None, Node | None]:
        if node.parent is None and node.span.parent is not None:
            # The parent is in another process, or has ended. Its children still share a scope.
            context = node.span.parent
            with process.lock:
                stand_in = Node(NonRecordingSpan(context), {}, None, None)
                node.parent = self.nodes.setdefault((context.trace_id, context.span_id), stand_in)
        return node.holder()

    @staticmethod
    def _lane(holder: Node, hints: Hints) -> Lane:
        # A hinted sub-agent hangs on the outermost agent, since nothing tells which span in between is its own.
        while hints.scope is not None and not holder.presumed_agent and (above := _agent_above(holder)):
            if above.lanes and any(lane.policy for lane in above.lanes.values()):
                break
            holder = above
        return holder.lane(hints.scope)

    def _open_scope(self, lane: Lane, agent: str | None = None) -> Scope:
        holder = lane.holder
        own = holder.lane()
        above = holder if lane is not own else _agent_above(holder)
        outer_lane = above.lane() if above else None
        outer = outer_lane and (outer_lane.scope or self._open_scope(outer_lane, agent if above is holder else None))
        if lane is own and holder.role() == "agent":
            agent = holder.dialect.hints(holder.span.name, holder.attributes).agent or agent
        context = holder.span.get_span_context()
        is_root = getattr(holder.span, "parent", None) is None
        scope = Scope(
            outer.run if outer else new_run(context, is_root, text(holder.attributes.get(names.RUN_ID))),
            top=outer is None,
            agent=agent,
            policy=self._policy_at(holder),
            origin="processor",
            span=context,
            tracer=self.tracer or NoOpTracer(),
            probes=outer.probes if outer else None,
            on_stall=outer.on_stall if outer else self.on_stall,
        )
        with process.lock:
            lane.scope = lane.scope or scope
            return lane.scope

    def _policy_at(self, node: Node | None) -> Policy:
        while node is not None:
            if node.lanes and None in node.lanes and (policy := node.lanes[None].policy):
                return policy
            node = node.parent
        return self.policy

    def meet(self, span: Any) -> None:
        """Learn from the first span where spans go, and how they are sampled."""
        self.tracer = tracer_beside(span)
        warn_if_dropping(sampler_of(span))

    def _touch(self, node: Node | None) -> None:
        """A run that makes calls is not idle."""
        with process.lock:
            while node is not None:
                context = node.span.get_span_context()
                key = context.trace_id, context.span_id
                if key in self.nodes:
                    self.nodes.move_to_end(key)
                node = node.parent

    def _finish(self, node: Node, role: str) -> None:
        assert node.lanes is not None
        own = node.lanes.get(None)
        if role == "agent" and own and own.scope is None and not node.common().guarded and not _agent_above(node):
            self._open_scope(own)  # a run without calls must record its policy too, or tuning would be biased
        for lane in list(node.lanes.values()):
            scope = lane.scope
            if scope is None or scope.origin != "processor":
                continue
            if lane is own and role != "tool" and names.ORIGIN not in node.attributes:
                stamp(node.span, _closing_stamps(scope, node.span, node.dialect))
            else:
                scope.emit("stall.scope", scope.finish(Reason.PLAN_EXHAUSTED))
        node.lanes = None


def _closing_stamps(scope: Scope, span: Any, dialect: Dialect) -> dict[str, Any]:
    raw = from_sdk(span)
    stopped = scope.run.unenforced if span.status.status_code is StatusCode.ERROR else None
    ending = stopped.ending if stopped and stopped.halted and stopped.ending else dialect.ending(raw)
    stamps = scope.finish(ending)
    # What the application set comes first.
    return {
        name: value
        for name, value in stamps.items()
        if name not in (names.RUN_ID, names.REASON) or name not in raw.attributes
    }


def _agent_above(node: Node) -> Node | None:
    """The nearest ancestor that holds the run that this span's own scope is part of."""
    above, _ = node.holder()
    while above is not None and not above.is_agent():
        if above.parent is None:
            # A root that is no agent holds a run only for calls that have no agent above them.
            return None if node.is_agent() else above
        above, _ = above.holder()
    return above
