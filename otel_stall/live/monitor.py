"""Turns the starts and ends of frameworks' spans into calls of the right scope and turn.

`queries/views/2*.sql` places stored spans by the same steps.
"""

from collections import OrderedDict

from opentelemetry.trace import NonRecordingSpan, Span

from otel_stall.dialects.base import NO_HINTS, Hints, ToolUse, error_text
from otel_stall.dialects.calls import call_of, recovered_call
from otel_stall.dialects.registry import dialect_of_attributes
from otel_stall.dialects.shortcuts import usual_use
from otel_stall.dialects.span import SpanView
from otel_stall.live import health
from otel_stall.live.probes import probing
from otel_stall.live.scope import OnStall, Scope
from otel_stall.live.scopes import Scopes
from otel_stall.live.spans import stamp, start_of
from otel_stall.live.tree import Lane, Leaf, Node
from otel_stall.rule import names
from otel_stall.rule.call import Call, begin_call, finish_call
from otel_stall.rule.fingerprint import UNKNOWN
from otel_stall.rule.policy import Policy, for_tool


class Monitor:
    """The live runs of one processor. Past `max_open_spans`, the span that has been idle longest is forgotten."""

    def __init__(self, policy: Policy, on_stall: OnStall | None, max_open_spans: int) -> None:
        self.policy, self.on_stall, self.max_open_spans = policy, on_stall, max_open_spans
        self._crowded = max_open_spans // 2
        self.scopes = Scopes(policy, on_stall)
        self.nodes: OrderedDict[int | None, Node | Leaf] = OrderedDict()
        """By span id."""

    def evict(self) -> Node:
        node = self.nodes.popitem(last=False)[1].as_node()
        if node.started_in:
            node.started_in.in_flight.discard(node)
        if node.lanes and any(lane.scope for lane in node.lanes.values()):
            health.count(health.EVICTIONS)
            health.warn_once(
                "eviction",
                f"more than {self.max_open_spans:,} spans are open, so the runs that were idle longest are "
                "forgotten; end your spans, or raise max_open_spans",
            )
        return node

    def adopt(self, span: Span, scope: Scope, policy: Policy) -> None:
        """Let a guard's scope stand for its span, so that the tool spans under it are counted there."""
        node = self._node_of(span)
        if node is not None:
            lane = node.lane()
            lane.scope, lane.policy, lane.copies.guarded = scope, policy, True
            if scope.origin == "adapter":
                lane.copies.note_adapter(span)

    def scope_under(self, span: Span) -> Scope | None:
        """The scope that code running under a span belongs to."""
        node = self._node_of(span)
        while node is not None:
            lane = node.lanes.get(None) if node.lanes else None
            if lane and lane.scope:
                return lane.scope
            node = None if node.is_agent() else node.parent
        return None

    def started(self, node: Node) -> None:
        dialect, span, parent = node.dialect(), node.span, node.parent
        role = node.started_as = dialect.role(span.name, node.attributes)
        if dialect.outermost_is_agent:
            node.presumed_agent = parent is None or parent.library_dialect is not dialect
        if (role != "tool" and role != "model") or names.ORIGIN in node.attributes:
            return
        holder = parent if parent and parent.started_as == "agent" else self._holder(node)
        if holder is None:
            return
        if role == "tool":
            tool_began(node, holder.lane())
            return
        hinted = dialect.hints_scopes
        node.started_in = _lane(holder, dialect.hints(span.name, node.attributes)) if hinted else holder.lane()
        if not node.in_model:
            model_began(node.started_in)

    def ending(self, node: Node, end_ns: int) -> None:
        """The span is ending, and can still be stamped."""
        node.end_ns = end_ns
        lane = node.started_in
        if lane is not None:
            if node.overlap:
                lane.in_flight.discard(node)
            if node.is_usual and self._usual_tool_ended(node, lane):
                return
        role = node.role()
        if names.ORIGIN in node.attributes:  # the guard's, or one that another processor has counted
            if role == "tool" and node.attributes[names.ORIGIN] != "processor":
                node.root_copies().note_guarded_call(node.attributes.get(names.TOOL, ""), end_ns)
        elif role == "tool":
            self._tool_ended(node)
        elif role == "model":
            self._model_ended(node)
        elif role == "step":
            self._step_ended(node)
        if node.lanes or role == "agent":
            self.scopes.close(node, role)

    def _usual_tool_ended(self, node: Node, lane: Lane) -> bool:
        """A shortcut past `_tool_ended` for a usual call, right under an agent that has made calls before."""
        scope = lane.scope
        if (
            scope is None
            or node.lanes is not None
            or scope.probes is not None
            or scope.run.unenforced is scope
            or len(self.nodes) > self._crowded
            or (use := usual_use(node.read(), node.library_dialect)) is None
            or not isinstance(node.stamps, dict)
        ):
            return False
        if lane.requested and len(lane.seen) < lane.requested:
            lane.seen.append((use.tool, use.call_id))
        if not lane.copies.is_copy(use, node):
            rules = for_tool(scope.policy, use.tool)
            call = begin_call(use.tool, use.args, rules, None, node.start_ns)
            finish_call(call, use.args, use.result, rules, end_ns=node.end_ns)
            scope.record(call, _turn_id(node, lane, NO_HINTS), node.stamps)
        return True

    def _tool_ended(self, node: Node) -> None:
        attributes = node.attributes
        dialect = node.library_dialect or dialect_of_attributes(attributes)
        use = dialect.use(node.read())
        hints = dialect.hints(node.name, attributes) if dialect.hints_scopes else NO_HINTS
        lane = node.started_in
        if lane is None or hints.scope is not None or lane.holder is not node.parent:
            # Spans in between may have been given their roles since this one started.
            holder = self._holder(node) or node
            lane = _lane(holder, hints)
        else:
            holder = lane.holder
        if lane.requested and len(lane.seen) < lane.requested:
            lane.seen.append((use.tool, use.call_id))
        if holder.started_as != "agent" and _is_inner_copy(node, holder, use):
            return
        if lane.copies.is_copy(use, node):
            return
        scope = self.scopes.current(lane, lane.models)
        if scope is None:
            scope = self.scopes.open(lane, dialect.hints(node.name, attributes).agent)
        if scope.probes is None:
            call = call_of(use, node, scope.policy)
        elif probing.get():  # the application's snapshot function made this call
            return
        else:
            call = _observed_call(use, node, scope)
        if scope.run.unenforced is scope:
            _warn_unenforced(scope)
        stamp(node.span, scope.record(call, _turn_id(node, lane, hints), {}))
        if call.key is None and (use.args is UNKNOWN or use.result is UNKNOWN) and call.kind != "ignore":
            health.warn_once(
                "blind",
                f"detection is blind on {use.tool!r}: its span's arguments or result are missing, redacted or cut "
                f"at the attribute length limit; {dialect.capture_switch}, or use watch() or an adapter",
            )
        if len(self.nodes) > self._crowded:
            self._touch(holder)

    def _model_ended(self, node: Node) -> None:
        dialect, lane = node.dialect(), node.started_in
        if lane is None:
            holder = self._holder(node)
            if holder is None:
                return
            hints = dialect.hints(node.span.name, node.attributes)
            lane = _lane(holder, hints)
            lane.agent = lane.agent or hints.agent
            if not node.in_model:
                model_began(lane)
        if node.in_model or (lane.copies.guarded and lane.copies.under_adapter(node.span.start_time)):
            return
        requested = dialect.calls_requested(node.attributes)
        if lane.requested or requested:
            lane.copies.note_library(node.library)
            span = node.read()
            if lane.requested:
                ids = {call_id for _, call_id in lane.seen}
                missed = [use for use in dialect.replies(span) if use.call_id not in ids]
                missed = [use for use in missed if not lane.copies.is_recovered(use, node.library)]
                self._recover(lane, missed, span.start_ns - 1, lane.models - 1)
            lane.requested, lane.requests, lane.seen = requested, dialect.requests(span), []

    def _step_ended(self, node: Node) -> None:
        holder = node.holder()
        lane = holder.lanes.get(None) if holder and holder.lanes else None
        if lane is None or not lane.requests:
            return
        requests, lane.requests = lane.requests, ()
        span = node.read()
        error = error_text(span) if span.failed else UNKNOWN
        if error is not UNKNOWN:
            tools = {tool for tool, _ in lane.seen}
            missed = [ToolUse(use.tool, use.args, error, failed=True) for use in requests if use.tool not in tools]
            self._recover(lane, missed, node.end_ns, lane.models)
            lane.seen, lane.requested = [], 0

    def _recover(self, lane: Lane, uses: list[ToolUse], at_ns: int, models_before: int) -> None:
        """Count calls that left no span as part of the open turn, give each a span, and close the turn."""
        # A model client's own spans may stand outside the agent whose calls they show.
        stray = lane.copies.has_calls and lane.scope is None and not lane.holder.is_agent()
        if uses and not stray and not lane.copies.guarded_calls:
            scope = self.scopes.current(lane, models_before) or self.scopes.open(lane)
            turn_id = scope.turn_id if scope.turn_is_open else object()
            for use in uses:
                if scope.run.unenforced is scope:
                    _warn_unenforced(scope)
                scope.emit("stall.call", scope.record(recovered_call(use, at_ns, scope.policy), turn_id, {}))
        if lane.scope is not None and lane.scope.origin != "adapter":
            lane.scope.end_turn()

    def _node_of(self, span: Span) -> Node | None:
        found = self.nodes.get(span.get_span_context().span_id)
        return found.as_node() if found else None

    def _holder(self, node: Node) -> Node | None:
        if node.parent is None and node.span.parent is not None:
            # The parent is in another process, or has ended. Its children still share a scope.
            context = node.span.parent
            absent = Node(NonRecordingSpan(context), {}, None, "", wrapped=False)
            found = self.nodes.setdefault(context.span_id, absent).as_node()
            # A program that seeds `random` repeats ids, and a span that is its own ancestor would be walked for ever.
            node.parent = absent if found.is_within(node) else found
        return node.holder()

    def _touch(self, node: Node | None) -> None:
        """A run that makes calls is not idle."""
        while node is not None:
            try:  # noqa: SIM105 (contextlib.suppress costs more than the move)
                self.nodes.move_to_end(node.span.get_span_context().span_id)
            except KeyError:
                pass
            node = node.parent


