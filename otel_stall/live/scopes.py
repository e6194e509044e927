"""Opens a scope for a lane of spans, inside the right run, and closes it when its span ends."""

from typing import Any

from opentelemetry.trace import NoOpTracer, Tracer

from otel_stall.dialects.span import from_sdk
from otel_stall.dialects.values import text
from otel_stall.live.health import process
from otel_stall.live.scope import OnStall, Scope, new_run
from otel_stall.live.spans import has_failed, stamp
from otel_stall.live.tree import Lane, Node
from otel_stall.rule import names
from otel_stall.rule.policy import Policy
from otel_stall.rule.reasons import Reason


class Scopes:
    tracer: Tracer | None = None
    """Where our own spans go; learnt from the first span."""

    def __init__(self, policy: Policy, on_stall: OnStall | None) -> None:
        self.policy, self.on_stall = policy, on_stall

    def current(self, lane: Lane, models_before: int) -> Scope | None:
        """The scope of a call that comes after so many of its lane's model calls, or `None` if one must be opened.

        Under a root that is no agent, nothing marks a user's messages. But a model call that led to no tool call was
        an answer, so what follows it starts afresh.
        """
        if models_before != lane.models_at_last_call:
            answered = models_before > lane.models_at_last_call + 1
            lane.models_at_last_call = models_before
            if answered and (scope := lane.scope) and _is_plain_root(lane):
                if lane.first_scope:
                    _end_without_span(scope)
                lane.first_scope, lane.scope = lane.first_scope or scope, None
        return lane.scope

    def open(self, lane: Lane, agent: str | None = None, ending: Node | None = None) -> Scope:
        holder = lane.holder
        hinted = lane is not holder.lane()
        above = holder if hinted else holder.agent_above()
        outer = lane.first_scope or (above and (above.lane().scope or self.open(above.lane(), ending=ending)))
        agent = agent or lane.agent
        if not hinted and holder.role() == "agent":
            agent = holder.dialect().hints(holder.span.name, holder.attributes).agent or agent
        context = holder.span.get_span_context()
        is_root = (holder is ending or holder.span.is_recording()) and holder.span.parent is None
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

    def close(self, node: Node, role: str) -> None:
        """End the scopes of a span that is about to end."""
        if role == "agent" and not node.root_copies().guarded and not node.lane().scope and not node.agent_above():
            # A run without calls must record its policy too, or tuning would be biased.
            self.open(node.lane(), ending=node)
        lanes, node.lanes, node.lane_of_children = node.lanes or {}, None, None
        for hint, lane in list(lanes.items()):
            if lane.first_scope and lane.scope:
                _end_without_span(lane.scope)
            scope = lane.first_scope or lane.scope
            if scope is None or scope.origin != "processor":
                continue
            if hint is None and role != "tool" and names.ORIGIN not in node.attributes:
                stamp(node.span, _closing_stamps(scope, node))
            else:
                _end_without_span(scope)

    def _policy_at(self, node: Node | None) -> Policy:
        while node is not None:
            if node.lanes and None in node.lanes and (policy := node.lanes[None].policy):
                return policy
            node = node.parent
        return self.policy


def _is_plain_root(lane: Lane) -> bool:
    holder = lane.holder
    return holder.parent is None and holder.role() == "other" and not holder.presumed_agent and lane is holder.lane()


def _end_without_span(scope: Scope) -> None:
    scope.emit("stall.scope", scope.finish(Reason.PLAN_EXHAUSTED))


def _closing_stamps(scope: Scope, node: Node) -> dict[str, Any]:
    ending = Reason.PLAN_EXHAUSTED
    if has_failed(node.span):
        stopped = scope.run.unenforced
        ending = (stopped.ending if stopped and stopped.halted else None) or node.dialect().ending(from_sdk(node.span))
    stamps = scope.finish(ending)
    for name in (names.RUN_ID, names.REASON):
        if name in node.attributes:  # what the application set comes first
            del stamps[name]
    return stamps
