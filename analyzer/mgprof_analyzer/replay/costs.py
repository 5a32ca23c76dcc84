"""The costs of a graph's work and transfers under a scenario."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, combined, grouped, index_in, max_by, ratio, sum_by
from mgprof_analyzer.measure.joins import TOLERANCE_NS
from mgprof_analyzer.measure.peers import peer_values
from mgprof_analyzer.measure.traffic import Traffic, UsualTransfers
from mgprof_analyzer.measure.vocabulary import WAITING, Vocabulary
from mgprof_analyzer.model.scenario import Equalise, EvenSpans, Remove, ScaleTime, Scenario, Selection, SetTransfer
from mgprof_analyzer.replay.graph import Graph, Transfers
from otel_mgprof import schema


class Costs(Struct):
    work_ns: Array
    transfer_ns: Array
    is_removed: Array  # [match]


def costs_under(scenario: Scenario, graph: Graph, vocabulary: Vocabulary) -> Costs:
    transfers = graph.transfers
    costs = Costs(graph.work.cost_ns.copy(), transfers.cost_ns.copy(), np.zeros(len(transfers.cost_ns), bool))
    for change in scenario:
        if isinstance(change, ScaleTime):
            costs.work_ns[_work_of(graph, vocabulary, change.names, change.ranks)] *= change.factor
        elif isinstance(change, Equalise):
            for name in change.names:
                _equalise(costs.work_ns, name, change, graph, vocabulary)
        elif isinstance(change, EvenSpans):
            for name in change.names:
                rows = _work_of(graph, vocabulary, (name,), ())
                lane, share = graph.work.lane[rows], graph.work.span_share[rows]
                costs.work_ns[rows] = (
                    ratio(np.bincount(lane, costs.work_ns[rows]), np.bincount(lane, share))[lane] * share
                )
        elif isinstance(change, SetTransfer):
            chosen = selected(change, transfers, transfers.bytes, vocabulary)
            costs.transfer_ns[chosen] = costs.transfer_ns[chosen] * change.factor + change.seconds * 1e9
        else:
            chosen = _to_remove(change, transfers, vocabulary)
            costs.is_removed[chosen] = True
            costs.transfer_ns[chosen] = 0
            costs.work_ns[_launching(graph, costs.is_removed)] = 0
    return costs


def gapless_costs(graph: Graph, vocabulary: Vocabulary) -> Costs:
    return costs_under((ScaleTime((schema.STEP,), 0.0),), graph, vocabulary)


def balanced_costs(graph: Graph, vocabulary: Vocabulary, mean_span_ns: Array, usual: UsualTransfers) -> Costs:
    """Without gaps, every span at the mean of its name and every transfer at the median of its kind."""
    costs, work, transfers = gapless_costs(graph, vocabulary), graph.work, graph.transfers
    is_compute = ~vocabulary.mask(schema.STEP, *WAITING)[work.name]
    costs.work_ns = np.where(is_compute, mean_span_ns[work.name] * work.span_share, costs.work_ns)
    kind = index_in(
        combined(usual.op, usual.size, usual.bytes), combined(transfers.op, transfers.size, transfers.bytes)
    )
    costs.transfer_ns[kind >= 0] = usual.median_ns[kind[kind >= 0]]
    return costs


def selected(selection: Selection, rows: Transfers | Traffic, sizes: Array, vocabulary: Vocabulary) -> Array:
    """Which rows the selection admits; `sizes` are their bytes, negative where unknown."""
    chosen = np.ones(len(sizes), bool)
    if selection.ops:
        ops = (*selection.ops, schema.RECV) if schema.SEND in selection.ops else selection.ops
        chosen &= vocabulary.mask(*ops)[rows.op]
    if selection.groups:
        groups = set(selection.groups)
        chosen &= np.array([*(group in groups for group in vocabulary.groups), "" in groups])[rows.group]
    if selection.pairs:
        chosen &= np.isin(combined(rows.sender, rows.receiver), combined(*np.array(selection.pairs).T))
    if selection.min_bytes is not None:
        chosen &= sizes >= selection.min_bytes
    if selection.max_bytes is not None:
        chosen &= (sizes >= 0) & (sizes <= selection.max_bytes)
    if selection.site is not None:
        chosen &= rows.site == selection.site
    for other in selection.outside:
        chosen &= ~selected(other, rows, sizes, vocabulary)
    return chosen


def _work_of(graph: Graph, vocabulary: Vocabulary, names: tuple[str, ...], ranks: tuple[int, ...]) -> Array:
    rows = np.flatnonzero(vocabulary.mask(*names).take(graph.work.name))
    if ranks:
        rows = rows[np.isin(vocabulary.ranks, ranks)[graph.lane_rank[graph.work.lane[rows]]]]
    return rows


def _equalise(work_ns: Array, name: str, change: Equalise, graph: Graph, vocabulary: Vocabulary) -> None:
    rows = _work_of(graph, vocabulary, (name,), ())
    own = sum_by(graph.work.lane[rows], work_ns[rows], len(graph.lane_step))
    table = np.full((graph.lane_step[-1] + 1, len(vocabulary.ranks)), np.nan)
    table[graph.lane_step, graph.lane_rank] = own
    factor = ratio(peer_values(table, graph.stage, change.to)[graph.lane_step, graph.lane_rank], own, 1.0)
    if change.to == "median":
        factor = np.minimum(factor, 1.0)
    rows = _work_of(graph, vocabulary, (name,), change.ranks)
    work_ns[rows] *= factor[graph.work.lane[rows]]


def _launching(graph: Graph, is_chosen: Array) -> Array:
    """The slivers of work between back-to-back collectives, which are the cost of making the call."""
    edges = graph.edges
    rows = edges.first[np.append(is_chosen, False)[edges.match] & (edges.end == edges.first + 1)]
    slivers: Array = rows[graph.work.cost_ns[rows] < TOLERANCE_NS]
    return slivers


def _to_remove(change: Remove, transfers: Transfers, vocabulary: Vocabulary) -> Array:
    rows = np.flatnonzero(selected(change, transfers, transfers.bytes, vocabulary))
    if not change.keep_last:
        return rows
    batches, batch = grouped(*(column[rows] for column in (transfers.step, transfers.group, transfers.sender)))
    kept: Array = rows[transfers.seq[rows] < max_by(batch, transfers.seq[rows], len(batches), -1)[batch]]
    return kept
