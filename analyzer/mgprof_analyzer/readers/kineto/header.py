"""What a trace says about itself."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from mgprof_analyzer.readers.kineto.scanner import Metadata
from mgprof_analyzer.readers.limits import MAX_COUNT, MAX_RANKS, MAX_TIME_NS
from otel_mgprof import schema


class Header(Struct, frozen=True):
    rank: int | None
    has_absurd_rank: bool
    world_size: int | None
    groups: dict[str, list[int]]  # global ranks by name; empty where the trace does not list them
    has_subgroups: bool | None
    host: str | None
    base_ns: int  # what the events' times count from
    devices: list[dict[str, Any]]
    run: str | None  # this and `first_step` are set on captures in depth
    first_step: int | None


def read_header(metadata: Metadata) -> Header:
    info = next(iter(_objects([metadata.get("distributedInfo")])), {})
    written_rank = metadata.get(schema.PROFILE_RANK)
    written_rank = info.get("rank") if written_rank is None else written_rank
    rank, world_size = _whole(written_rank, MAX_RANKS), _whole(info.get("world_size"), MAX_RANKS + 1) or None
    groups = _objects(info.get("pg_config"))
    host, run = metadata.get("host_name"), metadata.get(schema.PROFILE_RUN_ID)
    return Header(
        rank=rank,
        has_absurd_rank=rank is None and written_rank not in (None, -1),
        world_size=world_size,
        groups={str(group.get("pg_name")): ranks_in(group.get("ranks")) for group in groups},
        has_subgroups=any(group.get("pg_size") != world_size for group in groups) if groups else None,
        host=_text(host),
        base_ns=_whole(metadata.get("baseTimeNanoseconds"), MAX_TIME_NS) or 0,
        devices=_objects(metadata.get("deviceProperties")),
        run=_text(run),
        first_step=_whole(metadata.get(schema.PROFILE_FIRST_STEP), MAX_COUNT),
    )


def ranks_in(written: object) -> list[int]:
    """A list of ranks, or its text. torch shortens a long one with dots, which leaves none."""
    parts = str(written).strip('"[]').split(",")
    ranks = [rank for part in parts if (rank := _whole(part.strip(), MAX_RANKS)) is not None]
    return ranks if len(ranks) == len(parts) else []


def _whole(written: object, limit: int) -> int | None:
    text = str(written).removesuffix(".0")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 and int(text) < limit else None


def _text(written: object) -> str | None:
    return None if written is None else str(written).encode(errors="replace").decode()


def _objects(written: object) -> list[dict[str, Any]]:
    return [each for each in written if isinstance(each, dict)] if isinstance(written, list) else []
