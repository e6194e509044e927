"""The guard for an agent loop of one's own: it sees each call first-hand, emits its span, and stops the run."""

from __future__ import annotations

import functools
import inspect
import time
import weakref
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, Literal, Self, TypeVar, cast, overload

from opentelemetry import trace

from otel_stall.live import health
from otel_stall.live.health import came_from_signal_handler
from otel_stall.live.previews import Previews, check_previews
from otel_stall.live.probes import Observed, Probes, probing, refuse_async
from otel_stall.live.processor import scope_of_current_span
from otel_stall.live.recorder import Recorder, current, current_recorder
from otel_stall.live.report import AgentStalled, Report, RunLimitReached
from otel_stall.live.same_name_tools import SameNameTools
from otel_stall.live.scope import LiveScope
from otel_stall.messages import tokens_in
from otel_stall.rule.fingerprint import UNKNOWN
from otel_stall.rule.policy import KINDS, Kind, Policy
from otel_stall.rule.reasons import Reason

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Block:
    """A context manager that also serves in `async with`."""

    def _enter(self) -> None:
        raise NotImplementedError

    def _exit(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._enter()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._exit(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._exit(error)


class _GuardedRecorder(Recorder):
    """A recorder under `watch`: its turns are the blocks of `run.turn` and `run.call`, and it may have limits."""

    max_steps: int | None = None
    deadline_s: float | None = None
    calls_begun = 0
    has_own_stops = False
    """Whether the application gives the guard places to raise at: `check`, `run.call` or `run.turn`."""

    def __init__(self, agent: str, **options: Any) -> None:
        self.same_name_tools = SameNameTools()
        # Held weakly: an interrupt can keep a block from closing itself, and the turn would then never end.
        self._blocks: set[weakref.ref[_Block]] = set()
        super().__init__(agent, origin="guard", **options)
        self.scope.run.interrupt = _interrupt

    def in_block(self) -> bool:
        with health.process.lock:
            return any(block() is not None for block in self._blocks)

    def open_block(self, block: _Block, is_call: bool) -> None:
        if self.finished:
            raise RuntimeError("this run has ended; make calls inside its `with watch(...)` block")
        scope, self.has_own_stops = self.scope, True
        scope.enforce()
        with health.process.lock:
            if self.deadline_s is not None and time.monotonic() > self.deadline_s:
                scope.ending = scope.ending or Reason.TIMEOUT
            elif is_call and self.max_steps is not None and self.calls_begun >= self.max_steps:
                scope.ending = scope.ending or Reason.STEP_CAP
            if scope.ending is None:
                self.calls_begun += is_call
                self._blocks.add(weakref.ref(block))
                return
        raise RunLimitReached(scope.report())

    def close_block(self, block: _Block, error: BaseException | None) -> None:
        """The last block to close ends the turn, so calls that overlap share one."""
        with health.process.lock:
            self._blocks.discard(weakref.ref(block))
            last = not self.in_block()
        if last:
            self.close_turn(enforce=False)
            # A cancellation, an interrupt or a job's time limit must go on as what it is.
            if self.scope.must_halt and (
                error is None or (isinstance(error, Exception) and not came_from_signal_handler(error))
            ):
                self.scope.enforce()


class _Interrupt(BaseException):
    """Carries a stop from a model call up to `watch`. Instrumentations would swallow an `Exception`."""

    def __init__(self, report: Report) -> None:
        super().__init__(str(AgentStalled(report)))
        self.report = report


def _interrupt(scope: LiveScope) -> None:
    """Stop a loop that shows only in model spans, and has no other place to be stopped at."""
    recorder = current_recorder()
    is_ours = isinstance(recorder, _GuardedRecorder) and recorder.scope.run is scope.run and not recorder.has_own_stops
    if is_ours and scope.has_calls_without_spans and scope.must_halt:
        raise _Interrupt(scope.halt())


def _stop_in(error: BaseException | None) -> AgentStalled | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_stop_in, error.exceptions)), None)
    return AgentStalled(error.report) if isinstance(error, _Interrupt) else None


