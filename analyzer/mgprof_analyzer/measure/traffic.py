"""Totals of communication by kind: operation, group, pair, call site and size within a power of two."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from mgprof_analyzer.measure.arrays import Array, grouped, index_in, max_by, quantile_by, ratio, stack, sum_by, take
from mgprof_analyzer.measure.flatten import FlatWindow


class Traffic(Struct, frozen=True):
    op: Array
    group: Array
    size: Array
    sender: Array
    receiver: Array
    site: Array
    magnitude: Array  # floor(log2(bytes)), or -1 where the bytes are unknown
    count: Array
    members: Array  # those that are present, summed
    bounds: Array  # how many transfers are upper bounds
    partial: Array  # how many lack members
    in_forward: Array  # how many were launched in the forward pass
    bytes: Array
    transfer_s: Array
    wait_s: Array  # of the mean member, as are the next two
    exposed_s: Array
    exposed_transfer_s: Array

    def __len__(self) -> int:
        return len(self.op)

    @property
    def mean_bytes(self) -> Array:
        """Of one message; -1 where unknown."""
        return np.where(self.magnitude < 0, -1, self.bytes / self.count)

    def by(self, *keys: str) -> Traffic:
        """Summed over all but these keys. The others keep their largest value."""
        example, group = grouped(*(getattr(self, key) for key in keys))
        totals = {key: sum_by(group, getattr(self, key), len(example)) for key in _TOTALS}
        labels = {key: max_by(group, getattr(self, key), len(example), -1) for key in KEYS if key not in keys}
        merged = replace(take(self, example), **totals, **labels)
        return take(merged, np.lexsort([getattr(merged, key) for key in reversed(keys)]))


KEYS = ("op", "group", "size", "sender", "receiver", "site", "magnitude")
_TOTALS = tuple(key for key in Traffic.__struct_fields__ if key not in KEYS)


class UsualTransfers(Struct, frozen=True):
    """The median transfer of each kind: operation, group size and exact bytes."""

    op: Array
    size: Array
    bytes: Array
    count: Array
    median_ns: Array


def measure_traffic(flat: FlatWindow, measured: Array) -> tuple[Traffic, UsualTransfers]:
    matches, members, placed = flat.matches, flat.members, flat.placed
    waited = np.append(0, np.cumsum(flat.segments.duration_ns * flat.segments.is_waiting))
    transfer = matches.transfer_ns[members.match]
    at_end = waited[flat.finish_cut]
    exposed = at_end - np.interp(np.maximum(placed.end - members.duration_ns, placed.start), flat.cuts, waited)
    exposed_transfer = at_end - np.interp(np.maximum(placed.end - transfer, placed.start), flat.cuts, waited)
    wait = np.maximum(members.duration_ns - transfer, 0)  # but one whose end was seen late waited only while blocked
    present = np.bincount(members.match, minlength=len(matches))

    def mean_s(values: Array) -> Array:
        return ratio(sum_by(members.match, values, len(matches)), present) / 1e9

    is_counted = (index_in(measured, matches.step) >= 0) & (present > 0)
    each = Traffic(
        op=matches.op,
        group=matches.group,
        size=matches.size,
        sender=matches.sender,
        receiver=matches.receiver,
        site=matches.site,
        magnitude=np.where(matches.bytes < 0, -1, np.frexp(np.maximum(matches.bytes, 1))[1] - 1),
        count=np.ones(len(matches)),
        members=present,
        bounds=matches.is_bound,
        partial=matches.is_partial,
        in_forward=max_by(members.match, flat.is_in_forward, len(matches), False),
        bytes=np.maximum(matches.bytes, 0),
        transfer_s=matches.transfer_ns / 1e9,
        wait_s=mean_s(np.where(members.end_is_bound, np.minimum(wait, exposed), wait)),
        exposed_s=mean_s(exposed),
        exposed_transfer_s=mean_s(exposed_transfer),
    )
    counted = take(matches, is_counted)
    example, kind = grouped(counted.op, counted.size, counted.bytes)
    usual = UsualTransfers(
        counted.op[example],
        counted.size[example],
        counted.bytes[example],
        np.bincount(kind, minlength=len(example)),
        quantile_by(kind, counted.transfer_ns, len(example), 0.5),
    )
    return take(each, is_counted).by(*KEYS), usual


def merge_usual(parts: Sequence[UsualTransfers]) -> UsualTransfers:
    """The run's median of a kind is taken as the median of its windows' medians."""
    rows = stack(parts)
    example, kind = grouped(rows.op, rows.size, rows.bytes)
    median = quantile_by(kind, rows.median_ns, len(example), 0.5)
    return replace(take(rows, example), count=sum_by(kind, rows.count, len(example)), median_ns=median)
