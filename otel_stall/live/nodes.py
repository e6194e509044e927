"""Live spans as the placer sees them, kept by id and within a bound."""

import time
from collections import OrderedDict
from collections.abc import Callable

from opentelemetry.trace import SpanContext

from otel_stall.dialects.base import Dialect
from otel_stall.dialects.registry import dialect_of, dialect_of_library
from otel_stall.live import health
from otel_stall.live.scope import LiveScope
from otel_stall.live.spans import OpenSpan
from otel_stall.placing.places import Tree
from otel_stall.placing.spans import Span
from otel_stall.rule.fingerprint import hashed_name
from otel_stall.rule.policy import Policy

MAX_ENDED = 2000
"""How many spans are remembered that have ended, or are in another process, for children that may still come."""


class Node(Span):
    __slots__ = ("context", "dialect", "guard", "has_ended", "ids", "is_presumed", "open", "size", "writes_seen")

    def __init__(self, context: SpanContext, tree: Tree, parent: Span | None, span: OpenSpan | None) -> None:
        start_ns = span.start_ns if span else time.time_ns()
        self.ids = context.trace_id, context.span_id
        # A program that seeds `random` repeats its ids, so the time is part of the key.
        Span.__init__(self, hash((self.ids, start_ns)), tree, parent, start_ns)
        self.context, self.open = context, span
        self.library = span.library if span else None
        self.dialect: Dialect | None = None
        self.size = -1
        self.has_ended = span is None
        self.is_presumed = False
        """Whether it is taken for an agent's until its end shows what it is."""
        self.guard: tuple[LiveScope, Policy] | None = None
        self.writes_seen: int | None = None

    def refresh(self) -> None:
        span = self.open
        if span is None or len(attributes := span.attributes) == self.size:
            return
        self.size, name = len(attributes), span.name
        dialect = self.dialect = dialect_of(span.library, attributes)
        if self.role in ("other", "unknown"):
            self.role = dialect.role(name, attributes)
        if self.role in ("agent", "model", "tool") and attributes:
            hints = dialect.hints(name, attributes)
            self.agent = hints.agent
            if self.role != "agent" and (hints.scope or hints.turn):
                self.scope_hint, self.turn_hint = hashed_name(hints.scope), hashed_name(hints.turn)

    def tool_name(self) -> str:
        return self.dialect.use(self.open).tool if self.open and self.dialect else super().tool_name()


class Nodes:
    """Past `max_open_spans`, the span that has been idle longest is forgotten. The caller holds the lock."""

    def __init__(self, max_open_spans: int, on_forgotten: Callable[[Node], None]) -> None:
        self._max_open_spans, self._on_forgotten = max_open_spans, on_forgotten
        self._open: OrderedDict[tuple[int, int], Node] = OrderedDict()
        self._ended: OrderedDict[tuple[int, int], Node] = OrderedDict()
        self._inherited: set[tuple[int, int]] = set()

    def get(self, context: SpanContext) -> Node | None:
        key = context.trace_id, context.span_id
        return self._open.get(key) or self._ended.get(key)

    def add(self, span: OpenSpan) -> Node:
        context, above = span.context, span.parent
        parent = above and self.get(above)
        is_inherited = above is not None and parent is None and (above.trace_id, above.span_id) in self._inherited
        tree = parent.tree if parent else Tree(is_partial=above is not None and not is_inherited, is_cut=is_inherited)
        node = Node(context, tree, parent, span)
        own = dialect_of_library(span.library)
        if own and own.outermost_is_agent and (parent is None or parent.library != node.library):
            node.role, node.is_presumed = "agent", True
        node.refresh()
        self._open[node.ids] = node
        while len(self._open) > self._max_open_spans:
            self._on_forgotten(self._open.popitem(last=False)[1])
        return node

    def give_parent(self, node: Node) -> None:
        """Tool and model spans whose parent is in another process still share a scope."""
        above = node.open.parent if node.open and node.parent is None else None
        if above is None or node.branches:
            return
        if node.tree.is_cut:
            health.warn_of_fork()
            return
        parent = self.get(above) or Node(above, node.tree, None, None)
        if parent.has_ended:
            node.parent, node.tree = parent, parent.tree
            self._keep(parent)

    def touch(self, node: Span | None) -> None:
        """A run that makes calls is not idle."""
        while isinstance(node, Node):
            nodes = self._ended if node.has_ended else self._open
            if node.ids in nodes:
                nodes.move_to_end(node.ids)
            node = node.parent

    def retire(self, node: Node) -> None:
        node.open, node.has_ended = None, True
        if self._open.get(node.ids) is node:
            del self._open[node.ids]
            if node.role not in ("tool", "model"):  # which are many, and seldom have late children
                self._keep(node)

    def forget_inherited(self) -> None:
        """In the child of a fork. A pool's worker stays under the span that it was forked in, whichever job it does."""
        self._inherited |= self._open.keys() | self._ended.keys()
        self._open.clear()
        self._ended.clear()

    def _keep(self, node: Node) -> None:
        self._ended[node.ids] = node
        if len(self._ended) > MAX_ENDED:
            self._on_forgotten(self._ended.popitem(last=False)[1])
