"""How a run ended, from the name of the error that ended it. A cap, a timeout and a stall are never confused."""

import re

from otel_stall.rule.reasons import Reason

_ENDINGS = (
    (r"Cancel|KeyboardInterrupt|GeneratorExit|SystemExit|AbortError", Reason.CANCELLED),
    (r"Timed?[oO]ut|DeadlineExceeded", Reason.TIMEOUT),
    (
        r"GraphRecursion|Max(Turns|Steps|Iterations)|(Usage|Calls?|Steps?|Turns?)Limit(Exceeded|Reached)",
        Reason.STEP_CAP,
    ),
)


def ending_of_error(*type_names: str) -> Reason:
    """`type_names` are the error's class, and perhaps its base classes."""
    return next(
        (ending for name in type_names for pattern, ending in _ENDINGS if re.search(pattern, name)), Reason.ERROR
    )
