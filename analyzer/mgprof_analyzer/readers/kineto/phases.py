"""Finds the phases and the user's regions, on the host's timeline."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from mgprof_analyzer.model.timeline import ANNOTATION, MEMCPY, OPERATOR, SYNC, Array, pick
from mgprof_analyzer.readers.kineto.collector import VIEWS
from mgprof_analyzer.readers.kineto.steps import AUTOGRAD
from mgprof_analyzer.readers.kineto.trace import Trace
from otel_mgprof import schema

_MARKED = {
    schema.DATA: r"enumerate\(Data(Loader|Pipe)\)#|data$",
    schema.OPTIMIZER: r"Optimizer\.(step|zero_grad)#",
    schema.COMPILE: r".*\(dynamo_timed\)$",
}
_TORCHS_OWN = (
    r"(nccl|gloo|ucc|mpi|xccl):|ProfilerStep#|(Distributed|FullySharded)?DataParallel\.|FSDP::|## Call CompiledFxGraph"
)
_AFTER_AUTOGRAD = r"torch\.distributed\.ddp\.reducer::|torch::distributed::reducer::"
_TRANSFER = r"aten::(to|_to_copy|copy_|cuda)$"
_RESERVED = (schema.STEP, schema.COMM_WAIT, schema.GRAD_SYNC, *schema.COLLECTIVES, *schema.RECORDS)
_NONE, _FORWARD, _BACKWARD = range(3)


class Intervals(Struct, frozen=True):
    name: Array
    start_ns: Array
    end_ns: Array


class Activity(Struct, frozen=True):
    """The rows of host events through which the training loop runs."""

    is_training: Array  # on the training thread, or on one of autograd's
    outermost: Array  # rows: operators and marked phases with no operator around them, by start


def find_activity(trace: Trace, thread: int) -> Activity:
    host = trace.host
    is_training = np.isin(host.thread, [thread, *set(host.thread[trace.named(AUTOGRAD)].tolist())])
    in_operator = host.nearest(host.kind == OPERATOR)[host.parent] >= 0
    is_marked = trace.named("|".join(_MARKED.values())) & (host.kind == ANNOTATION)
    rows = np.flatnonzero(is_training & ~in_operator & ((host.kind == OPERATOR) | is_marked))
    return Activity(is_training, rows[np.argsort(host.start_ns[rows], kind="stable")])


def find_phases(trace: Trace, thread: int, activity: Activity, borders: Array, *, regions: bool) -> Intervals:
    """Outer ones come first where times are equal. `borders` are the times at which steps start and end."""
    host, names = trace.host, trace.names
    name = np.zeros(len(host.name), np.int32)  # of the span that a host event becomes
    is_annotation = (host.kind == ANNOTATION) & activity.is_training
    for phase, pattern in _MARKED.items():
        name[trace.named(pattern) & is_annotation] = names.id(phase)
    name[_transfers(trace, thread)] = names.id(schema.H2D)
    # Time within these is theirs alone, whatever else the user marked there.
    is_leaf = np.isin(name, [names.id(phase) for phase in (schema.DATA, schema.H2D, schema.COMPILE)])
    in_leaf = host.nearest(is_leaf)[host.parent] >= 0
    name[(host.kind == SYNC) & activity.is_training] = names.id(schema.DEVICE_SYNC)
    name[in_leaf] = 0
    passes = _passes(trace, thread, activity, name, is_leaf | in_leaf, borders)

    if regions:
        is_region = is_annotation & (name == 0) & ~in_leaf & ~trace.named(_TORCHS_OWN)
        renamed = names.table(lambda text: names.id(_region_name(text)), np.int32)
        name[is_region] = renamed[host.name[is_region]]
    rows = np.flatnonzero(name)
    return Intervals(
        np.append(name[rows], passes.name),
        np.append(host.start_ns[rows], passes.start_ns),
        np.append(host.end_ns[rows], passes.end_ns),
    )


def _region_name(text: str) -> str:
    """A label such as "## forward ##" is that phase, and one such as "step" must not pass for our span."""
    if (bare := text.strip("#[]<>*=-_ ").lower()) in (schema.FORWARD, schema.BACKWARD, schema.OPTIMIZER):
        return bare
    return f"{text} (region)" if text in _RESERVED else text


def _transfers(trace: Trace, thread: int) -> Array:
    """The outermost `.to()` of each copy to the device."""
    host, gpu = trace.host, trace.gpu
    is_upload = (gpu.kind == MEMCPY) & trace.names.table(lambda name: "HtoD" in name)[gpu.name] & (gpu.op >= 0)
    is_transfer = trace.named(_TRANSFER) & (host.thread == thread)
    outermost = host.nearest(is_transfer & ~pick(is_transfer, host.parent, False))[gpu.op[is_upload]]
    rows: Array = outermost[outermost >= 0]
    return rows


def _passes(trace: Trace, thread: int, activity: Activity, name: Array, is_input: Array, borders: Array) -> Intervals:
    """Backward is a run of autograd's operators. Forward is the other operators before one, or all without one."""
    host, names = trace.host, trace.names
    rows = activity.outermost
    is_backward = trace.named(f"{AUTOGRAD}|{_AFTER_AUTOGRAD}") | (host.thread != thread)
    is_idle = names.table(lambda text: text in VIEWS or text == "aten::ones_like")[host.name]
    rows = rows[is_backward[rows] | ~is_idle[rows]]
    is_backward = is_backward[rows]
    step = np.searchsorted(borders, host.start_ns[rows], "right")
    backwards = np.flatnonzero(is_backward)
    next_backward = np.append(backwards, -1)[np.searchsorted(backwards, np.arange(len(rows)))]
    is_forward = (pick(step, next_backward) == step) | ~np.isin(step, step[backwards])
    # A closure runs forward and backward inside the optimizer's step.
    optimizer = host.nearest(name == names.id(schema.OPTIMIZER))[rows]
    ends_later = pick(host.end_ns, optimizer) > pick(host.start_ns[rows], next_backward, np.iinfo(np.int64).max)
    is_forward = np.where(optimizer < 0, is_forward, ends_later) & (host.kind[rows] == OPERATOR) & ~is_input[rows]
    role = np.select([is_backward, is_forward], [_BACKWARD, _FORWARD], _NONE)

    first = np.flatnonzero((np.diff(role, prepend=-1) != 0) | (np.diff(step, prepend=-1) != 0))
    end = np.maximum.reduceat(host.end_ns[rows], first) if len(first) else first
    span_name = np.array([0, names.id(schema.FORWARD), names.id(schema.BACKWARD)], np.int32)[role[first]]
    is_kept = span_name > 0
    return Intervals(span_name[is_kept], host.start_ns[rows[first]][is_kept], end[is_kept])
