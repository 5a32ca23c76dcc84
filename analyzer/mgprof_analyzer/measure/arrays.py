"""Small NumPy idioms that the measurements share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

Array = NDArray[Any]
Table = TypeVar("Table", bound=Any)

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def take(table: Table, rows: Array) -> Table:
    """Some rows of a Struct whose fields are all columns."""
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    return replace(table, **{name: getattr(table, name)[rows] for name in table.__struct_fields__})


def stack(tables: Sequence[Table]) -> Table:
    """All rows of such Structs."""
    names = tables[0].__struct_fields__
    return replace(tables[0], **{name: np.concatenate([getattr(table, name) for table in tables]) for name in names})


def combined(*columns: Array) -> Array:
    """One 64-bit key for each row of several integer columns."""
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        key += column.astype(np.uint64)
        key *= _ODD_MULTIPLIER
        key ^= key >> np.uint64(29)
    return key


def grouped(*columns: Array) -> tuple[Array, Array]:
    """A row of each distinct combination of the columns, and each row's combination as an index into those."""
    distinct, group = np.unique(combined(*columns), return_inverse=True)
    example = np.empty(len(distinct), np.int64)
    example[group] = np.arange(len(group))
    return example, group


def index_in(known: Array, values: Array, missing: int = -1) -> Array:
    """Where each value stands in `known`, which need not be sorted."""
    if not len(known):
        return np.full(len(values), missing)
    order = np.argsort(known)
    place = order[np.searchsorted(known[order], values).clip(max=len(known) - 1)]
    return np.where(known[place] == values, place, missing)


def sum_by(group: Array, values: Array, groups: int) -> Array:
    return np.bincount(group, values, groups).astype(float, copy=False)


def min_by(group: Array, values: Array, groups: int, empty: float) -> Array:
    least = np.full(groups, empty, values.dtype)
    np.minimum.at(least, group, values)
    return least


def max_by(group: Array, values: Array, groups: int, empty: float) -> Array:
    most = np.full(groups, empty, values.dtype)
    np.maximum.at(most, group, values)
    return most


def quantiles_around(group: Array, values: Array, groups: int, share: float) -> tuple[Array, Array]:
    """Each group's values just below and just above its quantile. Every group has a row."""
    by_value = np.argsort(values)
    ordered = values[by_value[np.argsort(group[by_value].astype(np.min_scalar_type(groups)), kind="stable")]]
    counts = np.bincount(group, minlength=groups)
    place = np.cumsum(counts) - counts + (counts - 1) * share
    return ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]


def quantile_by(group: Array, values: Array, groups: int, share: float) -> Array:
    below, above = quantiles_around(group, values, groups, share)
    middle: Array = (below + above) / 2
    return middle


def ratio(top: Array, bottom: Array, otherwise: float = 0.0) -> Array:
    shape = np.broadcast_shapes(np.shape(top), np.shape(bottom))
    quotient: Array = np.divide(top, bottom, out=np.full(shape, otherwise), where=bottom != 0)
    return quotient


def blocks_of(count: int, most: int) -> Array:
    """For `count` items in at most `most` consecutive blocks of nearly equal size, each item's block."""
    return np.arange(count) * min(most, count) // max(count, 1)


def block_starts(block: Array) -> Array:
    return np.flatnonzero(np.diff(block, prepend=-1))


def known(value: float) -> float | None:
    """Arrays say unknown with NaN, and the report with None."""
    return None if value != value else float(value)
