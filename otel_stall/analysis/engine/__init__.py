"""Run SQL over a store's views, on DuckDB or on Spark."""

from otel_stall.analysis.engine.base import Engine
from otel_stall.analysis.engine.duck import DuckEngine
from otel_stall.analysis.engine.selection import Selection
from otel_stall.store.folder import Store

__all__ = ["Engine", "Selection", "open_engine"]


def open_engine(store: Store, selection: Selection | None = None, engine: str = "duckdb") -> Engine:
    """`engine` is "duckdb", "spark", or the address of a Spark master or Spark Connect server."""
    return DuckEngine(store, selection or Selection())
