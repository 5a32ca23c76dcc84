"""What a run states about itself, in its resources and records."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct, field

from mgprof_analyzer.measure.digest import Record, Resource
from otel_mgprof import schema

Setting = float | int | str | bool


class Facts(Struct):
    world_size: int | None = None
    service: str | None = None
    hosts: dict[int, str] = field(default_factory=dict)
    settings: dict[str, Setting] = field(default_factory=dict)  # the lowest rank's, where ranks differ
    rank_settings: dict[int, dict[str, Setting]] = field(default_factory=dict)
    backends: set[str] = field(default_factory=set)
    sites: dict[int, str] = field(default_factory=dict)  # "file:line"
    dropped_spans: int = 0
    drop_reasons: set[str] = field(default_factory=set)
    thinned_steps: int = 0
    thinned_s: float = 0.0


def read_facts(resources: Iterable[Resource], records: Iterable[Record]) -> Facts:
    facts = Facts()
    for resource in sorted(resources, key=lambda each: each.rank):
        facts.world_size = max(facts.world_size or 0, resource.world_size or 0) or None
        facts.service = facts.service or resource.service
        if resource.host:
            facts.hosts[resource.rank] = resource.host
    thinned: dict[str, Counter[int]] = {schema.THINNED_STEPS: Counter(), schema.THINNED_SECONDS: Counter()}
    for record in sorted({each.key: each for each in records}.values(), key=lambda each: (each.start_ns, each.key)):
        given = {key: _typed(value) for key, value in msgspec.json.decode(record.attributes or "{}").items()}
        if record.name == schema.RUN_RECORD:
            facts.rank_settings.setdefault(record.rank, {}).update(given)
        elif record.name == schema.GROUP_RECORD and record.group is not None:
            facts.backends.add(str(given.get(schema.GROUP_BACKEND, "")))
        elif record.name == schema.SITE_RECORD and record.site is not None and schema.CODE_FILE in given:
            facts.sites[record.site] = f"{given[schema.CODE_FILE]}:{given.get(schema.CODE_LINE, '?')}"
        elif record.name == schema.DROPPED_RECORD:
            facts.dropped_spans += int(_amount(given.get(schema.DROPPED_SPANS)))
            facts.drop_reasons.add(str(given.get(schema.DROPPED_REASON, "no reason given")))
        elif record.name == schema.THINNED_RECORD:
            for key, totals in thinned.items():
                totals[record.rank] += _amount(given.get(key))  # type: ignore[assignment]
    for rank in sorted(facts.rank_settings, reverse=True):
        facts.settings |= facts.rank_settings[rank]
    for rank, steps in thinned[schema.THINNED_STEPS].most_common(1):
        facts.thinned_steps, facts.thinned_s = int(steps), thinned[schema.THINNED_SECONDS][rank]
    return facts


def _typed(value: Any) -> Setting:
    """Jaeger and Zipkin may have turned numbers and flags into strings."""
    if isinstance(value, str):
        with contextlib.suppress(msgspec.DecodeError):
            typed: Setting = msgspec.json.decode(value.lower(), type=int | bool)
            return typed
    return value if isinstance(value, Setting) else str(value)


def _amount(value: Setting | None) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        if math.isfinite(amount := float(value or 0)):
            return max(amount, 0.0)
    return 0.0
