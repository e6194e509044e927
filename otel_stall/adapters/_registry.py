"""Open invocations, for frameworks whose hooks share no object to keep one on."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from otel_stall.live import health

MAX_OPEN = 10_000

_Value = TypeVar("_Value")


class Registry(Generic[_Value]):
    """Thread-safe and bounded: past `MAX_OPEN`, the value that was used least recently is given up."""

    def __init__(self, give_up: Callable[[_Value], object]) -> None:
        self._give_up = give_up
        self._values: OrderedDict[Hashable, _Value] = OrderedDict()

    def __reduce__(self) -> tuple[object, ...]:
        # Frameworks copy their agents, and with them the guard. A copy has no runs open.
        return type(self), (self._give_up,)

    def get(self, key: Hashable) -> _Value | None:
        with health.process.lock:
            value = self._values.get(key)
            if value is not None:
                self._values.move_to_end(key)
            return value

    def setdefault(self, key: Hashable, value: _Value) -> _Value:
        with health.process.lock:
            value = self._values.setdefault(key, value)
            evicted = self._values.popitem(last=False)[1] if len(self._values) > MAX_OPEN else None
        if evicted is not None:
            health.count(health.EVICTIONS)
            self._give_up(evicted)
        return value

    def pop(self, key: Hashable) -> _Value | None:
        with health.process.lock:
            return self._values.pop(key, None)

    def items(self) -> list[tuple[Hashable, _Value]]:
        with health.process.lock:
            return list(self._values.items())
