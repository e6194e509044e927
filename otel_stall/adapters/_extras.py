"""What to say when an adapter's framework is not there."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around an adapter's imports of its framework. A release that is too old fails here as well."""
    try:
        yield
    except ImportError as error:
        advice = f'Install the extra otel-stall[{extra}]; in a clone, that is: pip install ".[{extra}]"'
        raise ImportError(f"this adapter needs its framework ({error}). {advice}", name=error.name) from error
