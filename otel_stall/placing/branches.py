"""The span tree's evidence: which branch a span is in, and so which run."""

from otel_stall.placing.places import Branch, Scope
from otel_stall.placing.spans import Span


def branch_of(span: Span) -> Branch:
    """The branch of a tool's or a model's span. Notes the step and the model call that it lies in."""
    span.step = span.outer_model = None
    holder = span
    while holder.parent is not None:
        holder = holder.parent
        holder.refresh()
        if holder.role in ("agent", "tool"):  # a tool with calls inside it is a sub-agent
            break
        if holder.role == "step":
            span.step = span.step or holder
        elif holder.role == "model":
            span.outer_model = span.outer_model or holder
    branch = branch_held_by(holder)
    if span.scope_hint is not None:
        # Nothing tells which span in between is the sub-agent's own, so it hangs on the outermost.
        while branch.outer is not None and not branch.holder.first_hand:
            branch = branch.outer
        branches = branch.holder.branches or {}
        branch = branches.get(span.scope_hint) or branches.setdefault(
            span.scope_hint, Branch(branch.holder, span.scope_hint, branch)
        )
    if span.agent and branch.namer is None:
        branch.namer = span
    return branch


def branch_held_by(holder: Span) -> Branch:
    unmade = []
    above: Span | None = holder
    while above is not None and above.branches is None:
        unmade.append(above)
        above = _holder_above(above)
    branch = above.branches[None] if above and above.branches else None
    for span in reversed(unmade):
        branch = Branch(span, None, branch)
        span.branches = {None: branch}
    assert branch is not None
    return branch


def _holder_above(holder: Span) -> Span | None:
    """The nearest agent. With none, an agent is a run of its own, and a tool is part of its root's."""
    span = holder
    while span.parent is not None and not (span.first_hand and span.role == "agent"):
        span = span.parent
        span.refresh()
        if span.role == "agent":
            return span
    return None if span is holder or holder.role == "agent" else span


def first_scope(branch: Branch) -> Scope:
    """The scope that the branch's holder stands for."""
    unmade = []
    above: Branch | None = branch
    while above is not None and above.first is None:
        unmade.append(above)
        above = above.outer
    for inner in reversed(unmade):
        outer = inner.outer.first if inner.outer else None
        inner.first = inner.scope = Scope(inner.holder.key ^ (inner.hint or 0), inner, outer.run if outer else None)
    assert branch.first is not None
    return branch.first


def go_on_in(branch: Branch, scope: Scope) -> None:
    """A new invocation that takes up a scope's conversation is no new run. Nor are the agents' spans around it."""
    branch.first = branch.first or scope
    top = branch.outermost
    if top.first is None and top.holder.role == "agent" and not top.holder.first_hand:
        top.first = top.scope = Scope(top.holder.key, top, scope.run)


def another_scope(branch: Branch) -> Scope:
    first = first_scope(branch)
    branch.scopes += 1
    branch.scope = Scope(first.key ^ (branch.scopes << 32), branch, first.run)
    branch.later_scopes.append(branch.scope)
    return branch.scope


def is_within(branch: Branch | None, outer: Branch) -> bool:
    """Whether a branch's holder is that of another, or lies under it."""
    span = branch.holder if branch else None
    while span is not None and span is not outer.holder:
        span = span.parent
    return span is not None
