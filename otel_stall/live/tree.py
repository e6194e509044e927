"""The spans that are open now, as a tree: where a call finds its run, scope and turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, final

from otel_stall.dialects.base import Dialect, Role, ToolUse
from otel_stall.dialects.genai import OPERATION, OUTPUT, REQUEST
from otel_stall.dialects.openinference import SPAN_KIND
from otel_stall.dialects.registry import dialect_of_attributes, is_unmarked
from otel_stall.dialects.shortcuts import nothing_unusual_in
from otel_stall.live.copies import Copies
from otel_stall.live.health import process
from otel_stall.live.scope import Scope
from otel_stall.live.spans import OpenSpan
from otel_stall.rule.policy import Policy

MAX_DEPTH = 32
"""How far up a call looks for its agent, here and in SQL."""


class Lane:
    """The spans of one scope as they come and go, and what they have shown of its current turn."""

    __slots__ = (
        "agent",
        "busy_until_ns",
        "copies",
        "first_scope",
        "holder",
        "in_flight",
        "models",
        "models_at_last_call",
        "overlaps",
        "policy",
        "requested",
        "requests",
        "scope",
        "seen",
    )

    def __init__(self, holder: Node) -> None:
        self.holder = holder
        self.copies = holder.root_copies()
        self.scope: Scope | None = None
        """Made with the first call."""
        self.policy: Policy | None = None
        """Set for a guard's scope: its policy, which then holds for everything inside it."""
        self.agent: str | None = None
        """As a model call named it, for an agent whose own span has no attributes yet."""
        self.first_scope: Scope | None = None
        """The scope that the holder's span stands for, once a later message has got a new one."""
        self.models = self.models_at_last_call = 0
        self.overlaps = 0
        """How many groups of overlapping calls there have been."""
        self.busy_until_ns = 0
        self.in_flight: set[Node] = set()
        self.requested = 0
        """How many calls the model last asked for."""
        self.requests: Sequence[ToolUse] = ()
        self.seen: list[tuple[str, str | None]] = []
        """The tool and id of each call since the model last asked for any."""


class Node(OpenSpan):
    """An open span and its place."""

    __slots__ = (
        "agent_lane",
        "copies",
        "in_model",
        "is_usual",
        "lanes",
        "library_dialect",
        "overlap",
        "parent",
        "presumed_agent",
        "started_as",
        "started_in",
        "step",
        "wrapped",
    )

    def __init__(
        self, span: Any, attributes: Mapping[str, Any], parent: Node | None, library: str, wrapped: bool
    ) -> None:
        self.span = span
        self.attributes = attributes
        self.parent = parent
        self.library = library
        self.wrapped = wrapped
        """Whether the processor learns of the span's end by wrapping `end`, and not through the SDK's hook."""
        self.library_dialect: Dialect | None = None
        self.lanes: dict[str | None, Lane] | None = None
        """The scopes that end with this span: its own under `None`, and those that a hint tells apart."""
        self.agent_lane: Lane | None = None
        """Its own lane, if it started as an agent."""
        self.started_as: Role = "other"
        self.started_in: Lane | None = None
        """The lane of a tool or a model call that was known for one from its start."""
        self.step: Node | None = None
        self.in_model = False
        """Whether it lies inside a model call's span, as a model client's does inside the framework's."""
        self.is_usual = False
        """Whether it started as a tool's span with no stamps, right under an agent's."""
        self.overlap = 0
        self.presumed_agent = False
        self.copies: Copies | None = None

    def as_node(self) -> Node:
        return self

    def ending(self) -> Node | None:
        """The node, if there may be anything to do as the span ends."""
        attributes = self.attributes
        if OPERATION in attributes or self.lanes or self.library_dialect or not is_unmarked(attributes):
            return self
        return None

    def dialect(self) -> Dialect:
        return self.library_dialect or dialect_of_attributes(self.attributes)

    def role(self) -> Role:
        """What the span is, going by the attributes that it has by now."""
        if self.started_as != "other" or (self.library_dialect is None and is_unmarked(self.attributes)):
            return self.started_as
        return self.dialect().role(self.span.name, self.attributes)

    def is_within(self, other: Node) -> bool:
        node: Node | None = self
        while node is not None and node is not other:
            node = node.parent
        return node is other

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
            lane = self.lanes.setdefault(hint, Lane(self))
            if hint is None and self.started_as == "agent":
                self.agent_lane = lane
            return lane

    def root_copies(self) -> Copies:
        node = self
        while node.copies is None and node.parent is not None:
            node = node.parent
        with process.lock:
            self.copies = node.copies = node.copies or Copies()
            return self.copies


@final
class Leaf:
    """Stands in for the `Node` of a span that will likely end as it is: with no children, and with nothing to count.

    That is a span that has nothing to do with agents, or a model call that has been counted in its `lane`.
    Whoever makes one sets its fields: most spans get one, and an `__init__` would add a tenth to what they cost us.
    """

    __slots__ = ("attributes", "lane", "library", "node", "parent", "span", "wrapped")

    span: Any
    attributes: Mapping[str, Any]
    parent: Node | None
    library: str
    wrapped: bool
    lane: Lane | None
    node: Node | None

    def as_node(self) -> Node:
        if self.node is None:
            node = Node(self.span, self.attributes, self.parent, self.library, self.wrapped)
            if self.lane is not None:
                node.started_as, node.started_in = "model", self.lane
            with process.lock:
                self.node = self.node or node
        return self.node

    def ending(self) -> Node | None:
        """As a node's. If a model's span only has to tell its lane how many calls it asked for, that is done here."""
        if self.node is None:
            attributes, lane = self.attributes, self.lane
            if lane is None:
                if is_unmarked(attributes):
                    return None
            elif not lane.requested and SPAN_KIND not in attributes:  # else some calls may have to be recovered
                if OUTPUT not in attributes:
                    return None
                output = attributes[OUTPUT]
                if type(output) is str:
                    if REQUEST not in output:
                        return None
                    if not lane.copies.guarded and nothing_unusual_in(attributes):
                        lane.copies.note_library(self.library)
                        lane.requested, lane.requests, lane.seen = output.count(REQUEST), (), []
                        return None
        return self.as_node().ending()
