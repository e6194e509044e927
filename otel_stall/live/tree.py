"""The spans that are open now, as a tree: where a call finds its run, scope and turn. Bounded in size."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from otel_stall.dialects.base import Dialect, Role, ToolUse
from otel_stall.dialects.registry import MARKERS, dialect_of_attributes
from otel_stall.live import health
from otel_stall.live.scope import Scope
from otel_stall.rule.policy import Policy

MAX_DEPTH = 32
"""How far up a call looks for its agent, here and in SQL."""


@dataclass(slots=True)
class Lane:
    """The spans of one scope as they come and go, and what they have shown of its current turn."""

    holder: Node
    scope: Scope | None = None
    """Made with the first call."""
    policy: Policy | None = None
    """Set for a guard's scope: its policy, which then holds for everything inside it."""
    models: int = 0
    overlaps: int = 0
    in_flight: int = 0
    busy_until_ns: int = 0
    requested: int = 0
    requests: list[ToolUse] = field(default_factory=list)
    seen: list[tuple[str, str | None]] = field(default_factory=list)
    """The tool and call id of each call since the last model call."""


@dataclass(slots=True)
class Shared:
    """What the spans under one root must know of each other, so that each call is counted once."""

    adapters: list[Node] = field(default_factory=list)
    """The adapters' spans that are open, and the last one that closed."""
    guarded: bool = False
    has_calls: bool = False
    recent: OrderedDict[tuple[str, str | None], tuple[str, int]] = field(default_factory=OrderedDict)
    """By tool and call id: the library that reported the call, and when it ended."""


class Node:
    # Most spans have nothing to do with agents, and pay only for what __init__ sets.
    lanes: dict[str | None, Lane] | None = None
    """The scopes that end with this span: its own under `None`, and those that a hint tells apart."""
    shared: Shared | None = None
    started_as: Role = "other"
    overlap: tuple[Lane, int] | None = None
    """For a tool that was known as one from its start: its lane, and the group of calls that it overlaps."""
    presumed_agent = False

    def __init__(self, span: Any, attributes: Mapping[str, Any], parent: Node | None, dialect: Dialect | None) -> None:
        self.span = span
        self.attributes = attributes
        self.parent = parent
        self.library_dialect = dialect

    @property
    def dialect(self) -> Dialect:
        return self.library_dialect or dialect_of_attributes(self.attributes)

    def role(self) -> Role:
        """What the span is, going by the attributes that it has by now."""
        if self.started_as != "other" or (self.library_dialect is None and MARKERS.isdisjoint(self.attributes)):
            return self.started_as
        return self.dialect.role(self.span.name, self.attributes)

    def holder(self) -> tuple[Node | None, Node | None]:
        """The ancestor whose scope this span is in, and the nearest step below it.

        That is the nearest agent or tool (a tool with calls inside is a sub-agent), or else the root.
        """
        node, step = self.parent, None
        for _ in range(MAX_DEPTH):
            if node is None or node.parent is None or node.presumed_agent:
                return node, step
            role = node.role()
            if role == "agent" or role == "tool":
                return node, step
            if role == "step" and step is None:
                step = node
            node = node.parent
        return None, None

    def is_agent(self) -> bool:
        return self.presumed_agent or self.role() == "agent"

    def lane(self, hint: str | None = None) -> Lane:
        with health.process.lock:
            if self.lanes is None:
                self.lanes = {}
            lane = self.lanes.get(hint)
            if lane is None:
                lane = self.lanes[hint] = Lane(self)
        return lane

    def common(self) -> Shared:
        """What this span shares with all under its root."""
        node = self
        while node.shared is None and node.parent is not None:
            node = node.parent
        if node.shared is None:
            with health.process.lock:
                node.shared = node.shared or Shared()
        self.shared = node.shared
        return node.shared
