"""What LangGraph's metadata says of a span's place, under either of its instrumentations."""

from otel_stall.dialects.base import Hints
from otel_stall.dialects.values import text


def graph_hints(agent: object, step: object, namespace: object) -> Hints:
    """The calls of one turn share a step, though not a parent.

    A namespace reads `node:task|node:task`. All but its last part is the path to a subgraph's invocation.
    """
    subgraph = namespace.rpartition("|")[0] if isinstance(namespace, str) else None
    return Hints(text(agent), subgraph or None, str(step) if isinstance(step, int | str) else None)
