"""What-if questions, as data. A scenario is a tuple of changes, applied in order before a replay."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct


class ScaleTime(Struct, frozen=True):
    """Multiply the own time of the spans with these names. `step` stands for time that no other span covers."""

    names: tuple[str, ...]
    factor: float
    ranks: tuple[int, ...] = ()  # empty: all


class Equalise(Struct, frozen=True):
    """In each step, give ranks the own time that their peers (the ranks of their pipeline stage) have."""

    names: tuple[str, ...]
    to: Literal["median", "mean", "least"]  # "median" is that of the others, and only ever shortens
    ranks: tuple[int, ...] = ()


class EvenSpans(Struct, frozen=True):
    """Give the spans of each name in a rank's step, such as its micro-batches, equal shares of their time."""

    names: tuple[str, ...]


class Selection(Struct, frozen=True, kw_only=True):
    """Some collectives. An empty or absent field admits all, and the bounds are inclusive."""

    ops: tuple[str, ...] = ()  # a send and its receive are "send"
    groups: tuple[str, ...] = ()
    pairs: tuple[tuple[int, int], ...] = ()  # (sender, receiver)
    min_bytes: int | None = None
    max_bytes: int | None = None
    site: int | None = None
    outside: tuple[Selection, ...] = ()


class SetTransfer(Selection, frozen=True, kw_only=True):
    """Give them the transfer time `factor * recorded + seconds`."""

    factor: float = 0.0
    seconds: float = 0.0


class Remove(Selection, frozen=True, kw_only=True):
    """Let them take no time, and let no rank wait for them."""

    keep_last: bool = False  # of each group in each step, as if the others had been batched into it


Change = ScaleTime | Equalise | EvenSpans | SetTransfer | Remove
Scenario = tuple[Change, ...]