def _lane(holder: Node, hints: Hints) -> Lane:
    # A hinted sub-agent hangs on the outermost agent, since nothing tells which span in between is its own.
    while hints.scope is not None and not holder.presumed_agent and (above := holder.agent_above()):
        if above.lanes and any(lane.policy for lane in above.lanes.values()):
            break
        holder = above
    return holder.lane(hints.scope)


def _is_inner_copy(node: Node, holder: Node, use: ToolUse) -> bool:
    """Whether a tool span lies inside another of the same call, as an MCP server's does inside the agent's."""
    if holder is node or holder.role() != "tool":
        return False
    return holder.dialect().use(holder.read()).tool.endswith(use.tool)


def _observed_call(use: ToolUse, span: SpanView, scope: Scope) -> Call:
    assert scope.probes is not None
    observed = scope.probes.observe()
    wrote = scope.wrote(scope.writes_seen, observed.writes)
    state_fp = None if scope.probes.writes and observed.writes is None else observed.state_fp
    return call_of(use, span, scope.policy, state_fp, wrote, observed.pending)


def _turn_id(node: Node, lane: Lane, hints: Hints) -> object:
    """The framework's hint, else a step's span, else the model call before, else (below zero) the overlap."""
    if hints.turn is not None:
        return "hint", hints.turn
    if node.step is not None:
        return node.step
    if lane.models:
        return "model", lane.models
    if not node.overlap and node.start_ns >= lane.busy_until_ns:
        lane.overlaps += 1
    if node.end_ns > lane.busy_until_ns:
        lane.busy_until_ns = node.end_ns
    return -(node.overlap or lane.overlaps)