class ToolCall(_Block):
    """One call, from `run.call`. An exception that leaves the block is the call's error."""

    def __init__(
        self, recorder: _GuardedRecorder, tool: str, args: object, kind: Kind | None, implementation: int = 0
    ) -> None:
        self._recorder, self._tool, self._args = recorder, tool, args
        self._kind, self._implementation = kind, implementation
        self.result: Any = UNKNOWN
        """What the tool answered."""
        self.failed = False
        """Set this when the tool reports an error without raising; `result` is then the error."""
        self.pending = False
        """Set this when the work is in flight, so that asking again is waiting and not repeating."""

    def _enter(self) -> None:
        recorder = self._recorder
        recorder.open_block(self, is_call=True)
        try:
            # On a worker thread the run's span is not the current one, and the call would leave the trace.
            context = trace.set_span_in_context(trace.get_current_span()) if current.get() is recorder else None
            self._opened = recorder.begin_call(
                self._tool, self._args, kind=self._kind, context=context, implementation=self._implementation
            )
            self._leave = recorder.enter(self._opened.span)
        except BaseException as interrupt:
            recorder.close_block(self, interrupt)
            raise

    def _exit(self, error: BaseException | None, observed: Observed | None = None) -> None:
        try:
            self._leave()
            self._recorder.end_call(
                self._opened, self.result, error=error, failed=self.failed, pending=self.pending, observed=observed
            )
        except BaseException as interrupt:
            self._recorder.close_block(self, interrupt)
            raise
        self._recorder.close_block(self, error)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        observed = Observed(state_fp=None)
        try:
            if error is None or isinstance(error, Exception):
                observed = await self._recorder.observe_async()
        except BaseException as cancelled:
            self._exit(cancelled, observed)
            raise
        self._exit(error, observed)


class _Turn(_Block):
    def __init__(self, recorder: _GuardedRecorder) -> None:
        self._recorder = recorder

    def _enter(self) -> None:
        self._recorder.open_block(self, is_call=False)

    def _exit(self, error: BaseException | None) -> None:
        self._recorder.close_block(self, error)


class Run(_Block):
    """One agent's invocation, from `watch`."""

    def __init__(self, start: Callable[[], _GuardedRecorder]) -> None:
        self._start = start
        self._started: _GuardedRecorder | None = None

    @property
    def _recorder(self) -> _GuardedRecorder:
        if self._started is None:
            raise RuntimeError("the run has not started; use `with watch(...) as run:`")
        return self._started

    def call(self, tool: str, args: object = None, *, kind: Kind | None = None) -> ToolCall:
        """A block around one tool call. Outside `turn` it is a turn of its own, and may raise as it exits."""
        _check_kind(kind)
        return ToolCall(self._recorder, str(tool), {} if args is None else args, kind)

    def turn(self) -> _Turn:
        """A block around the calls of one model response. They are judged together, as it exits."""
        return _Turn(self._recorder)

    def record_usage(self, usage: object, model: str | None = None) -> None:
        """Record a model call's tokens, before its tools run: `run.record_usage(response.usage, response.model)`.

        `usage` is any provider's object, or a dict such as `{"input_tokens": 900, "output_tokens": 40}`.
        """
        tokens = tokens_in(usage, model)
        if tokens.input is None and tokens.output is None:  # a stream has none unless it was asked for
            health.warn_once(
                "usage", f"record_usage() found no tokens in a {type(usage).__name__}; give response.usage"
            )
        self._recorder.record_model_call(model, tokens.input, tokens.output, cached_tokens=tokens.cached)

    @property
    def nudge(self) -> str | None:
        """Text for the model once the count has reached the policy's `nudge_at`, else `None`."""
        return self._recorder.nudge()

    @property
    def report(self) -> Report:
        return self._recorder.report()

    @property
    def outcome(self) -> Literal["success", "failure"] | None:
        """Whether the task was done. Set it in the block or after it; `tune` learns from it."""
        return cast("Literal['success', 'failure'] | None", self._recorder.outcome)

    @outcome.setter
    def outcome(self, outcome: Literal["success", "failure"] | None) -> None:
        if outcome not in ("success", "failure", None):
            raise ValueError(f'an outcome is "success" or "failure", not {outcome!r}')
        self._recorder.record_outcome(outcome)

    def _enter(self) -> None:
        self._started = self._start()
        self._leave = self._started.enter(self._started.span)

    def _exit(self, error: BaseException | None) -> None:
        self._leave()
        stalled = _stop_in(error)
        self._recorder.finish(stalled or error)
        if stalled:
            raise stalled from None

    def __del__(self) -> None:
        # An interrupt can keep the block from closing. The run must not live on in its thread, among later ones.
        recorder = getattr(self, "_started", None)
        if recorder is not None and recorder.pid == health.process.pid:
            recorder.finished = True


