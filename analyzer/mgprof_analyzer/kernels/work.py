"""Pieces of work, each joined to the operator that asked for it and to that operator's cost."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from mgprof_analyzer.kernels import classes
from mgprof_analyzer.kernels.costs import Cost, convolution_outputs, formulas
from mgprof_analyzer.kernels.recording import Recording
from mgprof_analyzer.model.kernels import Saving
from mgprof_analyzer.model.shapes import parse_inputs
from mgprof_analyzer.model.timeline import COMM, KERNEL, OPERATOR, Array, pick

_TF32_KERNELS = ("tf32", "tensorop_s1688", "s1688gemm", "nvjet_ss")


class Work(Struct, frozen=True):
    """The GPU's events; in a trace that has none, the operators' own times."""

    recording: Recording
    kind: Array  # of `classes`
    duration_ns: Array
    is_measured: Array
    op: Array  # the row of the innermost operator
    call: Array  # the row of the closest operator that has a formula
    cost: Array  # its place in `costs`, or -1
    costs: list[Cost | None]
    call_share: Array  # of the time of that call
    is_tf32: Array

    def cost_field(self, field: str, otherwise: object) -> Array:
        """A field of the cost of each piece's call."""
        values = [getattr(cost, field) if cost else otherwise for cost in self.costs]
        picked: Array = np.array([*values, otherwise])[self.cost]
        return picked

    def under(self, *parts: str) -> Array:
        """Which pieces ran inside a host event with one of these in its name."""
        host = self.recording.host
        is_inside: Array = host.nearest(self.recording.text_has(host.name, *parts))[self.op] >= 0
        return is_inside

    def saving(
        self,
        cause: str,
        is_concerned: Array,
        saved_ns: Array | None,
        launches: Array | None = None,
        saved_bytes: Array | None = None,
    ) -> Saving | None:
        """Sums over the measured GPU events that are concerned; the arrays hold a value for every event."""
        recording, gpu = self.recording, self.recording.gpu
        rows = np.flatnonzero(is_concerned & self.is_measured)
        if not len(rows):
            return None
        saved = (self.duration_ns if saved_ns is None else np.maximum(saved_ns, 0))[rows]
        name = np.bincount(gpu.name[rows], saved).argmax()
        location = np.bincount(pick(recording.host.location, self.op[rows], 0), saved, minlength=1)
        location[0] = 0
        size = None if saved_bytes is None else float(np.nansum(saved_bytes[rows]))
        return Saving(
            cause=cause,
            time_s=int(self.duration_ns[rows].sum()) / 1e9,
            saving_s=None if saved_ns is None else float(saved.sum()) / 1e9,
            by_phase_s={} if saved_ns is None else recording.seconds_by_text(gpu.phase[rows], saved),
            launches=len(rows) if launches is None else int(launches[rows].sum()),
            bytes=size or None,
            example=recording.texts[name],
            location=recording.texts[location.argmax()] or None,
        )


def find_work(recording: Recording) -> Work:
    gpu, host, texts = recording.gpu, recording.host, recording.texts
    if len(gpu.kind):
        op, duration, step = gpu.op, gpu.end_ns - gpu.start_ns, gpu.step
        kind = _by_name(texts, gpu.name, classes.kernel_class)
        kind = np.select([gpu.kind == KERNEL, gpu.kind == COMM], [kind, classes.COMMUNICATION], classes.COPY)
        is_tf32 = recording.text_has(gpu.name, *_TF32_KERNELS)
    else:
        whole = host.end_ns - host.start_ns
        own = whole - np.bincount(host.parent + 1, whole, len(whole) + 1)[1:].astype(np.int64)
        op = np.flatnonzero(host.kind == OPERATOR)
        duration, step = np.maximum(own[op], 0), host.step[op]
        kind, is_tf32 = _by_name(texts, host.name[op], classes.operator_class), np.zeros(len(op), bool)

    known = formulas({})
    class_of_call = _by_name(texts, host.name, lambda name: known[name][0] if name in known else 0)
    call = host.nearest(class_of_call > 0)[op]
    call_class = pick(class_of_call, call, 0)
    # cuDNN runs convolutions as GEMMs, and the operator tells what an unknown kernel is part of.
    is_part = np.isin(kind, (classes.OTHER, classes.MATMUL)) & np.isin(call_class, classes.MATRIX_CLASSES)
    kind = np.where(is_part, call_class, kind)
    if len(gpu.kind):
        by_operator = _by_name(texts, pick(host.name, op, 0), classes.operator_class)
        kind = np.where((kind == classes.OTHER) & (by_operator != classes.COMMUNICATION), by_operator, kind)

    key = np.where(call >= 0, pick(host.name, call).astype(np.int64) * len(texts) + pick(host.inputs, call), -1)
    keys, cost = np.unique(np.append(-1, key), return_inverse=True)
    calls = [(texts[each // len(texts)], parse_inputs(texts[each % len(texts)])) for each in keys[1:].tolist()]
    known = formulas(convolution_outputs(calls))
    call_ns = np.bincount(call + 1, duration, 1)[call + 1]
    return Work(
        recording=recording,
        kind=kind,
        duration_ns=duration,
        is_measured=recording.is_measured(step),
        op=op,
        call=call,
        cost=cost[1:] - 1,
        costs=[known[name][1](inputs) for name, inputs in calls],
        call_share=duration / np.maximum(call_ns, 1),
        is_tf32=is_tf32,
    )


def _by_name(texts: list[str], names: Array, class_of: Callable[[str], int]) -> Array:
    table = np.zeros(len(texts), int)
    present = np.flatnonzero(np.bincount(names))
    table[present] = [class_of(texts[name]) for name in present.tolist()]
    found: Array = table[names]
    return found
