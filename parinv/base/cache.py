"""Work that is kept for the next evaluation, as far as memory allows."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

BUDGET = 2**29


class Cache(Generic[T]):
    """It keeps what it is offered until its bytes are spent. The caller computes the rest again."""

    def __init__(self, budget: float | None = None) -> None:
        self.room = BUDGET if budget is None else budget
        self._kept: dict[Hashable, T] = {}

    def get(self, key: Hashable) -> T | None:
        return self._kept.get(key)

    def offer(self, key: Hashable, value: T, size: float) -> T:
        """Ranks that compute a value together must state the same `size`, so that all keep it or none."""
        cost = 0 if key in self._kept else size
        if cost <= self.room:
            self._kept[key] = value
            self.room -= cost
        return value

    def fetch(self, key: Hashable, compute: Callable[[], T], size: float) -> T:
        return self._kept[key] if key in self._kept else self.offer(key, compute(), size)
