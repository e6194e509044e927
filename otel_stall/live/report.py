"""What an application learns about a run."""

from dataclasses import dataclass

from otel_stall.rule.reasons import Reason


@dataclass(frozen=True, slots=True)
class StepTrace:
    """The fingerprints of one call. `None` is unknown."""

    index: int
    call_fp: str | None
    state_fp: str | None
    wrote: bool | None

    @property
    def combined(self) -> str | None:
        return f"{self.call_fp}:{self.state_fp}" if self.call_fp and self.state_fp else None


@dataclass(frozen=True, slots=True)
class Report:
    """One agent's invocation, up to now."""

    run_id: str
    trace_id: str | None
    agent: str | None
    reason: Reason | None
    """How the run ended, or `None` while it goes on."""
    stall_reason: Reason | None
    """The first stall, whether or not the run was stopped for it."""
    tools: tuple[str, ...]
    """The tools of the turn that stalled."""
    steps: int
    stalls: int
    """The last count."""
    writes: int
    """How far the write counter rose."""
    traces: tuple[StepTrace, ...]
    """The latest calls, up to 16."""

    @property
    def ok(self) -> bool:
        return self.reason in (None, Reason.PLAN_EXHAUSTED)


class _Stop(Exception):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def _where(self) -> str:
        report = self.report
        trace = f"trace {report.trace_id}" if report.trace_id else f"run {report.run_id}"
        return f"{report.agent or 'the agent'} was stopped after {report.steps} calls ({trace})"


class AgentStalled(_Stop):
    """The run was stopped because it made no progress. `report` says why."""

    def __str__(self) -> str:
        report = self.report
        what = (
            "waited too long on" if report.reason is Reason.STALL_PENDING_EXPIRED else f"stall count {report.stalls} on"
        )
        return f"{report.reason}: {what} {', '.join(map(repr, report.tools))}; {self._where()}"


class RunLimitReached(_Stop):
    """The run reached the `max_steps` or `timeout_s` given to `watch`. That is not a stall."""

    def __str__(self) -> str:
        return f"{self.report.reason}: {self._where()}"