def _warn_unenforced(scope: Scope) -> None:
    if not scope.halted and scope.on_stall is None:
        health.warn_once(
            "unenforced",
            f"{scope.agent or 'an agent'} has stalled and goes on, since a processor cannot stop it; add its "
            'framework\'s adapter, call otel_stall.check() between turns, or set mode="observe"',
        )


def tool_began(node: Node, lane: Lane) -> None:
    """Where no model call or step marks the turns, a call that overlaps no other starts one."""
    node.started_as, node.started_in = "tool", lane
    if lane.models or node.step is not None:
        return
    lane.in_flight.add(node)
    if len(lane.in_flight) != 1 or start_of(node.span) < lane.busy_until_ns:
        node.overlap = lane.overlaps = lane.overlaps or 1
        return
    previous = lane.overlaps
    node.overlap = lane.overlaps = previous + 1
    if lane.scope is not None and lane.scope.turn_id == -previous:
        lane.scope.end_turn()


def model_began(lane: Lane) -> None:
    lane.models += 1
    # If the model asked for more calls than left spans, this span's input is about to tell of the rest.
    if lane.requested:
        if len(lane.seen) < lane.requested:
            return
        lane.requested = 0
    if lane.scope is not None and lane.scope.origin != "adapter":
        lane.scope.end_turn()
