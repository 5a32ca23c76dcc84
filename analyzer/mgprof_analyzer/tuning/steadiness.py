"""Follow a growing trace, and tell when its step time is known."""

from __future__ import annotations

import math
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev

import msgspec
from msgspec import Struct

from otel_mgprof import schema

FEWEST_STEPS = 16
SHORTEST_S = 1.0
STRICT_S = 3.0
LONGEST_S = 30.0
BLOCKS = 6
STEADY_ERROR = 0.015


class _Value(Struct, rename="camel"):
    int_value: int | None = None


class _Attribute(Struct):
    key: str
    value: _Value


class _Span(Struct, rename="camel"):
    name: str
    end_time_unix_nano: int
    attributes: msgspec.Raw = msgspec.Raw(b"[]")


class _Scope(Struct):
    spans: list[_Span] = []


class _Resource(Struct, rename="camel"):
    scope_spans: list[_Scope] = []


class _Line(Struct, rename="camel"):
    resource_spans: list[_Resource] = []


class StepFeed:
    """When each step ended. It reads far less than an analysis, since it shares the CPUs with the job being timed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0
        self.ends: dict[int, float] = {}  # by step, on the first rank to write it
        self.loader_steps = 0  # a queue that filled during start-up hides a slow loader for about so long

    def read(self) -> bool:
        """Take in the new whole lines, and say whether they held a new step."""
        known = len(self.ends)
        with self._path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                if line.endswith(b"\n"):
                    self._position += len(line)
                    self._take(line)
        return len(self.ends) > known

    def _take(self, line: bytes) -> None:
        try:
            resources = msgspec.json.decode(line, type=_Line, strict=False).resource_spans
        except msgspec.DecodeError:
            return  # torn by a process that died
        for span in (span for each in resources for scope in each.scope_spans for span in scope.spans):
            if span.name not in (schema.STEP, schema.RUN_RECORD):
                continue
            attributes = msgspec.json.decode(span.attributes, type=list[_Attribute], strict=False)
            values = {each.key: each.value.int_value for each in attributes}
            if span.name == schema.RUN_RECORD:
                queued = (values.get(schema.LOADER_WORKERS) or 0) * (values.get(schema.LOADER_PREFETCH) or 0)
                self.loader_steps = max(self.loader_steps, 2 * queued)
            elif schema.OPEN not in values and (step := values.get(schema.ITERATION)) is not None:
                self.ends.setdefault(step, span.end_time_unix_nano / 1e9)


class Window(Struct, frozen=True):
    """The steps after warm-up."""

    first_step: int
    end_step: int  # exclusive
    seconds: float
    error_share: float | None  # the standard error of their mean time

    @property
    def is_enough(self) -> bool:
        steps = self.end_step - self.first_step
        if self.seconds >= LONGEST_S:
            return steps >= BLOCKS
        # Precision comes ever more slowly, so a noisy job is asked for less of it the longer it has run.
        effort = max(1.0, min(self.seconds / STRICT_S, steps / (2 * FEWEST_STEPS)))
        is_steady = self.error_share is not None and self.error_share <= STEADY_ERROR * effort
        return is_steady and steps >= FEWEST_STEPS and self.seconds >= SHORTEST_S


def window(ends: dict[int, float], warmup_steps: int) -> Window | None:
    """Warm-up is `warmup_steps` or the first third, whichever is more, so a long one passes out of view in time."""
    steps = sorted(ends)
    kept = steps[max(min(warmup_steps, len(steps) // 2), len(steps) // 3, 1) - 1 :]
    if len(kept) < 2:
        return None
    # Means of blocks, since neighbouring steps are not independent: a loader delivers in bursts.
    blocks = min(BLOCKS, len(kept) - 1)
    borders = [kept[round(block * (len(kept) - 1) / blocks)] for block in range(blocks + 1)]
    means = [(ends[last] - ends[first]) / (last - first) for first, last in pairwise(borders)]
    error = None
    if blocks > 1 and fmean(means) > 0 and kept[0] + 1 >= warmup_steps:
        drift = abs(fmean(means[: blocks // 2]) - fmean(means[blocks // 2 :]))
        error = max(stdev(means) / math.sqrt(blocks), drift / 2) / fmean(means)
    return Window(kept[0] + 1, kept[-1] + 1, ends[kept[-1]] - ends[kept[0]], error)
