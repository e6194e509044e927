"""A span's rows."""

from otel_stall.dialects.span import RawSpan
from otel_stall.rule.policy import Policy
from otel_stall.store.schema import Row


def rows_of(span: RawSpan, policy: Policy, previews: bool = False) -> list[Row]:
    """The span's own row, then a row for each call that only this span tells of.

    Raises `InputError` for a span whose ids or times no store can hold. Odd attributes are never an error.
    """
    raise NotImplementedError
