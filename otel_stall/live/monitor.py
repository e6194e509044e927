"""Turns the starts and ends of frameworks' spans into calls of the right scope and turn.

`queries/views/2*.sql` places stored spans by the same steps, and `19_loose_traces.sql` finds those that need it.
"""

from opentelemetry.trace import Span

from otel_stall.dialects.base import NO_HINTS, Attributes, Dialect, Hints, Role, ToolUse, error_text
from otel_stall.dialects.calls import call_of, recovered_call
from otel_stall.dialects.genai import OUTPUT, REQUEST
from otel_stall.dialects.openinference import SPAN_KIND
from otel_stall.dialects.registry import dialect_of_attributes
from otel_stall.dialects.shortcuts import nothing_unusual_in, usual_use
from otel_stall.dialects.span import SpanView
from otel_stall.live import health
from otel_stall.live.open_spans import OpenSpans
from otel_stall.live.probes import probing
from otel_stall.live.scope import OnStall, Scope
from otel_stall.live.scopes import Scopes
from otel_stall.live.spans import has_failed, stamp, start_of
from otel_stall.live.tree import Lane, Node
from otel_stall.rule import names
from otel_stall.rule.call import Call, begin_call, finish_call
from otel_stall.rule.fingerprint import UNKNOWN
from otel_stall.rule.policy import Policy, for_tool

_MARK_AT = REQUEST.index("_")


class Monitor(OpenSpans):
    """The live runs of one processor."""

    def __init__(self, policy: Policy, on_stall: OnStall | None, max_open_spans: int) -> None:
        super().__init__(max_open_spans)
        self.policy, self.on_stall = policy, on_stall
        self._crowded = max_open_spans // 2
        self.scopes = Scopes(policy, on_stall)

    def adopt(self, span: Span, scope: Scope, policy: Policy) -> None:
        """Let a guard's scope stand for its span, so that the tool spans under it are counted there."""
        node = self.node_at(span.get_span_context().span_id)
        if node is not None:
            lane = node.lane()
            lane.scope, lane.policy, lane.copies.guarded = scope, policy, True
            if scope.origin == "adapter":
                lane.copies.note_adapter(span)

    def scope_under(self, span: Span) -> Scope | None:
        """The scope that code running under a span belongs to."""
        node = self.node_at(span.get_span_context().span_id)
        while node is not None:
            lane = node.lanes.get(None) if node.lanes else None
            if lane and lane.scope:
                return lane.scope
            node = None if node.is_agent() else node.parent
        return None

    def started(self, node: Node, role: Role | None) -> None:
        """`role` is `None` for a span that may have stamps, or whose dialect may give hints."""
        hints, parent = NO_HINTS, node.parent
        if role is None:
            attributes = node.attributes
            dialect = node.library_dialect or dialect_of_attributes(attributes)
            role = node.started_as = dialect.role(node.span.name, attributes)
            if dialect.outermost_is_agent:
                node.presumed_agent = parent is None or parent.library_dialect is not dialect
            if role == "other" or names.ORIGIN in attributes:
                return
            if role == "model" and dialect.hints_scopes:
                hints, parent = dialect.hints(node.span.name, attributes), None
        if role == "tool":
            if lane := (parent and parent.lane_of_children) or self.lane_above(node):
                tool_began(node, lane)
        elif role == "model":
            lane = node.started_in = (parent and parent.lane_of_children) or self.lane_above(node, hints)
            if lane and not node.in_model:
                model_began(lane)

    def ending(self, node: Node, end_ns: int) -> None:
        node.end_ns, role = end_ns, node.started_as
        if node.overlap and node.started_in:
            node.started_in.in_flight.discard(node)
        elif role == "other":
            role = node.role()
        if names.ORIGIN in node.attributes:  # the guard's, or one that another processor has counted
            if role == "tool" and node.attributes[names.ORIGIN] != "processor":
                node.root_copies().note_guarded_call(node.attributes.get(names.TOOL, ""), end_ns)
        elif role == "tool":
            self._tool_ended(node.read())
        elif role == "model":
            self._model_ended(node)
        elif role == "step":
            self._step_ended(node)
        if node.lanes or role == "agent":
            self.scopes.close(node, role)

    def _tool_ended(self, node: Node) -> None:
        lane, dialect, hints = node.started_in, node.library_dialect, NO_HINTS
        if dialect is not None or (use := usual_use(node)) is None:
            dialect = dialect or dialect_of_attributes(node.attributes)
            use = dialect.use(node)
            if dialect.hints_scopes:
                hints = dialect.hints(node.name, node.attributes)
                lane = lane if hints.scope is None else None
        if lane is None or (holder := lane.holder) is not node.parent:
            # Spans in between may have been given their roles since this one started.
            holder = self.holder_of(node) or node
            lane = self.lane_in(holder, hints)
        if lane.requested and len(lane.seen) < lane.requested:
            lane.seen.append((use.tool, use.call_id))
        held_by = holder.started_as
        if (held_by != "agent" and _is_inner_copy(node, holder, use)) or lane.copies.is_copy(use, node):
            return
        scope = lane.scope if held_by == "agent" else self.scopes.current(lane, lane.models)
        if scope is None:
            scope = self.scopes.open(lane, node.dialect().hints(node.name, node.attributes).agent, node)
        if scope.probes is not None:
            if probing.get():  # the application's snapshot function made this call
                return
            call = _observed_call(use, node, scope)
        elif dialect is None:
            rules = for_tool(scope.policy, use.tool)
            call = begin_call(use.tool, use.args, rules, None, node.start_ns)
            finish_call(call, use.args, use.result, rules, end_ns=node.end_ns)
        else:
            call = call_of(use, node, scope.policy)
        if scope.run.unenforced is scope:
            _warn_unenforced(scope)
        if type(node.stamps) is dict and node.stamps:
            scope.record(call, _turn_id(node, lane, hints), node.stamps)
        else:
            stamp(node.span, scope.record(call, _turn_id(node, lane, hints), {}))
        if call.key is None:
            _warn_if_blind(node, use, call)
        if len(self.nodes) > self._crowded:
            self.touch(holder)

    def _model_ended(self, node: Node) -> None:
        attributes, lane = node.attributes, node.started_in
        if lane is None:
            hints = node.dialect().hints(node.span.name, attributes)
            lane = self.lane_above(node, hints)
            if lane is None:
                return
            lane.agent = lane.agent or hints.agent
            if not node.in_model:
                model_began(lane)
        if node.in_model or model_ended(lane, attributes, node.library, node.library_dialect):
            return
        if lane.copies.guarded and lane.copies.under_adapter(node.span.start_time):
            return
        dialect = node.dialect()
        requested = dialect.calls_requested(attributes)
        if lane.requested:
            lane.copies.note_library(node.library)
            ids = {call_id for _, call_id in lane.seen}
            missed = [use for use in dialect.replies(node.read()) if use.call_id not in ids]
            missed = [use for use in missed if not lane.copies.is_recovered(use, node.library)]
            self._recover(lane, missed, node.start_ns - 1, lane.models - 1)
        elif not requested:
            return
        _note_requests(lane, requested, attributes, node.library, dialect)

    def _step_ended(self, node: Node) -> None:
        lane = node.parent and node.parent.lane_of_children
        if lane is None:
            holder = node.holder()
            lane = holder.lanes.get(None) if holder and holder.lanes else None
        if lane is None or lane.response is None:
            return
        (dialect, response), lane.response = lane.response, None
        if has_failed(node.span) and (error := error_text(node.read())) is not UNKNOWN:
            requests = dialect.requests(response, node.value_limit)
            if not requests:
                return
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


