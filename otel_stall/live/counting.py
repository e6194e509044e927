"""Counts the calls that the placer has placed, and stamps their spans."""

from typing import Any, cast

from opentelemetry.trace import NoOpTracer, Tracer

from otel_stall.config import latest
from otel_stall.dialects.values import text
from otel_stall.live import health
from otel_stall.live.nodes import Node
from otel_stall.live.scope import LiveScope, OnStall, new_run
from otel_stall.live.spans import from_sdk
from otel_stall.placing import doubts, places
from otel_stall.placing.turns import Listener
from otel_stall.rule import names
from otel_stall.rule.call import Call, joined
from otel_stall.rule.policy import Policy, for_agent, signals_of
from otel_stall.rule.reasons import Reason


class Counting(Listener):
    """Gives each of the placer's scopes a live `LiveScope`, as its `state`, when it first needs one."""

    tracer: Tracer | None = None
    """Where our own spans go; learnt from the first span."""

    def __init__(self, policy: Policy, on_stall: OnStall | None) -> None:
        self._policy, self._on_stall = policy, on_stall

    def policy_of(self, branch: places.Branch) -> Policy:
        return for_agent(self._policy_of_run(branch), branch.agent)

    def _policy_of_run(self, branch: places.Branch) -> Policy:
        """A run keeps the policy that it began with, though its file may have changed since."""
        branch = branch.outermost
        if branch.state is None:
            guard = guard_of(branch)
            branch.state = guard[1] if guard else latest(self._policy)
        return cast(Policy, branch.state)

    def call_placed(self, scope: places.Scope, placed: places.PlacedCall) -> None:
        live, node = self.live(scope), cast(Node | None, placed.span)
        call: Call = node.call.source if node and node.call else None  # type: ignore[assignment]
        if placed.result and placed.takes_from_messages:
            call = joined(placed.request.source if placed.request else None, call, placed.result.source)
        is_unenforced = live.run.unenforced is live or (live.origin == "guard" and live.must_halt)
        if is_unenforced and not live.halted and live.on_stall is None:
            health.warn_once(
                "unenforced",
                f"{live.agent or 'an agent'} has stalled and goes on, since a processor cannot stop it; add its "
                'framework\'s adapter, call otel_stall.check() between turns, or set mode="observe"',
            )
        teller = node or cast(Node, placed.turn.model)
        stamps = {names.PLACED_BY: placed.evidence, **self.view(scope, teller, placed.turn.was_reopened)}
        if node is None:
            live.has_calls_without_spans = True
            live.emit(names.CALL_SPAN, live.record(call, placed.turn, stamps), teller.context)
        elif node.open is not None:
            node.open.stamp(live.record(call, placed.turn, stamps))
        else:  # its span has gone, with provisional stamps
            live.record(call, placed.turn, stamps, is_numbered=False)
        if call.key is None and None in (call.call_fp, call.result_fp) and not (call.kind == "ignore" or call.problem):
            switch = teller.dialect.capture_switch if teller.dialect else "record them"
            health.warn_once(
                "blind",
                f"detection is blind on {call.tool!r}: its arguments or result are missing, redacted or cut at the "
                f"attribute length limit; {switch}, or use watch() or an adapter",
            )

    def turn_closed(self, scope: places.Scope) -> None:
        scope.state.close_turn()

    def scope_ended(self, scope: places.Scope) -> None:
        holder, doubt = cast(Node, scope.branch.holder), doubt_of(scope)
        if holder.first_hand and scope is holder.branches[None].first:  # type: ignore[index]
            return
        if scope.state is None and not doubt and not (holder.role == "agent" and scope is holder.scope):
            return
        live = self.live(scope)
        stamps = self.view(scope, holder) | ({names.DOUBT: doubt} if doubt else {})
        span = holder.open if scope.key == holder.key and holder.role not in ("tool", "model") else None
        if span is None:
            if not holder.has_ended:
                live.emit(names.SCOPE_SPAN, live.finish(Reason.PLAN_EXHAUSTED) | stamps)
            return
        ending = Reason.PLAN_EXHAUSTED
        if span.failed and holder.dialect:
            stopped = live.run.unenforced
            ending = (stopped.ending if stopped and stopped.halted else None) or holder.dialect.ending(
                from_sdk(span.sdk)
            )
        stamps |= live.finish(ending)
        for name in (names.RUN_ID, names.REASON):
            if name in span.attributes:  # what the application set comes first
                del stamps[name]
        span.stamp(stamps)

    def live(self, scope: places.Scope) -> LiveScope:
        if scope.state is None:
            branch, holder = scope.branch, cast(Node, scope.branch.holder)
            if scope.top is not None:
                run = self.live(scope.top).run
            else:
                run_id = text(holder.open.attributes.get(names.RUN_ID)) if holder.open else None
                is_root = holder.parent is None and not (holder.tree.is_partial or holder.tree.is_cut)
                run = new_run(holder.context, is_root, run_id, scope.key)
            guard = guard_of(branch)
            scope.state = LiveScope(
                run,
                key=scope.key,
                agent=branch.agent,
                policy=self._policy_of_run(branch),
                origin="processor",
                span=holder.context,
                tracer=self.tracer or NoOpTracer(),
                on_stall=guard[0].on_stall if guard else self._on_stall,
            )
        return cast(LiveScope, scope.state)

    def model_stamps(self, scope: places.Scope) -> dict[str, Any]:
        """For a model's span, which is part of a run and is not counted."""
        branch, top = scope.branch, scope.run
        policy = self.policy_of(branch)
        return {
            names.ORIGIN: "processor",
            names.ROLE: "model",
            names.RUN: top.state.run.key if top.state else top.key,
            names.SCOPE: scope.key,
            names.MAX_STALLS: policy.max_stalls,
            **({names.AGENT: branch.agent} if branch.agent else {}),
            **({names.SIGNALS: signals} if (signals := signals_of(policy)) else {}),
        }

    @staticmethod
    def view(scope: places.Scope, node: Node, is_late: bool = False) -> dict[str, Any]:
        """Says whether the store has to place the trace again, because this process saw only a part, or too late."""
        holder = cast(Node, scope.branch.holder)
        if node.tree.is_cut:  # the store could not know of the fork
            return {}
        is_partial = holder.tree.is_partial and guard_of(scope.branch) is None
        return {names.PROVISIONAL: is_late or is_partial or holder.has_ended or holder.tree is not node.tree}


def guard_of(branch: places.Branch) -> tuple[LiveScope, Policy] | None:
    """The `watch` that a branch runs in. Its policy and its probes hold for everything inside it."""
    return cast(Node, branch.outermost.holder).guard


def doubt_of(scope: places.Scope) -> str | None:
    """The doubt of the run that a scope stands for. Each kind is logged once."""
    doubt = None if scope.top else doubts.doubt_of(scope)
    if doubt:
        health.warn_once(doubt, f"loops may be missed: {doubts.ADVICE[doubt]}")
    return doubt
