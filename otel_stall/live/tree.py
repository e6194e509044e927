"""The spans that are open now, as a tree: where a call finds its run, scope and turn."""

from __future__ import annotations

from typing import Any, final

from otel_stall.dialects.base import Attributes, Dialect, Role
from otel_stall.dialects.registry import dialect_of_attributes, is_unmarked
from otel_stall.dialects.shortcuts import usual_role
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
        "response",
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
        self.response: tuple[Dialect, Attributes] | None = None
        """What tells of those calls, should their step fail."""
        self.seen: list[tuple[str, str | None]] = []
        """The tool and id of each call since the model last asked for any."""


@final
class Node(OpenSpan):
    """An open span and its place."""

    __slots__ = (
        "copies",
        "followed",
        "in_model",
        "lane_of_children",
        "lanes",
        "library_dialect",
        "overlap",
        "parent",
        "presumed_agent",
        "started_as",
        "started_in",
        "step",
    )

    def __init__(
        self, span: Any, attributes: Attributes, parent: Node | None, library: str, dialect: Dialect | None, role: Role
    ) -> None:
        self.span = span
        self.attributes = attributes
        self.parent = parent
        self.library = library
        self.followed = False
        """Whether the span's `end` has been wrapped to tell of this node."""
        self.library_dialect = dialect
        self.lanes: dict[str | None, Lane] | None = None
        """The scopes that end with this span: its own under `None`, and those that a hint tells apart."""
        self.lane_of_children: Lane | None = None
        """Its own lane, once that is certain to be the lane of the spans right under it."""
        self.started_as = role
        self.started_in: Lane | None = None
        """The lane of a tool or a model call that was known for one from its start."""
        self.step: Node | None = None
        self.in_model = False
        """Whether it lies inside a model call's span, as a model client's does inside the framework's."""
        self.overlap = 0
        self.presumed_agent = False
        self.copies: Copies | None = None

    def dialect(self) -> Dialect:
        return self.library_dialect or dialect_of_attributes(self.attributes)

    def role(self) -> Role:
        """What the span is, going by the attributes that it has by now."""
        if self.started_as != "other":
            return self.started_as
        attributes = self.attributes
        if self.library_dialect is not None:
            return self.library_dialect.role(self.span.name, attributes)
        if is_unmarked(attributes):
            return "other"
        return usual_role(attributes) or dialect_of_attributes(attributes).role(self.span.name, attributes)

    def lane_around(self) -> Lane | None:
        """A shortcut to the lane of this span's children, if it only stands between them and their holder."""
        if self.parent is None or self.presumed_agent or (self.started_as != "step" and self.role() != "other"):
            return None
        return self.parent.lane_of_children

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
        while node is not None and node.lane_of_children is None and node.parent is not None:
            role = "agent" if node.presumed_agent else node.role()
            if role != "other":
                if role == "model":
                    self.in_model = True
                elif role == "step":
                    self.step = self.step or node
                else:
                    break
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


Leaf = tuple[Any, Attributes, Node | None, str, Dialect | None, Role, Lane | None]
"""Stands in for the `Node` of a span that will likely end as it is: with no children, and with nothing to count.

That is a span that has nothing to do with agents, or a model call that has been counted or has no parent. It holds a
node's arguments, and the model call's lane. Most spans get one, and a class would add a sixth to what they cost us.
"""


def as_node(found: Node | Leaf) -> Node:
    if isinstance(found, Node):
        return found
    span, attributes, parent, library, dialect, role, lane = found
    node = Node(span, attributes, parent, library, dialect, role)
    node.started_in = lane
    return node
