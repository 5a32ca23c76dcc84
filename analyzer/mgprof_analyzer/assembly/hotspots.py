"""Hotspots among phases, regions and call sites, with what halving each would buy."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from mgprof_analyzer.measure.digest import KNOWN_NAMES
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.model.report import Hotspot
from mgprof_analyzer.model.scenario import ScaleTime, Scenario, SetTransfer
from otel_mgprof import schema

_MOST = 30
_MOST_REPLAYED = 8
_LEAST_REPLAYED_SHARE = 0.02
_MOST_NAMES = 200
# Capture notes their call site only in some steps, which stand for the rest.
_SAMPLED = (schema.DATA, schema.FORWARD, schema.BACKWARD, schema.OPTIMIZER, schema.EVAL)

Candidate = tuple[Hotspot, Scenario]


def candidates(steady: Steady) -> list[Candidate]:
    """Each with the scenario in which it takes half as long, where that is worth a replay."""
    totals, summary = steady.summary.totals, steady.summary
    lanes = int(totals.steps.sum())
    sites: dict[int, list[int]] = defaultdict(list)
    for code, site in sorted(summary.site_s):
        sites[code] += [site] if site in steady.facts.sites else []

    def candidate(name: str, seconds: float, count: float, site: int | None, part: float = 1) -> Candidate:
        location = steady.location(name) if site is None else steady.facts.sites[site]
        hotspot = Hotspot(
            name=name if site is None else f"{name} at {location}",
            share=seconds / lanes / steady.step_s,
            count=int(count),
            total_s=seconds,
            kind="call_site" if site is not None else "phase" if name in KNOWN_NAMES else "region",
            per_step=count / lanes,
            location=location,
        )
        if name in schema.WAITS:  # mere waiting cannot be halved by itself
            return hotspot, ()
        op = schema.SEND if name == schema.RECV else name
        half = (
            SetTransfer(factor=0.5, ops=(op,), site=site)
            if name in schema.COLLECTIVES
            else ScaleTime((name,), 1 - part / 2)
        )
        return hotspot, (half,)

    found = []
    for name in steady.phases:
        code = steady.vocabulary.code(name)
        seconds, calls = float(totals.own_s[:, code].sum()), float(totals.calls[code])
        found.append(candidate(name, seconds, calls, None))
        if len(sites[code]) > 1:
            located_calls = sum(summary.site_calls[code, site] for site in sites[code])
            scale = calls / located_calls if name in _SAMPLED and located_calls else 1
            for site in sites[code]:
                own_s = min(summary.site_s[code, site] * scale, seconds)
                found.append(
                    candidate(name, own_s, summary.site_calls[code, site] * scale, site, own_s / (seconds or 1))
                )
    found.sort(key=lambda each: -each[0].total_s)
    return [
        (hotspot, scenario if place < _MOST_REPLAYED and hotspot.share >= _LEAST_REPLAYED_SHARE else ())
        for place, (hotspot, scenario) in enumerate(found[:_MOST])
    ]


def with_gains(found: Sequence[Candidate], step_s: Mapping[Scenario, float]) -> tuple[Hotspot, ...]:
    return tuple(
        replace(hotspot, speedup_if_halved=step_s[()] / step_s[scenario]) if scenario and step_s[scenario] else hotspot
        for hotspot, scenario in found
    )


def time_by_name(rows: Iterable[tuple[Any, ...]]) -> tuple[Hotspot, ...]:
    """For spans without steps: rows of name, count and seconds, from any number of pieces."""
    counts: Counter[str] = Counter()
    seconds: dict[str, float] = defaultdict(float)
    for name, count, total_s in rows:
        counts[name] += count
        seconds[name] += total_s
    whole = sum(sorted(seconds.values())) or 1.0
    return tuple(
        Hotspot(name=name, share=seconds[name] / whole, count=counts[name], total_s=seconds[name], kind="span")
        for name in sorted(seconds, key=lambda name: (-seconds[name], name))[:_MOST_NAMES]
    )
