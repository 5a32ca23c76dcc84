"""How long messages would take at other sizes and among other ranks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from mgprof_analyzer.model.bandwidth import bus_factor
from mgprof_analyzer.model.curve import LATENCY_BYTES, Curve, Point
from mgprof_analyzer.planning.recording import Kind, Recording
from mgprof_analyzer.planning.request import Caveats, Request
from mgprof_analyzer.planning.results import Link
from otel_mgprof import schema

USUAL_GPUS_PER_NODE = 8
UNSIZED_BYTES = 2**30  # stands for a message of unknown size, which is taken to be all bandwidth


class Message(Struct, frozen=True):
    op: str
    bytes: float
    ranks: int
    reach: int  # how many consecutive ranks the group spreads over, which decides the links that it crosses


class Links:
    """The trace says how long its own messages took. The models say only how that time changes."""

    def __init__(self, recording: Recording, request: Request, caveats: Caveats) -> None:
        self._recording, self._request, self._caveats = recording, request, caveats
        self.gpus_per_node = request.gpus_per_node or recording.full_host_ranks or USUAL_GPUS_PER_NODE
        is_whole = not recording.report.run.missing_ranks
        self._traced = {key: _traced_curve(points, is_whole) for key, points in _points(recording.kinds).items()}
        measured: dict[tuple[str, int], list[Point]] = defaultdict(list)
        if machine := request.machine:
            for row in machine.collectives + machine.subgroups:
                measured[row.op, row.group_size].append((row.bytes, row.time_s))
            for pair in machine.pairs:
                measured[schema.SEND, 2].append((pair.bytes, pair.time_s))
        self._measured = {key: Curve.fitted(points) for key, points in measured.items()}
        sized = [kind for kind in recording.kinds if kind.bytes and kind.transfer_s > 0]
        self._heaviest = max(sized, key=lambda kind: (kind.is_data, kind.bytes_per_step), default=None)

    @property
    def is_known(self) -> bool:
        return bool(self._heaviest) or any(op == schema.ALL_REDUCE for op, _ in self._measured)

    def is_measured(self, ranks: int) -> bool:
        return ranks in (1, self._recording.world_size) or (schema.ALL_REDUCE, ranks) in self._measured

    def describe(self) -> Iterator[Link]:
        used = {op for op, _ in self._traced} or {schema.ALL_REDUCE}
        for source, curves in (("trace", self._traced), ("machine", self._measured)):
            for (op, ranks), curve in curves.items():
                if op in used:
                    yield Link(
                        op=op,
                        group_size=ranks,
                        source=source,
                        latency_s=curve.latency_s,
                        busbw_bytes_per_s=bus_factor(op, ranks) / curve.byte_s if curve.byte_s else None,
                        min_bytes=curve.points[0][0],
                        max_bytes=curve.points[-1][0],
                    )

    def moved_s(self, kind: Kind, size: float, ranks: int, reach: int) -> float:
        """The time of a recorded kind of message, at another size and in another group."""
        if ranks <= 1 or kind.transfer_s <= 0:
            return 0.0
        was = Message(kind.op, recorded_bytes(kind), kind.group_size, kind.reach)
        new = Message(kind.op, size, ranks, reach)
        if (was_s := self._measured_s(was)) and (new_s := self._measured_s(new)):
            # What the job took beyond the idle link is its own overhead, and does not grow with a slower link.
            seconds = kind.transfer_s * new_s / was_s
            seconds = min(seconds, kind.transfer_s + new_s - was_s) if new_s > was_s else seconds
        else:
            curve = self._traced.get((kind.op, kind.group_size)) or Curve.assumed([(was.bytes, kind.transfer_s)])
            seconds = kind.transfer_s * self._along(curve, kind.group_size, new) / curve.time_s(was.bytes)
            if kind.bytes and curve.points[0][0] > LATENCY_BYTES and new != was:
                self._caveats.assume(
                    "No small message in the trace shows the latency, so it is taken as the time of 1 MiB, and 1 ms at "
                    "most; --machine measures it."
                )
        if kind.bytes is None:
            self._caveats.assume("Messages of unrecorded size are taken to be limited by bandwidth.")
        return seconds if kind.bytes is None or was.reach > self.gpus_per_node else max(seconds, self._network_s(new))

    def time_s(self, message: Message) -> float | None:
        """The time of a message that the trace lacks: that of its heaviest kind, converted, or else the machine's."""
        if message.ranks <= 1:
            return 0.0
        if (kind := self._heaviest) is None:
            seconds = self._measured_s(message)
            return seconds and max(seconds, self._network_s(message))
        alike = Message(kind.op, message.bytes, message.ranks, message.reach)
        own_s, alike_s = self._measured_s(message), self._measured_s(alike)
        by_volume = bus_factor(message.op, message.ranks) / bus_factor(kind.op, message.ranks)
        ratio = own_s / alike_s if own_s and alike_s else by_volume
        return ratio * self.moved_s(kind, message.bytes, message.ranks, message.reach)

    def _measured_s(self, message: Message) -> float | None:
        sizes = [ranks for op, ranks in self._measured if op == message.op]
        if not sizes:
            return None
        # A smaller measured group would miss the slowest link that this one crosses.
        ranks = min((size for size in sizes if size >= message.reach), default=max(sizes))
        return self._along(self._measured[message.op, ranks], ranks, message)

    def _along(self, curve: Curve, ranks: int, message: Message) -> float:
        growth = curve.growth(message.op, message.bytes, ranks, message.ranks, is_gloo=self._recording.is_gloo)
        return curve.time_s(message.bytes) * growth

    def _network_s(self, message: Message) -> float:
        rate = self._request.network_bandwidth if message.reach > self.gpus_per_node else None
        return message.bytes * bus_factor(message.op, message.ranks) / (rate or math.inf)


def recorded_bytes(kind: Kind) -> float:
    if kind.op == schema.BARRIER:
        return 1
    return UNSIZED_BYTES if kind.bytes is None else max(kind.bytes, 1)


def _points(kinds: Iterable[Kind]) -> dict[tuple[str, int], list[Point]]:
    points: dict[tuple[str, int], list[Point]] = defaultdict(list)
    for kind in kinds:
        if kind.bytes and kind.transfer_s > 0:
            points[kind.op, kind.group_size].append((kind.bytes, kind.transfer_s))
    return points


def _traced_curve(points: list[Point], is_whole: bool) -> Curve:
    """Noise in large messages would pass for latency, and so would waiting for a rank that is not in the trace."""
    if not is_whole:
        return Curve.assumed([max(points)])
    smallest, largest = min(points)[0], max(points)[0]
    return Curve.fitted(points) if smallest <= min(LATENCY_BYTES, largest / 16) else Curve.assumed(points)
