"""Ask the application about its state, so that nothing it does in answering can reach the agent."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from otel_stall.live import health
from otel_stall.rule.call import NO_SNAPSHOT, state_fingerprint


class Observed(NamedTuple):
    """The application after a call. A `state_fp` of `None` makes the call blind."""

    state_fp: str | None = NO_SNAPSHOT
    writes: int | None = None
    pending: bool = False


NOTHING_OBSERVED = Observed()


@dataclass(frozen=True, slots=True)
class Probes:
    state: Callable[[], Any] | None = None
    writes: Callable[[], int] | None = None
    pending: Callable[[], bool] | None = None

    def __post_init__(self) -> None:
        for name in ("state", "writes", "pending"):
            probe = getattr(self, name)
            if probe is not None and not callable(probe):
                raise TypeError(f"{name}= takes a function of no arguments, not a {type(probe).__name__}")

    def count_writes(self) -> int | None:
        try:
            return int(self.writes()) if self.writes else None
        except Exception as error:
            health.fault("writes", "the write counter failed, so the call is blind", error)
            return None

    def observe(self) -> Observed:
        try:
            return self._observed(self.state() if self.state else None)
        except Exception as error:
            return _failed(error)

    async def observe_async(self) -> Observed:
        try:
            snapshot = self.state() if self.state else None
            return self._observed(await snapshot if inspect.isawaitable(snapshot) else snapshot)
        except Exception as error:
            return _failed(error)

    def _observed(self, snapshot: object) -> Observed:
        if inspect.iscoroutine(snapshot):
            snapshot.close()
            raise TypeError("an async snapshot function needs `async with run.call(...)`")
        state_fp = state_fingerprint(snapshot) if self.state else NO_SNAPSHOT
        return Observed(state_fp, self.count_writes(), bool(self.pending and self.pending()))


def _failed(error: Exception) -> Observed:
    health.fault("snapshot", "the state or pending function failed, so the call is blind", error)
    return Observed(state_fp=None)
