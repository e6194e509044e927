"""An agent's invocation seen first-hand: the part of the guard that `watch` and the adapters share.

No method raises for a fault of the detector or of tracing; only `enforce` and `close_turn` raise at all.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Span, StatusCode, TracerProvider

from otel_stall.config import PolicyFile, latest
from otel_stall.errors import InputError
from otel_stall.live import health, metrics
from otel_stall.live.nested_scopes import NestedScopes
from otel_stall.live.previews import Previews, preview_stamps, text_of
from otel_stall.live.probes import NOTHING_OBSERVED, Observed, Probes
from otel_stall.live.processor import monitor_of
from otel_stall.live.report import AgentStalled, Report, RunLimitReached
from otel_stall.live.scope import LiveScope, OnStall, new_run
from otel_stall.live.spans import LIBRARY, stamp
from otel_stall.rule import names, notices
from otel_stall.rule.call import Call, begin_call, finish_call
from otel_stall.rule.fingerprint import UNKNOWN
from otel_stall.rule.policy import Kind, Policy, for_tool
from otel_stall.rule.reasons import Reason, ending_of_error

current: ContextVar[Recorder | None] = ContextVar("otel_stall_recorder", default=None)


def current_recorder() -> Recorder | None:
    """The recorder whose code is running. One that starts meanwhile is a sub-agent of the same run.

    A task or an abandoned generator can carry a recorder past its end, and a forked worker keeps one for ever.
    """
    recorder = current.get()
    return recorder if recorder and not recorder.finished and recorder.pid == health.process.pid else None


def policy_in_force(provider: TracerProvider | None) -> Policy:
    """For a guard that was given none: the processor's, or else the environment's."""
    monitor = monitor_of(provider or trace.get_tracer_provider())
    return monitor.policy if monitor else _default_policy()


@functools.cache
def _default_policy() -> Policy:
    return PolicyFile(on_error=_observe_only).current()


def _observe_only(error: InputError) -> Policy:
    """The broken file may well have said "observe"."""
    health.fault("policy", f"{error}; until that is put right, runs are observed and never stopped")
    return Policy(mode="observe")


@dataclass(slots=True, eq=False, repr=False)
class OpenCall:
    """A call that has begun and not ended."""

    call: Call
    args: object
    span: Span
    writes_before: int | None
    args_text: str | None
    """For a preview. The tool may go on to change `args`, such as by adding a credential."""


class Recorder:
    """Starts when it is made, and must be ended with `finish`.

    Its span is a child of `context`'s span, by default the current one. The calls that end between
    two `close_turn`s are one turn.
    """

    def __init__(
        self,
        agent: str | None,
        *,
        origin: str = "adapter",
        policy: Policy | None = None,
        probes: Probes | None = None,
        on_stall: OnStall | None = None,
        run_id: str | None = None,
        model: str | None = None,
        labels: Mapping[str, str] | None = None,
        parent: Recorder | None = None,
        context: Context | None = None,
        tracer_provider: TracerProvider | None = None,
        previews: Previews | None = None,
    ) -> None:
        is_told_parent, parent = parent is not None, parent or current_recorder()
        if parent is not None and parent.finished:
            parent = None
        run = parent.scope.run if parent else None
        if parent and not parent._is_in_trace(context):
            # Queries work trace by trace, so a run never lies in two.
            if is_told_parent or not trace.get_current_span(context).get_span_context().is_valid:
                context = trace.set_span_in_context(parent.span)
            else:
                run = None
        self.parent = parent if run else None
        self.last_work: object = None
        """For the adapters: the last invocation that has had its turn in this one."""
        self.has_left = False
        """Whether it has had its own turn, and is open only as the parent of those that follow."""
        # A `watch` around a framework's call speaks for the agent inside: it lends its options and gets the report.
        self._host: Recorder | None = parent._host if parent else None
        self._stands_for_host = False
        if parent and origin == "adapter" and parent.scope.origin == "guard" and not parent.in_block():
            self._host, self._stands_for_host = parent, True
            agent, probes = agent or parent.scope.agent, probes or parent.scope.probes
            on_stall = on_stall or parent.scope.on_stall
        self._previews: Previews = previews if previews is not None else parent._previews if parent else False
        self._nested = NestedScopes()
        self._provider: TracerProvider = tracer_provider or (
            parent._provider if parent else trace.get_tracer_provider()
        )
        monitor = self._monitor = monitor_of(self._provider)
        self._given: Policy = policy or (parent and parent._given) or policy_in_force(self._provider)
        # A run keeps the policy that it began with, though its file may have changed since.
        self._policy: Policy = parent._policy if parent and parent._given is self._given else latest(self._given)
        self._tracer = self._provider.get_tracer(LIBRARY)
        self._turn = 0
        self.pid = health.process.pid
        self.finished: bool = False
        self.outcome: str | None = None
        """"success" or "failure", if the application knows by the time the recorder ends."""

        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent, names.MODEL: model}
        attributes |= {names.LABEL_PREFIX + name: str(value) for name, value in (labels or {}).items()}
        is_root = not trace.get_current_span(context).get_span_context().is_valid
        self.span: Span = self._start_span(f"invoke_agent {agent or ''}".rstrip(), attributes, origin, context)
        span_context = self.span.get_span_context()
        own_run = run or new_run(span_context, is_root, None if run_id is None else str(run_id))
        self.scope: LiveScope = LiveScope(
            own_run,
            key=None if run else own_run.key,
            agent=agent,
            policy=self._policy,
            origin=origin,
            span=span_context,
            tracer=self._tracer,
            probes=probes,
            on_stall=on_stall or (monitor.on_stall if monitor else None),
        )
        if self._host:
            self._host._nested.arrive(self.scope)
        if monitor:
            monitor.adopt(self.span, self.scope, self._policy)
        else:
            metrics.publish()

    def in_block(self) -> bool:
        """Whether a `watch` has a call or a turn of its own open."""
        return False

    def begin_call(
        self,
        tool: str,
        args: object,
        *,
        kind: Kind | None = None,
        call_id: str | None = None,
        context: Context | None = None,
        implementation: int = 0,
    ) -> OpenCall:
        """Fingerprint the arguments, which the tool may go on to change, and start the call's span."""
        scope, start_ns = self.scope, time.time_ns()
        rules = for_tool(scope.policy, tool)
        try:
            call = begin_call(tool, args, rules, kind, start_ns, implementation)
        except Exception as error:  # an argument's own code ran, and failed
            health.fault("fingerprint", f"the arguments of {tool!r} cannot be read, so the call is blind", error)
            call = begin_call(tool, UNKNOWN, rules, kind, start_ns)
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id}
        if context is None or not self._is_in_trace(context):
            context = trace.set_span_in_context(self.span)
        writes_before = scope.probes.count_writes() if scope.probes else None
        span = self._start_span(f"execute_tool {tool}", attributes, scope.origin, context, start_ns)
        args_text = text_of(args, rules.ignore_args) if self._wants_previews(span) else None
        return OpenCall(call, args, span, writes_before, args_text)

    def end_call(
        self,
        opened: OpenCall,
        result: object = UNKNOWN,
        *,
        error: BaseException | None = None,
        failed: bool = False,
        generic_error: bool = False,
        pending: bool = False,
        observed: Observed | None = None,
    ) -> None:
        """Count the call in the open turn and end its span.

        A call that failed has an `error`, or `failed` and the error's text as its `result`. Async code passes
        `observed=await recorder.observe_async()`.
        """
        end_ns = opened.call.end_ns = time.time_ns()
        preview = None
        if self._wants_previews(opened.span):
            preview = functools.partial(preview_stamps, self._previews, opened.args_text, result, error)
        try:
            self._finish_call(opened, result, error, failed, generic_error, pending, observed)
        finally:  # after an interrupt, the call is blind
            stamps = self.scope.record(opened.call, self._turn, {}, if_repeated=preview)
            self._end_span(opened.span, stamps, error, failed, end_ns)

    def _wants_previews(self, span: Span) -> bool:
        return self._previews is not False and span.is_recording()

    def _finish_call(
        self,
        opened: OpenCall,
        result: object,
        error: BaseException | None,
        failed: bool,
        generic_error: bool,
        pending: bool,
        observed: Observed | None,
    ) -> None:
        scope, call = self.scope, opened.call
        if observed is None:
            observed = scope.probes.observe() if scope.probes else NOTHING_OBSERVED
        state_fp, wrote = observed.state_fp, scope.wrote(opened.writes_before, observed.writes)
        if wrote is None and scope.probes and scope.probes.writes:
            state_fp = None
        if error is not None and not isinstance(error, Exception):
            state_fp = None  # a cancelled call never gave the model an answer to learn from
        try:
            if error is not None:
                message = str(error)
                result, failed, generic_error = f"{type(error).__name__}: {message}", True, not message
            finish_call(
                call,
                opened.args,
                result,
                for_tool(scope.policy, call.tool),
                failed=failed,
                generic_error=generic_error,
                state_fp=state_fp,
                wrote=wrote,
                pending=pending or observed.pending,
                explicit=scope.origin == "guard",
                end_ns=call.end_ns,
            )
        except Exception as problem:  # the result's own code ran, and failed
            health.fault("fingerprint", f"the result of {call.tool!r} cannot be read, so the call is blind", problem)
        if call.call_fp and not (call.key or call.problem) and state_fp is not None and result is UNKNOWN:
            health.warn_once(
                "blind", f"the call of {call.tool!r} is blind; set call.result, or give watch() a state= function"
            )

    async def observe_async(self) -> Observed:
        return await self.scope.probes.observe_async() if self.scope.probes else NOTHING_OBSERVED

    def record_model_call(
        self,
        model: str | None,
        input_tokens: int | None,
        output_tokens: int | None,
        start_ns: int | None = None,
        cached_tokens: int | None = None,
    ) -> None:
        """Note a model call that has just ended. Call this before its tools begin.

        Input includes what was read from or written to a cache, and output includes reasoning. `cached_tokens` is
        the part of the input that was read from a cache.
        """
        # Not under the `gen_ai.usage` names: other back ends would add them to the framework's own.
        usage = {names.MODEL: model, names.INPUT_TOKENS: input_tokens, names.OUTPUT_TOKENS: output_tokens}
        usage[names.CACHED_TOKENS] = cached_tokens
        span = self._start_span("stall.model", usage, self.scope.origin, trace.set_span_in_context(self.span), start_ns)
        stamps = self.scope.stamps("model")
        if self.scope.origin == "guard" and self._monitor and self._monitor.repeats_usage(self.span, output_tokens):
            stamps[names.PLACED_BY] = "copy"
        self._end_span(span, stamps)

    def close_turn(self, enforce: bool = True, halt: bool = True) -> None:
        """Make the open turn's count final, and raise `AgentStalled` if the run must stop.

        A caller that stops the run in another way passes `enforce=False`, reads `scope.must_halt`,
        and then calls `scope.halt()`. One that may yet let the run go on also passes `halt=False`.
        """
        self._turn += 1
        self.scope.close_turn(enforced=halt)
        if enforce:
            self.scope.enforce()

    def report(self) -> Report:
        """The scope's report, with the calls of the adapters that ran under it."""
        return self._nested.added_to(self.scope.report())

    def nudge(self) -> str | None:
        """What to tell the model about the turn that has just closed, if the policy wants it told."""
        scope = self.scope
        return notices.nudge_for(scope.last.reason, scope.last.stalls, scope.last_tools, scope.policy)

    @contextlib.contextmanager
    def active(self, span: Span | None = None) -> Iterator[None]:
        """Make this the `current` recorder, and `span` the current span, as around a tool's execution."""
        leave = self.enter(span)
        try:
            yield
        finally:
            leave()

    def enter(self, span: Span | None = None) -> Callable[[], None]:
        """As `active`, for code with no block to wrap. Returns the function that undoes it."""
        token = current.set(self)
        otel_token = otel_context.attach(trace.set_span_in_context(span)) if span is not None else None

        def leave() -> None:
            # An async generator may be closed in another context than it started in; there is then nothing to undo.
            with contextlib.suppress(ValueError, RuntimeError):
                current.reset(token)
                if otel_token is not None:
                    otel_context.detach(otel_token)

        return leave

    def finish(self, error: BaseException | None = None, ending: Reason | None = None) -> None:
        """End the invocation and its span. The ending follows from `error` unless it is given."""
        if self.finished:
            return
        self.finished = True
        if isinstance(error, AgentStalled | RunLimitReached):
            ending = error.report.reason
        elif error is not None and ending is None:
            ending = ending_of_error(*(kind.__name__ for kind in type(error).__mro__))
        doubt = None
        try:
            doubt = self._monitor.release(self.span) if self._monitor else None
        except Exception as problem:
            health.bug("processor", problem)
        stamps = self.scope.finish(ending or self._nested.ending(self.scope) or Reason.PLAN_EXHAUSTED)
        if doubt:
            stamps[names.DOUBT] = doubt
        if self._host:
            self._host._nested.leave(self.scope, self._host.scope if self._stands_for_host else None)
        if self.outcome:
            stamps[names.OUTCOME] = self.outcome
        self._end_span(self.span, stamps, error, self.scope.halted)

    def record_outcome(self, outcome: str | None) -> None:
        """Once the recorder's span has ended, the outcome gets a span of its own beneath it."""
        self.outcome = outcome
        if not (self.finished and outcome):
            return
        # With no `stall.origin`, a receiver that does not know this span takes it for the trace's outcome.
        where = {names.RUN: self.scope.run.key, names.SCOPE: self.scope.key}
        span = self._start_span(names.OUTCOME, {}, None, trace.set_span_in_context(self.span))
        self._end_span(span, {**where, names.OUTCOME: outcome})

    def _is_in_trace(self, context: Context | None) -> bool:
        ours = self.span.get_span_context()
        return not ours.is_valid or trace.get_current_span(context).get_span_context().trace_id == ours.trace_id

    def _start_span(
        self,
        name: str,
        attributes: dict[str, Any],
        origin: str | None,
        context: Context | None,
        start_ns: int | None = None,
    ) -> Span:
        known = {key: value for key, value in {names.ORIGIN: origin, **attributes}.items() if value is not None}
        try:
            span = self._tracer.start_span(name, context, attributes=known, start_time=start_ns)
            if names.ORIGIN not in (getattr(span, "attributes", None) or ()):  # some samplers drop the attributes
                span.set_attributes(known)
            return span
        except Exception as error:  # older SDKs let a processor's error through
            health.fault("tracing", "a span could not be started", error)
            return INVALID_SPAN

    @staticmethod
    def _end_span(
        span: Span,
        stamps: dict[str, Any],
        error: BaseException | None = None,
        failed: bool = False,
        end_ns: int | None = None,
    ) -> None:
        if not span.is_recording():
            return
        try:
            if error is not None:
                stamps["error.type"] = type(error).__qualname__
            if failed or error is not None:
                span.set_status(StatusCode.ERROR)  # with no message, which could hold content
            stamp(span, stamps)
            span.end(end_ns)
        except Exception as problem:
            health.fault("tracing", "a span could not be ended", problem)
