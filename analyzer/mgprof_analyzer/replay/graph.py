"""The dependency graph of a window.

Its nodes are the points at which a rank may have to wait, and the completion of each collective. An edge carries a
stretch of one lane's own time, a transfer, or both, so that any change of costs is only a change of weights.
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from mgprof_analyzer.measure.arrays import Array, stack, take
from mgprof_analyzer.measure.flatten import FlatWindow
from mgprof_analyzer.measure.joins import TOLERANCE_NS
from mgprof_analyzer.measure.matching import ROOTED
from mgprof_analyzer.measure.vocabulary import Vocabulary
from mgprof_analyzer.replay.order import levels
from otel_mgprof import schema


class Work(Struct, frozen=True):
    """The segments that have a cost of their own."""

    lane: Array
    name: Array
    cost_ns: Array
    span_share: Array


class Transfers(Struct, frozen=True):
    op: Array
    group: Array
    size: Array
    bytes: Array
    sender: Array
    receiver: Array
    site: Array
    seq: Array
    step: Array
    cost_ns: Array


class Edges(Struct, frozen=True):
    source: Array
    target: Array
    first: Array  # it carries Work[first:end]
    end: Array
    match: Array  # -1: none
    carries_transfer: Array
    extra_ns: Array  # what this member took beyond the transfer without waiting; it shrinks with the transfer
    is_wait: Array  # a rank waits for `match` here


class Graph(Struct, frozen=True):
    """Nodes are numbered by level and edges sorted by target, so that each level is one slice of both."""

    work: Work
    transfers: Transfers
    edges: Edges
    first_edge: Array  # [node], and one more
    first_node: Array  # [level], and one more
    lane_step: Array
    lane_rank: Array
    lane_start: Array  # nodes
    lane_end: Array
    stage: Array


def build_graph(flat: FlatWindow, stage: Array, vocabulary: Vocabulary) -> Graph:
    segments, matches, members = flat.segments, flat.matches, flat.members
    has_cost = ~segments.is_blocked & (segments.duration_ns > 0)
    work_before = np.append(0, np.cumsum(has_cost))  # [cut]
    is_point = np.zeros(len(flat.cuts), bool)
    for cuts in (flat.lane_first_cut, flat.lane_last_cut, flat.join_cut[flat.join_cut >= 0]):
        is_point[cuts] = True
    point_at = np.cumsum(is_point) - 1  # [cut]: the last point at or before it
    nodes = int(point_at[-1]) + 1 + len(matches)

    # A sender whose data is buffered, or one side of a rooted operation, may return before its peers arrive.
    may_leave = vocabulary.mask(schema.SEND, *ROOTED)[flat.placed.name]
    transfer = matches.transfer_ns[members.match]
    is_apart = matches.crosses_steps[members.match]
    leaves_early = may_leave & (members.duration_ns - transfer <= TOLERANCE_NS + transfer / 2)
    for suspects in (may_leave, np.ones_like(may_leave), may_leave):  # a cycle means that some match is not as it seems
        edges = _edges(flat, work_before, is_point, point_at, leaves_early, is_apart)
        level = levels(edges.source, edges.target, nodes)
        if level.min() >= 0:
            break
        is_stuck = suspects & (level[nodes - len(matches) + members.match] < 0)
        leaves_early |= is_stuck
        is_apart |= is_stuck & (suspects is not may_leave)

    by_level = np.argsort(level.astype(np.min_scalar_type(level.max())), kind="stable")
    number = np.empty(nodes, np.int32)
    number[by_level] = np.arange(nodes)
    edges = replace(edges, source=number[edges.source], target=number[edges.target])
    kept = np.flatnonzero(has_cost)
    return Graph(
        work=Work(
            segments.lane[kept].astype(np.int32),
            segments.name[kept].astype(np.uint8),
            segments.duration_ns[kept],
            segments.span_share[kept].astype(np.float32),
        ),
        transfers=Transfers(
            **{key: getattr(matches, key) for key in Transfers.__struct_fields__ if key != "cost_ns"},
            cost_ns=matches.transfer_ns,
        ),
        edges=take(edges, np.argsort(edges.target)),
        first_edge=np.append(0, np.cumsum(np.bincount(edges.target, minlength=nodes))),
        first_node=np.append(0, np.cumsum(np.bincount(level))),
        lane_step=flat.lanes.step,
        lane_rank=flat.lanes.rank,
        lane_start=number[point_at[flat.lane_first_cut]],
        lane_end=number[point_at[flat.lane_last_cut]],
        stage=stage,
    )


def _edges(
    flat: FlatWindow, work_before: Array, is_point: Array, point_at: Array, leaves_early: Array, is_apart: Array
) -> Edges:
    """A member that is apart takes its recorded time, and neither waits for the others nor holds them up."""
    members, matches = flat.members, flat.matches
    point_work = work_before[is_point]
    has_previous = np.ones(len(point_work), bool)
    has_previous[point_at[flat.lane_first_cut]] = False
    point = np.flatnonzero(has_previous)
    along_lane = _some(point - 1, point, first=point_work[point - 1], end=point_work[point])

    before, match = point_at[flat.launch_cut], members.match
    done, transfer = len(point_work) + match, matches.transfer_ns[match]
    launches = _some(
        before, done, first=point_work[before], end=work_before[flat.launch_cut], match=match, carries=True
    )
    is_queued = (
        (members.after >= 0) & ~is_apart & ~flat.is_blocking & (matches.step[members.after] == matches.step[match])
    )
    queue = _some(len(point_work) + members.after, done, match=match, carries=True)
    is_joined, needed = flat.join_cut >= 0, point_at[flat.join_cut]
    waits = _some(done, needed, match=match, extra=members.tail_ns - transfer, is_wait=True)
    alone = replace(
        launches,
        target=needed.astype(np.int32),
        match=np.where(is_apart, -1, match).astype(np.int32),
        extra_ns=(members.duration_ns - transfer * ~is_apart).astype(np.float32),
        is_wait=waits.is_wait,
    )
    is_alone = leaves_early | is_apart
    return stack(
        [
            along_lane,
            take(launches, ~is_apart),
            take(queue, is_queued),
            take(waits, is_joined & ~is_alone),
            take(alone, is_joined & is_alone),
        ]
    )


def _some(
    source: Array,
    target: Array,
    *,
    first: Array | int = 0,
    end: Array | int = 0,
    match: Array | int = -1,
    carries: bool = False,
    extra: Array | int = 0,
    is_wait: bool = False,
) -> Edges:
    values = (source, target, first, end, match, carries, extra, is_wait)
    types = (np.int32, np.int32, np.int32, np.int32, np.int32, bool, np.float32, bool)
    return Edges(*(np.full(len(source), value, type_) for value, type_ in zip(values, types, strict=True)))
