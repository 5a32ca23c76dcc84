"""The processes that wrote spans or metrics: the `resources` table."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct

from mgprof_analyzer.readers.attributes import ABSENT, ABSURD, as_integer, retyped
from mgprof_analyzer.readers.limits import MAX_RANKS
from otel_mgprof import schema

_IN_COLUMNS = (schema.RUN_ID, schema.RANK, schema.WORLD_SIZE, schema.HOST_NAME, schema.SERVICE_NAME)


class Origin(Struct, frozen=True, eq=False):
    source: str
    attributes: dict[str, Any]
    run: str
    rank: int  # ABSURD where the source's is
    service: str

    def row(self) -> dict[str, object]:
        world_size = as_integer(self.attributes.get(schema.WORLD_SIZE))
        others = {key: retyped(key, value) for key, value in self.attributes.items() if key not in _IN_COLUMNS}
        return {
            "run": self.run,
            "rank": self.rank,
            "world_size": world_size if 0 < world_size <= MAX_RANKS else None,
            "host": self.attributes.get(schema.HOST_NAME),
            "service": self.service or None,
            "source": self.source,
            "attributes": msgspec.json.encode(others, order="sorted").decode() if others else None,
        }


class Origins:
    """Gives equal resources the same Origin."""

    def __init__(self) -> None:
        self._known: dict[bytes, Origin] = {}

    def of(self, source: str, attributes: dict[str, Any]) -> Origin:
        identity = msgspec.json.encode((source, attributes))
        if identity not in self._known:
            rank = as_integer(attributes.get(schema.RANK))
            self._known[identity] = Origin(
                source,
                attributes,
                run=_text(attributes.get(schema.RUN_ID)),
                rank=0 if rank == ABSENT else rank if 0 <= rank < MAX_RANKS else ABSURD,
                service=_text(attributes.get(schema.SERVICE_NAME)),
            )
        return self._known[identity]


def _text(value: object) -> str:
    return "" if value is None else str(value)
