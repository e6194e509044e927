"""Questions about a store, answered by the SQL in `queries/`. `Fleet` is the public way in."""

from otel_stall.analysis.fleet import Fleet

__all__ = ["Fleet"]
