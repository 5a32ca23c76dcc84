"""The communication model: how long a message takes, by its size and by the size of its group."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, median

from msgspec import Struct

from mgprof_analyzer.model.bandwidth import bus_factor
from otel_mgprof import schema

Point = tuple[float, float]  # bytes, seconds

# Where the points cannot tell, the size at which latency is half of the time. It is 0.3 to 5 MB on common links.
ASSUMED_KNEE_BYTES = 2**20
LONGEST_ASSUMED_LATENCY_S = 1e-3  # a slow link lacks bandwidth, but answers as soon as a fast one
LATENCY_BYTES = 2**16  # a message up to this size shows a link's latency
_TREES = (schema.BROADCAST, schema.REDUCE, schema.BARRIER)


class Curve(Struct, frozen=True):
    """A latency and a cost per byte, and the measured points, which correct that line where the link changes gear."""

    latency_s: float
    byte_s: float
    points: tuple[Point, ...]  # one for each size, ascending

    @classmethod
    def fitted(cls, points: Iterable[Point]) -> Curve:
        """Least squares on relative errors, so that large messages do not drown the small; neither term is negative."""
        merged = _merge(points)
        if len(merged) == 1:
            return cls.assumed(merged)
        ones, sizes = [1 / time for _, time in merged], [size / time for size, time in merged]
        oo, os, ss = _dot(ones, ones), _dot(ones, sizes), _dot(sizes, sizes)
        latency, per_byte = sum(ones) * ss - sum(sizes) * os, sum(sizes) * oo - sum(ones) * os
        determinant = oo * ss - os * os
        if per_byte <= 0 or determinant <= 0:
            return cls(sum(ones) / oo, 0.0, merged)
        if latency <= 0:
            return cls(0.0, sum(sizes) / ss, merged)
        return cls(latency / determinant, per_byte / determinant, merged)

    @classmethod
    def assumed(cls, points: Iterable[Point]) -> Curve:
        """For sizes too alike to part latency from bandwidth."""
        merged = _merge(points)
        size, time = (fmean(column) for column in zip(*merged, strict=True))
        latency = time * ASSUMED_KNEE_BYTES / (size + ASSUMED_KNEE_BYTES)
        if size > LATENCY_BYTES:
            latency = min(latency, LONGEST_ASSUMED_LATENCY_S)
        return cls(latency, (time - latency) / size, merged)

    @property
    def error_share(self) -> float:
        """The mean distance of the points from the line."""
        return fmean(abs(self.line_s(size) / time - 1) for size, time in self.points)

    def line_s(self, size: float) -> float:
        return self.latency_s + self.byte_s * max(size, 1)

    def time_s(self, size: float) -> float:
        """The line, bent to pass through the points; beyond them it keeps the nearest one's correction."""
        above = bisect_left(self.points, (size, 0.0))
        (small, small_s), (large, large_s) = (
            self.points[max(above - 1, 0)],
            self.points[min(above, len(self.points) - 1)],
        )
        share = math.log(size / small) / math.log(large / small) if large > small else 0.0
        low, high = small_s / self.line_s(small), large_s / self.line_s(large)
        return self.line_s(size) * low * math.pow(high / low, share)

    def growth(self, op: str, size: float, ranks: int, new_ranks: int, *, is_gloo: bool) -> float:
        """How much longer the message takes among `new_ranks` than among `ranks`, over links of the same speed."""
        if new_ranks <= 1:
            return 0.0
        if op in (schema.SEND, schema.RECV):
            return 1.0
        is_tree = op in _TREES or (op == schema.ALL_REDUCE and not is_gloo)
        hops = math.log2(new_ranks) / math.log2(ranks) if is_tree else (new_ranks - 1) / (ranks - 1)
        latency_share = self.latency_s / self.line_s(size)
        return latency_share * hops + (1 - latency_share) * bus_factor(op, new_ranks) / bus_factor(op, ranks)


def _merge(points: Iterable[Point]) -> tuple[Point, ...]:
    times = defaultdict(list)
    for size, time in points:
        times[max(size, 1)].append(time)
    return tuple((size, median(times[size])) for size in sorted(times))


def _dot(left: list[float], right: list[float]) -> float:
    return math.fsum(a * b for a, b in zip(left, right, strict=True))
