"""Numbers each distinct text of a trace, so that events can be held and compared as integers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import count, islice
from typing import Any, Generic, TypeVar

import numpy as np

from mgprof_analyzer.model.timeline import Array

Key = TypeVar("Key", bound=Hashable)


class Numbering(Generic[Key]):
    """Numbers keys from 0, in the order in which they are first seen."""

    def __init__(self, *first: Key) -> None:
        self._ids: defaultdict[Key, int] = defaultdict(count().__next__)
        self.ids(first)

    def __reduce__(self) -> tuple[type, tuple[Key, ...]]:
        return Numbering, tuple(self._ids)

    def id(self, key: Key) -> int:
        return self._ids[key]

    def ids(self, keys: Iterable[Key]) -> Array:
        return np.fromiter(map(self._ids.__getitem__, keys), np.int32)

    def keys(self) -> list[Key]:
        return list(self._ids)

    def keys_from(self, first: int) -> list[Key]:
        return list(islice(reversed(self._ids), len(self._ids) - first))[::-1]

    def table(self, function: Callable[[Key], object], dtype: Any = bool) -> Array:
        """`function` of every key, to be indexed by ids."""
        return np.fromiter(map(function, self.keys()), dtype)
