"""A run's span names, groups and ranks as small numbers that mean the same in every window."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array
from mgprof_analyzer.measure.digest import KNOWN_NAMES, Word
from otel_mgprof import schema

OTHER_REGIONS = "other regions"
WAITING = (*schema.WAITS, *schema.COLLECTIVES)
STALLS = (schema.GC, schema.CHECKPOINT, schema.COMPILE)
INPUT = (schema.DATA, schema.H2D)
_MOST_REGIONS = 40


class Vocabulary(Struct, frozen=True):
    run_hash: int
    ranks: Array  # those that finished a step, in order
    names: tuple[str, ...]  # `step` first, and inner kinds of span after outer ones
    name_hashes: Array
    groups: tuple[str, ...]
    group_hashes: Array

    def code(self, name: str) -> int:
        return self.names.index(name) if name in self.names else -1

    def mask(self, *names: str) -> Array:
        """Indexed by a name's code, whether it is one of these."""
        return np.array([name in names for name in self.names])

    @property
    def compute_names(self) -> tuple[str, ...]:
        regions = (name for name in self.names if name not in KNOWN_NAMES)
        return (schema.FORWARD, schema.BACKWARD, schema.OPTIMIZER, *regions)


def make_vocabulary(run_hash: int, ranks: Iterable[int], words: Iterable[Word]) -> Vocabulary:
    hashes: dict[str, dict[str, int]] = {"name": {}, "group": {}}
    totals: dict[str, float] = defaultdict(float)
    for word in words:
        hashes[word.kind][word.text] = word.hash
        if word.kind == "name":
            totals[word.text] += word.total_ns
    regions = sorted((name for name in totals if name not in KNOWN_NAMES), key=lambda name: (-totals[name], name))
    if len(regions) > _MOST_REGIONS:
        regions = [*(name for name in regions[:_MOST_REGIONS] if name != OTHER_REGIONS), OTHER_REGIONS]
    needed = {*totals, schema.COMM_WAIT}  # the name of waiting that no span covers
    names = (schema.STEP, *sorted(regions), *(name for name in KNOWN_NAMES[1:] if name in needed))
    groups = tuple(sorted(hashes["group"]))
    return Vocabulary(
        run_hash=run_hash,
        ranks=np.array(sorted(set(ranks)), np.int64),
        names=names,
        name_hashes=np.array([hashes["name"].get(name, 0) for name in names], np.uint64),
        groups=groups,
        group_hashes=np.array([hashes["group"][group] for group in groups], np.uint64),
    )
