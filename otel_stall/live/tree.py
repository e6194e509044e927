"""The spans that are open now, as a tree: where a call finds its run, scope and turn."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from otel_stall.dialects.base import Dialect, Role, ToolUse
from otel_stall.dialects.registry import MARKERS, dialect_of_attributes
from otel_stall.live.copies import Copies
from otel_stall.live.health import process
from otel_stall.live.scope import Scope
from otel_stall.rule.policy import Policy

MAX_DEPTH = 32
"""How far up a call looks for its agent, here and in SQL."""


class Lane:
    """The spans of one scope as they come and go, and what they have shown of its current turn."""

    scope: Scope | None = None
    """Made with the first call."""
    policy: Policy | None = None
    """Set for a guard's scope: its policy, which then holds for everything inside it."""
    agent: str | None = None
    """As a model call named it, for an agent whose own span has no attributes yet."""
    first_scope: Scope | None = None
    """The scope that the holder's span stands for, once a later message has got a new one."""
    models = 0
    models_at_last_call = 0
    overlaps = 0
    """How many groups of overlapping calls there have been."""
    busy_until_ns = 0
    requested = 0
    """How many calls the model last asked for."""
    requests: Sequence[ToolUse] = ()

    def __init__(self, holder: Node) -> None:
        self.holder = holder
        self.copies = holder.root_copies()
        self.in_flight: set[Node] = set()
        self.seen: list[tuple[str, str | None]] = []
        """The tool and id of each call since the model last asked for any."""


class Node:
    """An open span. Most have nothing to do with agents, and pay only for what `__init__` sets."""

    lanes: dict[str | None, Lane] | None = None
    """The scopes that end with this span: its own under `None`, and those that a hint tells apart."""
    started_as: Role = "other"
    started_in: Lane | None = None
    """The lane of a tool or a model call that was known for one from its start."""
    step: Node | None = None
    in_model = False
    """Whether it lies inside a model call's span, as a model client's does inside the framework's."""
    overlap = 0
    presumed_agent = False
    copies: Copies | None = None

    def __init__(
        self,
        span: Any,
        attributes: Mapping[str, Any],
        parent: Node | None,
        library: str,
        library_dialect: Dialect | None,
        end: Callable[[int | None], None] | None = None,
    ) -> None:
        self.span = span
        self.attributes = attributes
        self.parent = parent
        self.library = library
        self.library_dialect = library_dialect
        self.end = end

    def dialect(self) -> Dialect:
        return self.library_dialect or dialect_of_attributes(self.attributes)

    def role(self) -> Role:
        """What the span is, going by the attributes that it has by now."""
        if self.started_as != "other" or (self.library_dialect is None and MARKERS.isdisjoint(self.attributes)):
            return self.started_as
        return self.dialect().role(self.span.name, self.attributes)

    def is_agent(self) -> bool:
        return self.presumed_agent or self.role() == "agent"

    def holder(self) -> Node | None:
        """The ancestor whose scope this span is in. Also notes the `step` and any model call on the way.

        That is the nearest agent or tool (a tool with calls inside is a sub-agent), or else the root.
        """
        node, depth = self.parent, 1
        while node is not None and node.parent is not None and node.started_as != "agent" and not node.presumed_agent:
            role = node.role()
            if role == "agent" or role == "tool":
                break
            if role == "step" and self.step is None:
                self.step = node
            elif role == "model":
                self.in_model = True
            node, depth = node.parent if depth < MAX_DEPTH else None, depth + 1
        return node

    def agent_above(self) -> Node | None:
        """The nearest ancestor that holds the run that this span's own scope is part of."""
        above = self.holder()
        while above is not None and not above.is_agent():
            if above.parent is None:
                # A root that is no agent holds a run only for calls that have no agent above them.
                return None if self.is_agent() else above
            above = above.holder()
        return above

    def lane(self, hint: str | None = None) -> Lane:
        if self.lanes is not None and hint in self.lanes:
            return self.lanes[hint]
        with process.lock:
            self.lanes = self.lanes or {}
            return self.lanes.setdefault(hint, Lane(self))

    def root_copies(self) -> Copies:
        node = self
        while node.copies is None and node.parent is not None:
            node = node.parent
        with process.lock:
            self.copies = node.copies = node.copies or Copies()
            return self.copies
