"""How close each operator comes to the device's limits."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.kernels import classes
from mgprof_analyzer.kernels.devices import Profile
from mgprof_analyzer.kernels.totals import KEPT
from mgprof_analyzer.kernels.work import Work
from mgprof_analyzer.model.kernels import RooflinePoint

_COUNTED_SHARE = 0.9  # of the matrix kernels' time; with less, the model's FLOPs are unknown


class Roofline(Struct, frozen=True):
    points: tuple[RooflinePoint, ...]
    model_flops: float | None
    at_peak_s: float | None


def roofline(work: Work, profile: Profile) -> Roofline:
    host, texts = work.recording.host, work.recording.texts
    rows = np.flatnonzero(work.is_measured & (work.cost >= 0))
    total_ns = np.bincount(work.cost[rows], work.duration_ns[rows], len(work.costs))
    tf32_ns = np.bincount(work.cost[rows], (work.duration_ns * work.is_tf32)[rows], len(work.costs))
    calls = rows[np.unique(work.call[rows], return_index=True)[1]]
    counts = np.bincount(work.cost[calls], minlength=len(work.costs))
    names = np.zeros(len(work.costs), int)
    names[work.cost[calls]] = host.name[work.call[calls]]

    points: list[RooflinePoint] = []
    model_flops, at_peak_s, has_peaks = 0.0, 0.0, True
    for index in np.argsort(-total_ns, kind="stable").tolist():
        cost, count, total_s = work.costs[index], int(counts[index]), float(total_ns[index]) / 1e9
        if not cost or not cost.flops or not cost.bytes or not total_s:
            continue
        is_matrix = bool(cost.inner_sizes)
        dtype = "tf32" if cost.dtype == "float32" and tf32_ns[index] else cost.dtype
        # Tensor cores serve only matrix products.
        peak = profile.peak(dtype if is_matrix else "float32")
        if is_matrix:
            model_flops += cost.flops * count
            at_peak_s += cost.flops * count / peak if peak else 0
            has_peaks &= peak is not None
        if len(points) == KEPT:
            continue
        bound, roof_share = None, None
        if peak and (bandwidth := profile.device.memory_bytes_per_s):
            compute_s, memory_s = cost.flops * cost.needed_share / peak, cost.bytes / bandwidth
            bound = "compute" if compute_s > memory_s else "memory"
            # Winograd convolutions do fewer FLOPs than are counted, and caches spare the memory.
            roof_share = min(max(compute_s, memory_s) * count / total_s, 1.0)
        points.append(
            RooflinePoint(
                name=texts[names[index]],
                shapes=cost.shapes,
                dtype=dtype,
                count=count,
                total_s=total_s,
                flops=cost.flops * count,
                bytes=float(cost.bytes * count),
                intensity=cost.flops / cost.bytes,
                flops_per_s=cost.flops * count / total_s,
                bound=bound,
                roof_share=roof_share,
            )
        )

    matrix_ns = work.duration_ns * (work.is_measured & np.isin(work.kind, classes.MATRIX_CLASSES))
    if not len(work.recording.gpu.kind):  # wrappers such as aten::linear take time and do no arithmetic
        matrix_ns = matrix_ns * (work.call >= 0)
    is_counted = model_flops and matrix_ns[work.cost_field("flops", 0.0) > 0].sum() >= _COUNTED_SHARE * matrix_ns.sum()
    return Roofline(tuple(points), model_flops if is_counted else None, at_peak_s if is_counted and has_peaks else None)
