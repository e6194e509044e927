"""Why a run ended."""

from enum import StrEnum


class Reason(StrEnum):
    """A stall's reason code, in the order that they are tried, or the ending of a run that was not stopped."""

    STALL_PENDING_EXPIRED = "STALL_PENDING_EXPIRED"
    STALL_EMPTY_CALL = "STALL_EMPTY_CALL"
    STALL_ARGUMENT_CHURN = "STALL_ARGUMENT_CHURN"
    STALL_CYCLE = "STALL_CYCLE"
    STALL_REPEATED_ERROR = "STALL_REPEATED_ERROR"
    STALL_NO_STATE_CHANGE = "STALL_NO_STATE_CHANGE"

    PLAN_EXHAUSTED = "PLAN_EXHAUSTED"
    STEP_CAP = "STEP_CAP"
    TIMEOUT = "TIMEOUT"
    ERROR = "ERROR"
    CANCELLED = "CANCELLED"
