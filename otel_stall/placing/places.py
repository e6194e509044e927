"""Where calls are put. A tree of spans has runs, a run has scopes, a scope has turns, and a turn has calls."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal

from otel_stall.placing.shared_counts import Work
from otel_stall.placing.spans import Exchange, Mention, Span

Evidence = Literal["conversation", "tree", "time"]


@dataclass(slots=True, eq=False, repr=False)
class Tree:
    """What the spans under one root know of each other."""

    is_partial: bool = False
    """Whether its root's parent is in another process, or was lost."""
    is_cut: bool = False
    """Whether its root's parent is one that a fork left behind."""
    is_guarded: bool = False
    repeats_ids: bool = False
    """Whether two different responses have had one id."""
    adapters: list[Span] = field(default_factory=list)
    """While an adapter is at work, it alone counts the calls and tokens of its trace."""
    tools: deque[Span] | None = None
    models: deque[Span] | None = None
    """The spans that ended last, among which a span finds its copies."""
    unpaired_usage: tuple[tuple[bool, int], ...] = ()
    """Of the last model calls that only one source has shown: whether that was the guard, and the output tokens."""
    last_branch: Branch | None = None
    """Of its outermost branches, the last to have had a model call under the policy's signals."""

    # Counts for `doubts`.
    calls: int = 0
    turns: int = 0
    lone_scopes: int = 0
    owed_turns: int = 0
    unknown_spans: int = 0
    has_agent_or_model: bool = False
    has_mixed_conversations: bool = False
    """Whether model calls ran side by side in one branch, with no messages to tell their conversations apart."""
    tellers: set[str] = field(default_factory=set)
    """The roles of the spans that `output_has_calls`."""


@dataclass(slots=True, eq=False, repr=False)
class Branch:
    """The model calls and tool calls that one span holds: an agent's, a tool's (a sub-agent) or the root's.

    Most branches are one scope. A branch with several user messages or conversations has a scope for each.
    """

    holder: Span
    hint: int | None
    outer: Branch | None
    """The branch that it runs in, unless it is a run's outermost."""
    namer: Span | None = None
    """The span that named its agent, if its holder does not."""
    first: Scope | None = None
    scope: Scope | None = None
    """The latest."""
    scopes: int = 0
    later_scopes: deque[Scope] = field(default_factory=deque)
    """Those after the first that have not ended."""
    recent: deque[Turn] = field(default_factory=lambda: deque(maxlen=8))
    asking: list[Turn] = field(default_factory=list)
    """The turns whose results no model call has been given yet."""
    unfinished: list[Turn] = field(default_factory=list)
    """The turns after which no other has begun."""
    last_busy: Turn | None = None
    """The last turn that had a call or a request."""
    is_threaded: bool = False
    """Whether it has been seen to give a model the results of its requests."""
    has_first_hand_calls: bool = False
    same_turn_ns: int | None = None
    work: tuple[Work, Turn] | None = None
    """Under the policy's signals, what it has done since the last message, and its last model call's turn."""
    last_branch: Branch | None = None
    """The same as a tree's, of the branches that run in this one, until this one makes a call."""
    state: Any = None
    """The caller's."""

    def named_by(self) -> Span | None:
        """The span whose `agent` is this branch's."""
        branch: Branch | None = self
        while branch is not None:
            if branch.hint is None and branch.holder.role == "agent" and branch.holder.agent:
                return branch.holder
            if branch.namer or branch.hint is not None:
                return branch.namer
            branch = branch.outer
        return None

    @property
    def agent(self) -> str | None:
        namer = self.named_by()
        return namer.agent if namer else None

    @property
    def outermost(self) -> Branch:
        branch = self
        while branch.outer is not None:
            branch = branch.outer
        return branch

    @property
    def has_agent(self) -> bool:
        return self.outermost.holder.role == "agent"


@dataclass(slots=True, eq=False, repr=False)
class Scope:
    """One agent's work on one user message."""

    key: int
    branch: Branch
    top: Scope | None
    """The scope that stands for its run, unless it is that one."""
    open_turns: deque[Turn] = field(default_factory=deque)
    last_turn: Turn | None = None
    turns: int = 0
    """How many have had a call."""
    is_lone: bool = False
    is_guessed: bool = False
    """Whether only time tells its turns apart, or that of a scope in the run that it stands for."""
    timed_calls: int = 0
    state: Any = None
    """The caller's."""

    @property
    def run(self) -> Scope:
        return self.top or self


@dataclass(slots=True, eq=False, repr=False)
class Turn:
    """The calls of one response."""

    branch: Branch
    start_ns: int
    evidence: Evidence
    model: Span | None = None
    mark: object = None
    """Its step's span, or the framework's hint."""
    exchange: Exchange | None = None
    """What its model spans have shown, from when the first of them ended."""
    scope: Scope | None = None
    calls: list[PlacedCall] = field(default_factory=list)
    running: int = 0
    """Open tool spans that may be its calls."""
    busy_until_ns: int = 0
    is_over: bool = False
    """Whether a later turn has begun."""
    is_closed: bool = False
    was_reopened: bool = False
    has_counted: bool = False
    is_owed: bool = False
    """Whether it is known to have had calls that the messages may not show."""
    follows_answer: bool = False
    """Whether its count goes on from a reply that came with no call."""
    has_stray_results: bool = False
    """Whether its model was given results that nothing here asked for."""

    @property
    def is_busy(self) -> bool:
        return bool(self.calls or self.running)


@dataclass(slots=True, eq=False, repr=False)
class PlacedCall:
    """The mentions of one call, joined."""

    turn: Turn
    request: Mention | None = None
    span: Span | None = None
    result: Mention | None = None
    is_expected: bool = True
    """Whether a mention that it lacks may still come."""
    is_counted: bool = False
    """Whether it has been handed on, or has been found to be another turn's."""

    @property
    def evidence(self) -> Evidence:
        return "conversation" if self.request or self.result else self.turn.evidence

    @property
    def takes_from_messages(self) -> bool:
        """Whether its span is missing, or is blind where the messages are not."""
        if self.span is None or self.span.call is None or self.span.call.is_whole:
            return self.span is None
        return any(seen and seen.call_fp for seen in (self.request, self.result, self.span.call))

    @property
    def is_waiting(self) -> bool:
        """For its span, or for a result that would tell more than its span."""
        if self.span is None:
            # A result is held back while a tool runs, since that may be its span.
            return self.is_expected if self.result is None else self.turn.running > 0
        if not (self.is_expected and self.result is None and self.takes_from_messages):
            return False
        return self.request is not None and self.request.call_fp is not None
