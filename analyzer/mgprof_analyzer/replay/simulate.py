"""Replays a graph: the longest path to each node, for many steps and several scenarios at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, max_by, ratio, sum_by
from mgprof_analyzer.replay.costs import Costs
from mgprof_analyzer.replay.graph import Graph

# Deep, narrow graphs are replayed in batches of scenarios, which share the fixed cost of each level.
_WIDE_LEVEL = 2000
_BATCH_EDGES = 1_000_000


class Replay(Struct, frozen=True):
    weights: Array  # [edge]
    times: Array  # [node]
    lane_ns: Array


def simulate(graph: Graph, scenarios: Iterable[Costs]) -> Iterator[Replay]:
    """Ranks start a step as far apart as they ended the one before.

    A step's last collective lines its members up whenever they started, so one replay from equal starts tells how far
    apart they end, and a second one from there is exact. The window's first step follows its last.
    """
    scenarios = iter(scenarios)
    step, rank = graph.lane_step, graph.lane_rank
    lane_at = np.full((step[-1] + 1, len(graph.stage)), -1)
    lane_at[step, rank] = np.arange(len(step))
    previous = lane_at[step - 1, rank]
    present = np.bincount(step)
    together = 1 + min(_WIDE_LEVEL * len(graph.first_node), _BATCH_EDGES) // len(graph.edges.source)
    while batch := [_weights(graph, costs) for costs in islice(scenarios, together)]:
        weights = np.stack(batch)
        times = np.zeros((len(batch), len(graph.first_edge) - 1))
        _relax(graph, weights, times)
        if present.max() > 1:
            for row in times:
                ends = row[graph.lane_end]
                row[graph.lane_start] = np.append(ends - ratio(np.bincount(step, ends), present)[step], 0)[previous]
            _relax(graph, weights, times)
        for own_weights, row in zip(weights, times, strict=True):
            yield Replay(own_weights, row, row[graph.lane_end] - row[graph.lane_start])


def _weights(graph: Graph, costs: Costs) -> Array:
    edges = graph.edges
    elapsed = np.zeros(len(costs.work_ns) + 1)
    np.cumsum(costs.work_ns, out=elapsed[1:])
    weights: Array = elapsed.take(edges.end) - elapsed.take(edges.first)
    weights += np.append(costs.transfer_ns, 0).take(edges.match) * edges.carries_transfer
    weights += (
        np.append(np.minimum(costs.transfer_ns / graph.transfers.cost_ns, 1), 1).take(edges.match) * edges.extra_ns
    )
    if costs.is_removed.any():
        weights[edges.is_wait & np.append(costs.is_removed, False).take(edges.match)] = -np.inf
    return weights


def _relax(graph: Graph, weights: Array, times: Array) -> None:
    source, first_edge = graph.edges.source, graph.first_edge
    for first, end in pairwise(graph.first_node[1:].tolist()):
        low, high = first_edge[first], first_edge[end]
        arrivals = times.take(source[low:high], axis=1)
        arrivals += weights[:, low:high]
        np.maximum.reduceat(arrivals, first_edge[first:end] - low, axis=1, out=times[:, first:end])


def critical_path(graph: Graph, replay: Replay, names: int) -> tuple[Array, Array]:
    """Nanoseconds on the path to each step's last rank: by span name, and by rank for all but the transfers."""
    edges, work, times = graph.edges, graph.work, replay.times
    deciding = np.full(len(times), -1)
    on_time = np.flatnonzero(times[edges.source] + replay.weights >= times[edges.target])
    deciding[edges.target[on_time]] = on_time
    ends = times[graph.lane_end]
    last = np.flatnonzero(ends >= max_by(graph.lane_step, ends, graph.lane_step[-1] + 1, -np.inf)[graph.lane_step])
    node = graph.lane_end[last[np.diff(graph.lane_step[last], prepend=-1) > 0]]
    taken = [deciding[node]]
    while len(edge := deciding[edges.source[taken[-1]]]):
        taken.append(edge[edge >= 0])
    path = np.concatenate(taken)

    covering = np.bincount(edges.first[path], minlength=len(work.name) + 1)
    covering -= np.bincount(edges.end[path], minlength=len(work.name) + 1)
    own = work.cost_ns * np.cumsum(covering)[:-1]
    path = path[edges.match[path] >= 0]
    match = edges.match[path]
    moving = graph.transfers.cost_ns[match] * edges.carries_transfer[path] + edges.extra_ns[path]
    by_name = sum_by(work.name, own, names) + sum_by(graph.transfers.op[match], moving, names)
    return by_name, sum_by(graph.lane_rank[work.lane], own, len(graph.stage))
