"""`backward` and `grad_sync`, at the one function through which `backward` and `grad` enter the engine."""

from sys import _getframe
from threading import get_ident
from types import FrameType

import torch

from otel_mgprof import schema
from otel_mgprof.capture.recorder import enter, leave, recorder
from otel_mgprof.capture.sites import sites
from otel_mgprof.capture.spans import Site, Span
from otel_mgprof.hooks.patching import RAISED, Args, Kwargs, Patches

_current_graph_task = torch._C._current_graph_task_id


def on_timeline() -> bool:
    """Whether training waits for this thread. On CUDA, backward runs on a thread of the engine's."""
    return recorder.thread == get_ident() or (recorder.backward is not None and _current_graph_task() >= 0)


def _enter(args: Args, kwargs: Kwargs) -> Span | None:
    if recorder.opaque or (recorder.thread != get_ident() and not recorder.offer_thread()):
        return None
    if not recorder.has_trained:
        recorder.note_training()
    steps, batches = recorder.steps, recorder.batches
    site = _locate(_getframe(2)) if steps.locating else None
    if recorder.device is not None:
        recorder.device.follow()
    # With no optimizer, the program updates its weights itself, and each loss is a step.
    steps.ends_with_backward = not steps.has_optimizer and kwargs.get("accumulate_grad", False) and _is_loss(args[0])
    span = recorder.backward = enter(schema.BACKWARD, site)
    if not batches.learned:
        batches.learn()
    batches.may_count = True
    recorder.forwards = 0
    if steps.current is None:
        steps.begin(span.start, span.start_mark)
    return span


def _locate(caller: FrameType) -> Site | None:
    if not recorder.steps.number:
        recorder.state(recorder.loader_facts)
    site = sites.find(caller)
    recorder.backward_site = site or recorder.backward_site
    return site


def _is_loss(outputs: Args) -> bool:
    return len(outputs) == 1 and isinstance(outputs[0], torch.Tensor) and outputs[0].numel() == 1


def _leave(span: Span, result: object) -> None:
    recorder.backward = None
    leave(span)
    if recorder.buckets:
        _finish_buckets(span, result is RAISED)
    steps = recorder.steps
    if steps.ends_with_backward and result is not RAISED and not steps.explicit:
        steps.end(span.end, span.end_mark)


def _finish_buckets(backward: Span, failed: bool) -> None:
    """DDP waits for its buckets in C++, at the end of backward."""
    last, end, mark = None, backward.end, backward.end_mark
    for bucket in recorder.buckets:
        if not bucket.by_reducer and (bucket.waited_at or (bucket.is_watched and not bucket.end)):
            continue  # the program's own
        last = bucket
        if failed:
            bucket.failed = True
        if bucket.is_watched:
            bucket.latest = end
        elif not bucket.end:
            bucket.waited_at, bucket.waited_mark, bucket.end_mark, bucket.end = end, mark, mark, end
    recorder.buckets.clear()
    if last is not None:
        recorder.add(schema.GRAD_SYNC, last.start, end, last.start_mark, mark).parent = backward


def install(patches: Patches) -> None:
    patches.bracket(torch.autograd, "_engine_run_backward", _enter, _leave)
