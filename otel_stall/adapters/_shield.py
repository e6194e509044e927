"""Keep an adapter's own faults from the agent."""

import contextlib
from collections.abc import Iterator

from otel_stall.live import health
from otel_stall.live.report import AgentStalled


@contextlib.contextmanager
def shielded() -> Iterator[None]:
    """Around an adapter's own code, never the framework's. A fault skips the rest of the block; a halt goes on."""
    try:
        yield
    except AgentStalled:
        raise
    except Exception as error:
        health.bug("adapter", error)
