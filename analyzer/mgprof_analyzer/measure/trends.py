"""Whether a series moves: a robust slope or one change point, with noise reported as flat."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.measure.arrays import Array, block_starts, blocks_of, quantile_by

LEAST_POINTS = 6
_MOST_POINTS = 96
_LEAST_CHANGE = 0.05
_ORDER_SIGMAS = 3.2
_SIGMAS = 4
_LEAST_SIDE = 3


class Movement(Struct, frozen=True):
    before: float
    after: float
    since: int  # an index into the series
    is_sudden: bool
    is_real: bool  # it stands out from the noise
    mean: float  # of the fit

    @property
    def change_share(self) -> float | None:
        return self.after / self.before - 1 if self.before else None


def movement(values: Array) -> Movement | None:
    """The better fit, by absolute error, of a step between two levels and a ramp from some point on."""
    if len(values) < LEAST_POINTS:
        return None
    block = blocks_of(len(values), _MOST_POINTS)
    points = quantile_by(block, values, int(block[-1]) + 1, 0.5)
    count, starts = len(points), block_starts(block)
    side = max(_LEAST_SIDE, count // 8)
    splits = np.arange(side, count - side + 1)
    is_after = np.arange(count) >= splits[:, None]
    before, after = _median_where(points, ~is_after), _median_where(points, is_after)
    steps = np.where(is_after, after[:, None], before[:, None])
    best = int(np.abs(points - steps).sum(axis=1).argmin())
    split = int(splits[best])

    knees = np.arange(0, count - 2 * side + 1)
    ramps = _ramps(points, knees)
    ramp_errors = np.abs(points - ramps).sum(axis=1)
    knee = int(ramp_errors.argmin()) if ramp_errors.min() < 0.9 * ramp_errors[0] else 0
    is_sudden = bool(np.abs(points - steps[best]).sum() < ramp_errors[knee])
    fit = steps[best] if is_sudden else ramps[knee]
    support = 1 / split + 1 / (count - split) if is_sudden else 12 / (count - knee)

    # Neighbouring steps share their noise, so it averages out more slowly than independent noise would.
    residual = points - fit
    noise = 1.2533 * np.abs(residual).clip(max=5 * np.median(np.abs(residual))).mean()
    persistence = np.clip(np.mean(np.sign(residual[1:]) * np.sign(residual[:-1])) * 1.5, 0, 0.9)
    error = 1.2533 * noise * np.sqrt(support * (1 + persistence) / (1 - persistence))
    change = abs(fit[-1] - fit[0])
    is_real = bool(change > max(_SIGMAS * (1 + 3 / count) * error, _LEAST_CHANGE * abs(fit[0]))) and _follows(
        points, fit
    )
    since = int(starts[split if is_sudden else knee])
    return Movement(float(fit[0]), float(fit[-1]), since, is_sudden, is_real, float(fit.mean()))


def _follows(points: Array, fit: Array) -> bool:
    """A rank test, which a series that only jumps between two levels fails however far apart they are."""
    _, value, ties = np.unique(points, return_inverse=True, return_counts=True)
    order = (np.cumsum(ties) - ties / 2)[value]
    if len(ties) < 2:
        return False
    # A short series cannot reach the usual bar, and has to be in almost perfect order instead.
    attainable = np.corrcoef(np.sort(order), np.sort(fit))[0, 1]
    return bool(np.corrcoef(order, fit)[0, 1] > min(_ORDER_SIGMAS / np.sqrt(len(points) - 1), 0.97 * attainable))


def _median_where(points: Array, is_taken: Array) -> Array:
    ordered = np.sort(np.where(is_taken, points, np.inf), axis=1)
    rows, last = np.arange(len(ordered)), is_taken.sum(axis=1) - 1
    medians: Array = (ordered[rows, last // 2] + ordered[rows, (last + 1) // 2]) / 2
    return medians


def _ramps(points: Array, knees: Array) -> Array:
    """For each knee, a line that is level up to it. The slope is the median over pairs half the rise apart."""
    count = len(points)
    place = np.arange(count)
    apart = (count - knees[:, None] + 1) // 2
    slopes = (points[np.minimum(place + apart, count - 1)] - points) / apart
    slope = _median_where(slopes, (place >= knees[:, None]) & (place + apart < count))
    rise = slope[:, None] * np.maximum(place - knees[:, None], 0)
    fits: Array = rise + np.median(points - rise, axis=1, keepdims=True)
    return fits