def _warn_if_blind(node: Node, use: ToolUse, call: Call) -> None:
    if (use.args is UNKNOWN or use.result is UNKNOWN) and call.kind != "ignore":
        health.warn_once(
            "blind",
            f"detection is blind on {use.tool!r}: its span's arguments or result are missing, redacted or cut "
            f"at the attribute length limit; {node.dialect().capture_switch}, or use watch() or an adapter",
        )


def _warn_unenforced(scope: Scope) -> None:
    if not scope.halted and scope.on_stall is None:
        health.warn_once(
            "unenforced",
            f"{scope.agent or 'an agent'} has stalled and goes on, since a processor cannot stop it; add its "
            'framework\'s adapter, call otel_stall.check() between turns, or set mode="observe"',
        )


def tool_began(node: Node, lane: Lane) -> None:
    """Where no model call or step marks the turns, a call that overlaps no other starts one."""
    node.started_in = lane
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


def model_ended(lane: Lane, attributes: Attributes, library: str, dialect: Dialect | None) -> bool:
    """A shortcut past `Monitor._model_ended`, which is needed after all if this is false.

    `dialect` is that of the span's library, if it has one.
    """
    if lane.requested:  # some calls may have to be recovered
        return False
    if dialect is not None:
        requested = dialect.calls_requested(attributes)
    elif SPAN_KIND in attributes or type(output := attributes.get(OUTPUT, "")) is not str:
        return False
    elif (mark := output.find("_")) < 0:  # one character is found many times faster, and prose seldom has this one
        return True
    else:
        requested = output.count(REQUEST, mark - _MARK_AT if mark > _MARK_AT else 0)
    if requested:
        if lane.copies.guarded or (names.ORIGIN in attributes if dialect else not nothing_unusual_in(attributes)):
            return False
        _note_requests(lane, requested, attributes, library, dialect)
    return True


def _note_requests(lane: Lane, requested: int, attributes: Attributes, library: str, dialect: Dialect | None) -> None:
    lane.copies.note_library(library)
    lane.requested, lane.seen = requested, []
    lane.response = (dialect, dialect.response(attributes)) if dialect and dialect.fails_steps else None
