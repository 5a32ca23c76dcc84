"""What fusing kernels could save. A fused kernel takes no less time than the longest of those it replaces."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mgprof_analyzer.kernels import classes
from mgprof_analyzer.kernels.work import Work
from mgprof_analyzer.model.kernels import Saving
from mgprof_analyzer.model.timeline import KERNEL, Array, pick
from otel_mgprof import schema

_ACTIVATIONS = ("relu", "clamp", "gelu", "Gelu", "silu", "sigmoid", "tanh", "threshold")
_BATCH_NORMS = ("bn_fw", "batch_norm_transform", "BatchNormFwd", "batchnorm_fwtr")
_GRADIENT_BOOKKEEPING = ("AccumulateGrad", "reducer::")  # outside what torch.compile sees
_FUSED_OPTIMIZERS = ("Fused", "fused", "AdamFunctor", "LAMB", "SGDFunctor", "triton_")


def fusion_savings(work: Work, is_strided_copy: Array, is_training: bool) -> Iterator[Saving | None]:
    recording, gpu = work.recording, work.recording.gpu
    traffic = work.cost_field("bytes", np.nan) * work.call_share
    in_optimizer = work.under("Optimizer.step#") & recording.text_in(gpu.phase, schema.OPTIMIZER) & (gpu.kind == KERNEL)
    is_cast = recording.text_has(gpu.name, "copy_kernel") & ~is_strided_copy
    is_sum = (work.kind == classes.REDUCTION) & recording.text_has(gpu.name, "native::reduce_kernel")
    is_fusible = ((work.kind == classes.ELEMENTWISE) | is_cast | is_sum) & ~in_optimizer
    is_fusible &= ~recording.text_has(gpu.name, "triton_", "multi_tensor") & ~work.under(*_GRADIENT_BOOKKEEPING)

    rows = gpu.on_compute_stream()
    rows = rows[gpu.kind[rows] == KERNEL]
    before = np.full(len(gpu.kind), -1)  # the kernel before, in the same step and phase
    follows = (gpu.phase[rows[1:]] == gpu.phase[rows[:-1]]) & (gpu.step[rows[1:]] == gpu.step[rows[:-1]])
    before[rows[1:][follows]] = rows[:-1][follows]
    members = rows[is_fusible[rows]]
    is_head = ~pick(is_fusible, before[members], False)
    run = np.cumsum(is_head) - 1
    head = members[is_head][run]

    def in_runs(is_chosen: Array) -> Array:
        marked = np.zeros(len(gpu.kind), bool)
        marked[members[is_chosen]] = True
        return marked

    # An activation, with all that follows it, can run on its producer's output before that is written.
    is_batch_norm = recording.text_has(gpu.name, *_BATCH_NORMS)
    is_activation = recording.text_has(gpu.name, *_ACTIVATIONS)[head]
    after_matmul = is_activation & (pick(work.kind, before[head]) == classes.MATMUL)
    after_norm = is_activation & pick(is_batch_norm, before[head], False)
    is_longest = _is_longest(run, work.duration_ns[members])
    is_chain = ~after_matmul & ~after_norm & (np.bincount(run)[run] > 1)
    goes = ~in_runs(is_longest & is_chain)
    # In training batch norm needs statistics of the whole batch, so it folds into a convolution only in inference.
    folds = is_batch_norm & (pick(work.kind, before) == classes.CONVOLUTION) & (not is_training)
    for cause, is_concerned in (
        ("elementwise_runs", in_runs(is_chain)),
        ("matmul_activation", in_runs(after_matmul)),
        ("convolution_batch_norm", in_runs(after_norm) | folds),
    ):
        yield work.saving(cause, is_concerned, work.duration_ns * goes, goes, traffic * goes)

    is_unfused = in_optimizer & ~recording.text_has(gpu.name, *_FUSED_OPTIMIZERS)
    if is_unfused.any():
        # Each distinct kernel is a pass over all parameters, and a fused step is one pass.
        goes = gpu.name != np.bincount(gpu.name[is_unfused], work.duration_ns[is_unfused]).argmax()
        yield work.saving("optimizer", is_unfused, work.duration_ns * goes, goes, traffic * goes)


def _is_longest(run: Array, duration: Array) -> Array:
    order = np.lexsort((duration, run))
    is_longest = np.zeros(len(run), bool)
    is_longest[order[np.diff(run[order], append=-1) != 0]] = True
    return is_longest