def watch(
    agent: str,
    *,
    state: Callable[[], Any] | None = None,
    writes: Callable[[], int] | None = None,
    pending: Callable[[], bool] | None = None,
    policy: Policy | None = None,
    on_stall: Callable[[Report], object] | None = None,
    max_steps: int | None = None,
    timeout_s: float | None = None,
    run_id: str | None = None,
    model: str | None = None,
    labels: Mapping[str, str] | None = None,
    tracer_provider: trace.TracerProvider | None = None,
    previews: Previews | None = None,
) -> Run:
    """Guard one agent's work on one user message. A `watch` inside another is a sub-agent of the same run.

    `state` returns a snapshot of what the tools can change, `writes` a counter of this run's real changes,
    and `pending` whether work is in flight. `max_steps` and `timeout_s` are checked as a call begins, and
    raise `RunLimitReached`. `previews` records the start of each repeated call's arguments and result: give `True`,
    or a function that redacts a text.
    """
    check_previews(previews)
    refuse_async("on_stall", on_stall)
    probes = Probes(state, writes, pending)

    def start() -> _GuardedRecorder:
        recorder = _GuardedRecorder(
            agent,
            policy=policy,
            probes=probes if probes.any_given else None,
            on_stall=on_stall,
            run_id=run_id,
            model=model,
            labels=labels,
            tracer_provider=tracer_provider,
            previews=previews,
        )
        recorder.max_steps = max_steps
        recorder.deadline_s = None if timeout_s is None else time.monotonic() + timeout_s
        return recorder

    return Run(start)


def check() -> None:
    """Close the current run's open turn, and raise `AgentStalled` if the run must stop. Outside a run, do nothing."""
    recorder = current_recorder()
    if isinstance(recorder, _GuardedRecorder):
        recorder.has_own_stops = True
    scope = scope_of_current_span() or (recorder.scope if recorder else None)
    if scope is None:
        return
    mid_turn = recorder is not None and recorder.scope is scope and recorder.in_block()
    if not mid_turn and scope.origin != "adapter":
        scope.close_turn(enforced=True)
    scope.enforce()
    if scope.run.unenforced:
        scope.run.unenforced.enforce()


def _check_kind(kind: object) -> None:
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")


@overload
def tool(function: _Function, /) -> _Function: ...
@overload
def tool(*, name: str | None = None, kind: Kind | None = None) -> Callable[[_Function], _Function]: ...
def tool(function: Any = None, /, *, name: str | None = None, kind: Kind | None = None) -> Any:
    """Decorate a function, sync or async, so that under `watch` each call of it is a guarded call.

    Outside `watch` the function runs as it is. Unless `kind` is "write", its result is part of the evidence.
    """
    _check_kind(kind)
    if function is None:
        return functools.partial(tool, name=name, kind=kind)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator does its work after it has returned; put `with run.call(...)` around its reader")
    signature = inspect.signature(function)
    tool_name = name or function.__name__
    is_method = next(iter(signature.parameters), None) in ("self", "cls")

    def guarded(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall | None:
        recorder = current_recorder()
        if recorder is None and (inherited := current.get()) and not inherited.finished:
            health.warn_of_fork()
        if not isinstance(recorder, _GuardedRecorder) or probing.get():
            return None
        number = recorder.same_name_tools.number(tool_name, function, args[0] if is_method and args else None)
        arguments = UNKNOWN if number is None else _named_arguments(signature, args, kwargs)
        return ToolCall(recorder, tool_name, arguments, kind or "read", number or 0)

    @functools.wraps(function)
    def call_sync(*args: Any, **kwargs: Any) -> Any:
        call = guarded(args, kwargs)
        if call is None:
            return function(*args, **kwargs)
        with call:
            call.result = function(*args, **kwargs)
        return call.result

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        call = guarded(args, kwargs)
        if call is None:
            return await function(*args, **kwargs)
        async with call:
            call.result = await function(*args, **kwargs)
        return call.result

    return call_async if inspect.iscoroutinefunction(function) else call_sync


def _named_arguments(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """The arguments as a model would have sent them: by name, without `self`, and with no defaults filled in."""
    try:
        bound = signature.bind_partial(*args, **kwargs).arguments
    except TypeError:  # the function itself is about to say what is wrong
        return [args, kwargs]
    named: dict[str, Any] = {}
    for place, (name, parameter) in enumerate(signature.parameters.items()):
        if name in bound and not (place == 0 and name in ("self", "cls")):
            named |= bound[name] if parameter.kind is parameter.VAR_KEYWORD else {name: bound[name]}
    return named
