"""Lists of ranks as text: "0-3,8"."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby


def stretches(ranks: Iterable[int]) -> list[list[int]]:
    """In order, cut wherever a rank is left out."""
    return [[rank for _, rank in run] for _, run in groupby(enumerate(sorted(ranks)), lambda at: at[1] - at[0])]


def spell(ranks: Iterable[int]) -> str:
    return ",".join(f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in stretches(ranks))


def parse(text: str, limit: int) -> set[int]:
    """The ranks below `limit`."""
    ranks: set[int] = set()
    for first, last in sorted((int(a), int(b or a)) for a, b in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", text)):
        if min(last, limit - 1) not in ranks:
            ranks.update(range(first, min(last + 1, limit)))
    return ranks
